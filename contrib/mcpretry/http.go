package mcpretry

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

const (
	maxErrorBody     = 64 << 10
	errorBodyTimeout = 2 * time.Second
	// drainTimeout is how long release reads the rest of a response, so that its connection can be reused.
	drainTimeout = time.Second
	// defaultResumes is the SDK's default for MaxRetries.
	defaultResumes = 5
)

// httpRequest is one HTTP request and its response.
type httpRequest struct {
	binding     *httpBinding
	attempt     *attempt
	client      *http.Client
	verb        string
	lastEventID string
	// encodableName says that the Mcp-Name header is not plain ASCII. rawName says to send it
	// without encoding anyway.
	encodableName, rawName bool

	// cancel ends everything, and abort only the latest round trip.
	cancel, abort context.CancelFunc
	detach        func() bool
	// resume restarts the attempt's timeout. It is set while the SDK authorizes, as a person may
	// have to log in.
	resume func()

	// unanswered is the request if it got no response. epoch is the pool's epoch when it was sent.
	unanswered *http.Request
	epoch      uint64

	resp          *http.Response
	header        http.Header
	failure       *policy.Failure
	sessionStatus sessionStatus
}

func (b *httpBinding) newPost(a *attempt) *httpRequest {
	t := &httpRequest{binding: b, attempt: a, verb: http.MethodPost, client: b.client, rawName: b.rawNames.Load()}
	if a.opened != nil {
		t.client = b.streamClient
	}
	return t
}

// newBodiless returns a GET or a DELETE. We can only get the SDK to build a POST, so this starts as
// a ping, and prepare changes its verb.
func (b *httpBinding) newBodiless(verb string, r *remote) *httpRequest {
	a := &attempt{remote: r, msg: &jsonrpc.Request{Method: methodPing}}
	return &httpRequest{binding: b, attempt: a, verb: verb, client: b.streamClient}
}

// errTaken tells the SDK to leave the response alone.
var errTaken = errors.New("mcpretry has taken the response")

// do sends the request, and leaves a successful response in t.resp.
func (t *httpRequest) do(ctx context.Context) *policy.Failure {
	// The response may be drained after ctx has ended.
	own, cancel := context.WithCancel(context.WithoutCancel(ctx))
	t.cancel, t.detach = cancel, context.AfterFunc(ctx, cancel)

	err := t.build(own)
	if req := t.unanswered; req != nil && delivery.IsTimeout(ctx, t.failure) {
		t.binding.pool.TimedOut(cmp.Or(t.client.Transport, http.DefaultTransport), req, t.epoch)
	}
	authorizing := t.endAuthorizing()
	switch {
	case errors.Is(err, errTaken):
	case authorizing:
		t.failure.Err = errors.Join(t.failure.Err, err)
	default: // Building the request failed, most likely for lack of a token.
		t.failure = new(policy.FromError(err))
		if t.failure.Fate = policy.NotSent; t.failure.Unrecognized && t.binding.transport.OAuthHandler != nil {
			t.failure.Code = codes.Unauthenticated
		}
	}
	return t.failure
}

