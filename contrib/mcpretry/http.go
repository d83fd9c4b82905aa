package mcpretry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

const (
	headerSession = "Mcp-Session-Id"
	headerVersion = "Mcp-Protocol-Version"
	headerMethod  = "Mcp-Method"
	headerName    = "Mcp-Name"

	firstRevisionWithHeaders = "2026-07-28"

	maxErrorBody     = 64 << 10
	errorBodyTimeout = 2 * time.Second
	// drainTimeout is how long the rest of a response may take, for the sake of
	// reusing its connection.
	drainTimeout = time.Second
	// defaultResumes is the SDK's default for MaxRetries.
	defaultResumes = 5
)

// httpLink sends over streamable HTTP. It reads the responses itself: the SDK
// would drop the status and the headers, and end the session over one bad reply.
type httpLink struct {
	conn      *conn
	transport mcp.StreamableClientTransport
	// streamClient is client without its Timeout.
	client, streamClient *http.Client
	maxSize              int
}

func newHTTPLink(c *conn, t *mcp.StreamableClientTransport) *httpLink {
	l := &httpLink{conn: c, transport: *t, client: cmp.Or(t.HTTPClient, http.DefaultClient)}
	l.streamClient = new(*l.client)
	l.streamClient.Timeout = 0
	if l.maxSize = cmp.Or(t.MaxEventSize, mcp.DefaultMaxEventSize); l.maxSize < 0 {
		l.maxSize = math.MaxInt - 1
	}
	return l
}

func (l *httpLink) send(ctx context.Context, a *attempt) *policy.Failure {
	t := &trip{link: l, attempt: a, verb: http.MethodPost, client: l.client}
	if a.opened != nil {
		t.client = l.streamClient
	}
	defer t.release()
	failure := t.do(ctx)
	a.header, a.lost = t.header, t.lost
	if t.lost {
		a.remote.lose()
	}
	if failure != nil || !a.id.IsValid() {
		return failure
	}
	if a.opened != nil {
		a.opened()
	}
	if t.isStream() {
		return l.readStream(ctx, t)
	}
	return l.readJSON(t)
}

// close ends the server's session, if it can do so quickly.
func (l *httpLink) close() error {
	r := l.conn.handshake.current.Load()
	if r.id == "" || r.lost.Load() {
		return nil
	}
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(l.conn.life), noticeTimeout)
		defer cancel()
		t := l.bodiless(http.MethodDelete, r)
		t.do(ctx)
		t.release()
	}
	if l.conn.established.Load() {
		remove()
	} else {
		go remove() // Connect must return on time.
	}
	return nil
}

// trip is one HTTP request and its response.
type trip struct {
	link        *httpLink
	attempt     *attempt
	client      *http.Client
	verb        string
	lastEventID string

	cancel context.CancelFunc
	detach func() bool
	// resume is set while the SDK authorizes, which may take a person's time.
	resume             func()
	dialing, connected atomic.Bool

	resp    *http.Response
	header  http.Header
	failure *policy.Failure
	lost    bool
}

// bodiless returns a GET or a DELETE. The SDK builds only POSTs on request, so
// RoundTrip makes it from one.
func (l *httpLink) bodiless(verb string, r *remote) *trip {
	a := &attempt{remote: r, msg: &jsonrpc.Request{Method: methodPing}}
	return &trip{link: l, attempt: a, verb: verb, client: l.streamClient}
}

// errTaken tells the SDK to leave the response alone.
var errTaken = errors.New("mcpretry has taken the response")

// do sends the request, and leaves a successful response in t.resp.
func (t *trip) do(ctx context.Context) *policy.Failure {
	// The response may be drained after ctx has ended.
	own, cancel := context.WithCancel(context.WithoutCancel(ctx))
	t.cancel, t.detach = cancel, context.AfterFunc(ctx, cancel)

	err := t.build(own)
	authorizing := t.endAuthorizing()
	switch {
	case errors.Is(err, errTaken):
	case authorizing:
		t.failure.Err = errors.Join(t.failure.Err, err)
	default: // No token was to be had.
		t.failure = new(policy.FromError(err))
		if t.failure.Fate = policy.NotSent; t.failure.Unrecognized && t.link.transport.OAuthHandler != nil {
			t.failure.Code = codes.Unauthenticated
		}
	}
	return t.failure
}

// build makes the request and passes it to RoundTrip. The SDK does that if there
// is a token to add, or headers that repeat parts of the body. It decodes the
// body to find those, so a plain tool call is quicker without it.
func (t *trip) build(ctx context.Context) error {
	builder, tool := t.link.transport, t.attempt.tool
	repeatsBody := t.attempt.remote.version >= firstRevisionWithHeaders
	if builder.OAuthHandler != nil || repeatsBody && (tool == "" || t.link.conn.tools.argumentsInHeaders.Load()) {
		builder.HTTPClient = &http.Client{Transport: t}
		sdk, err := builder.Connect(t.link.conn.life) // It opens nothing, so it needs no closing.
		if err != nil {
			return err
		}
		return sdk.Write(ctx, t.attempt.msg)
	}
	body, err := encodeMessage(t.attempt.msg)
	if err != nil {
		return err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, builder.Endpoint, bytes.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", mediaJSON)
	req.Header.Set("Accept", mediaJSON+", "+mediaStream)
	if repeatsBody {
		req.Header.Set(headerMethod, methodCallTool)
		req.Header.Set(headerName, tool)
	}
	_, err = t.RoundTrip(req) //nolint:bodyclose // Without OAuth it returns no response.
	return err
}

func (t *trip) endAuthorizing() (was bool) {
	if was = t.resume != nil; was {
		t.resume()
		t.resume = nil
	}
	return was
}

// RoundTrip sends a request from build through the user's client.
func (t *trip) RoundTrip(req *http.Request) (*http.Response, error) {
	authorized := t.endAuthorizing()
	t.failure = nil
	resp, err := t.client.Do(t.prepare(req))
	if err != nil {
		t.failure = readNetworkError(err)
		if t.connected.Load() {
			t.failure.Fate = policy.FateUnknown
		} else if t.dialing.Load() {
			t.failure.Fate = policy.NotSent
		}
		return nil, errTaken
	}
	if t.header = resp.Header; resp.StatusCode < http.StatusMultipleChoices {
		t.resp = resp
		return nil, errTaken
	}

	timeout := time.AfterFunc(errorBodyTimeout, t.cancel)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // What arrived counts.
	timeout.Stop()
	_ = resp.Body.Close()
	t.failure = readRefusal(resp, body)
	if t.lost = t.attempt.remote.id != "" && deniesSession(resp.StatusCode, body); t.lost {
		t.failure = asLost(t.failure)
	}
	// An attempt prompts the user to authorize only once.
	needsAuth := t.failure.Code == codes.Unauthenticated || t.failure.Code == codes.PermissionDenied
	challenge := resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden
	if needsAuth && challenge && t.link.transport.OAuthHandler != nil && t.attempt.mayLogIn && !authorized {
		t.resume = t.link.conn.timers.pause(&t.attempt.timer)
		t.connected.Store(false)
		t.dialing.Store(false)
		resp.Body = io.NopCloser(bytes.NewReader(body))
		return resp, nil
	}
	return nil, errTaken
}

func (t *trip) prepare(req *http.Request) *http.Request {
	// A retrying transport below would multiply attempts and reuse the id.
	ctx := retry.With(req.Context(), retry.Off())
	if t.attempt.traced {
		ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
			GetConn: func(string) { t.dialing.Store(true) },
			GotConn: func(httptrace.GotConnInfo) { t.connected.Store(true) },
		})
	}
	req = req.WithContext(ctx)

	r := t.attempt.remote
	if r.id != "" {
		req.Header.Set(headerSession, r.id)
	}
	if r.version != "" {
		req.Header.Set(headerVersion, r.version)
	} else {
		req.Header.Del(headerVersion)
	}
	if notice, ok := t.attempt.msg.(*jsonrpc.Request); ok && r.meta != nil && !notice.IsCall() {
		req.Header.Set(headerMethod, notice.Method)
	}
	if t.verb != http.MethodPost {
		req.Method, req.Body, req.GetBody, req.ContentLength = t.verb, nil, nil, 0
		req.Header.Del("Content-Type")
		req.Header.Set("Accept", mediaStream)
	}
	if t.lastEventID != "" {
		req.Header.Set("Last-Event-ID", t.lastEventID)
	}
	return req
}

// release lets go of the response. A server ends a stream just after the reply,
// so the rest of one is read in the background.
func (t *trip) release() {
	t.detach()
	if t.resp == nil {
		t.cancel()
		return
	}
	body, cancel := t.resp.Body, t.cancel
	t.resp = nil
	go func() {
		timeout := time.AfterFunc(drainTimeout, cancel)
		_, _ = io.CopyN(io.Discard, body, maxErrorBody)
		_ = body.Close()
		timeout.Stop()
		cancel()
	}()
}