// build makes the request and passes it to RoundTrip. It lets the SDK build a request that needs an
// OAuth token, or headers that repeat parts of the body. It builds the rest itself, which is
// quicker because the SDK decodes the body again.
func (t *httpRequest) build(ctx context.Context) error {
	builder, tool := t.binding.transport, t.attempt.tool
	repeatsBody := t.attempt.remote.version >= firstRevisionWithHeaders
	if builder.OAuthHandler != nil || repeatsBody && (tool == "" || t.binding.conn.tools.argumentsInHeaders.Load()) {
		builder.HTTPClient = &http.Client{Transport: t}
		sdk, err := builder.Connect(t.binding.conn.life) // It opens nothing, so it needs no closing.
		if err != nil {
			return err
		}
		return sdk.Write(ctx, t.attempt.msg)
	}
	body, err := jsonrpc.EncodeMessage(t.attempt.msg)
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

func (t *httpRequest) endAuthorizing() (was bool) {
	if was = t.resume != nil; was {
		t.resume()
		t.resume = nil
	}
	return was
}

// RoundTrip sends a request from build through the user's client.
func (t *httpRequest) RoundTrip(req *http.Request) (*http.Response, error) {
	authorized := t.endAuthorizing()
	t.failure = nil
	// Giving up on this response must not end a login, or the request after it.
	ctx, abort := context.WithCancel(req.Context()) //nolint:gosec // release cancels its parent.
	t.abort = abort
	var tracker delivery.Tracker
	t.epoch = t.binding.pool.Epoch()
	resp, err := t.client.Do(t.prepare(req.WithContext(t.attempt.forLayersBelow(ctx, &tracker))))
	if err != nil {
		t.failure = readNetworkError(err)
		t.failure.Fate = tracker.Fate(req, t.failure, false)
		t.unanswered = req
		return nil, errTaken
	}
	t.binding.pool.Saw(resp)
	if t.header = resp.Header; resp.StatusCode < http.StatusMultipleChoices {
		t.resp = resp
		return nil, errTaken
	}

	timeout := time.AfterFunc(errorBodyTimeout, t.abort)
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxErrorBody)) // What arrived counts.
	timeout.Stop()
	_ = resp.Body.Close()
	if t.failure = readErrorResponse(resp, body); resp.Request != nil && resp.Request.Method != t.verb {
		// A redirect turned the POST into a GET, so this is not about the message.
		t.failure.Fate, t.failure.Answered = policy.FateUnknown, false
		return nil, errTaken
	}
	if t.attempt.remote.id != "" {
		t.sessionStatus = readSessionStatus(resp.StatusCode, body, t.attempt.id)
	}
	// An attempt prompts the user to authorize only once.
	needsAuth := t.failure.Code == codes.Unauthenticated || t.failure.Code == codes.PermissionDenied
	authStatus := resp.StatusCode == http.StatusUnauthorized || resp.StatusCode == http.StatusForbidden
	if needsAuth && authStatus && t.binding.transport.OAuthHandler != nil && t.attempt.mayLogIn && !authorized {
		t.resume = t.binding.conn.timers.pause(&t.attempt.timer)
		resp.Body = io.NopCloser(bytes.NewReader(body))
		return resp, nil
	}
	return nil, errTaken
}

// forLayersBelow returns the context for the user's HTTP client. If that client has httptransport
// in it, it must make only one attempt, since a retry there would reuse the request's id. It must
// also be told when the POST is idempotent.
func (a *attempt) forLayersBelow(ctx context.Context, tracker *delivery.Tracker) context.Context {
	if !a.write {
		return retry.With(ctx, retry.Off(), retry.Idempotent())
	}
	if a.atMostOnce {
		ctx, _ = delivery.CancelOnReconnect(ctx) // It ends with its parent.
	}
	return retry.With(tracker.Attach(ctx), retry.Off())
}

func (t *httpRequest) prepare(req *http.Request) *http.Request {
	t.binding.pool.CloseIfSuspect(req)
	if n := t.attempt.previous; n > 0 {
		req.Header.Set(layer.PreviousHeader, strconv.Itoa(n))
	}
	r := t.attempt.remote
	if r.id != "" {
		req.Header.Set(headerSession, r.id)
	}
	if r.version != "" {
		req.Header.Set(headerVersion, r.version)
	} else {
		req.Header.Del(headerVersion)
	}
	if notification, ok := t.attempt.msg.(*jsonrpc.Request); ok && r.meta != nil && !notification.IsCall() {
		req.Header.Set(headerMethod, notification.Method)
	}
	if name := req.Header.Get(headerName); !isPlain(name) {
		if t.encodableName = true; !t.rawName || strings.ContainsFunc(name, unicode.IsControl) {
			req.Header.Set(headerName, encodeName(name))
		}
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
func (t *httpRequest) release() {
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
