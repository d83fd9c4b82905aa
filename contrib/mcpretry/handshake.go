package mcpretry

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// remote is one session of the server's. Its fields are fixed once calls can see it.
type remote struct {
	// id is empty if the server keeps no sessions.
	id      string
	version string
	// meta is what each request carries under a revision without a handshake.
	meta json.RawMessage

	lost atomic.Bool
	// ctx ends when the session is given up.
	ctx    context.Context
	giveUp context.CancelFunc
}

func (c *conn) newRemote() *remote {
	r := &remote{}
	r.ctx, r.giveUp = context.WithCancel(c.life)
	return r
}

func (r *remote) lose() {
	r.lost.Store(true)
	r.giveUp()
}

// handshake is the server's session and what it takes to build another like it.
type handshake struct {
	current atomic.Pointer[remote]
	// failure is why server/discover failed, if that rules out the older revision.
	failure error

	mu    sync.Mutex
	hello json.RawMessage
	// settings are the log level and the subscriptions, to be sent again.
	settings map[string]*message
	running  *rebuild
}

type rebuild struct {
	done chan struct{}
	err  error
}

// discover asks whether the server speaks a revision without a handshake. The
// SDK takes any error as a no.
func (c *conn) discover(ctx context.Context, m *message) (json.RawMessage, error) {
	r := c.newRemote()
	r.version = m.head().Meta.Version
	m.pinned, m.handshake = r, true
	result, err := c.send(ctx, m)
	if isMurky(err) {
		result, err = c.send(ctx, m)
	}
	if failed, ok := errors.AsType[*retry.Error](err); ok {
		if passing(failed.Code) || failed.Reason != retry.NotRetryable {
			c.handshake.failure = err
		}
		return nil, err
	}
	var params struct {
		Meta json.RawMessage `json:"_meta"`
	}
	err = json.Unmarshal(m.params, &params)
	r.meta = params.Meta
	c.handshake.current.Store(r)
	return result, err
}

// isMurky reports whether err, such as a 500 or a proxy's page, could be either
// a passing fault or an old server's way to say no. Only asking again can tell.
func isMurky(err error) bool {
	failed, ok := errors.AsType[*retry.Error](err)
	if !ok || failed.Reason != retry.NotRetryable || passing(failed.Code) {
		return false
	}
	if rpc, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return rpc.Code == jsonrpc.CodeInternalError
	}
	return failed.HTTPStatus == http.StatusOK || failed.HTTPStatus >= http.StatusInternalServerError
}

func (c *conn) initialize(ctx context.Context, m *message) (json.RawMessage, error) {
	h := &c.handshake
	if h.failure != nil {
		return nil, h.failure
	}
	h.mu.Lock()
	h.hello = m.params
	h.mu.Unlock()
	r, result, err := c.open(ctx, m.params)
	if err == nil {
		h.current.Store(r)
		c.link.listen(r)
	}
	return result, err
}

// open starts a session on the server.
func (c *conn) open(ctx context.Context, hello json.RawMessage) (*remote, json.RawMessage, error) {
	r := c.newRemote()
	result, err := c.send(ctx, &message{method: methodInitialize, params: hello, isCall: true, pinned: r, handshake: true})
	if err != nil {
		r.giveUp()
		return nil, nil, err
	}
	var agreed struct {
		Version string `json:"protocolVersion"`
	}
	_ = json.Unmarshal(result, &agreed) // The SDK checks the result.
	r.version = agreed.Version
	return r, result, nil
}

// remember notes a successful request that a new session would need too.
func (h *handshake) remember(m *message) {
	if m.method != methodSetLevel && m.method != methodSubscribe && m.method != methodUnsubscribe {
		return
	}
	uri := m.head().URI // Empty for the log level.
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.settings == nil {
		h.settings = map[string]*message{}
	}
	if h.settings[uri] = m; m.method == methodUnsubscribe {
		delete(h.settings, uri)
	}
}

// awaitSession waits, if the session is lost, for the one rebuild that all
// callers share. It returns nil when ctx ends.
func (c *conn) awaitSession(ctx context.Context) error {
	h := &c.handshake
	if !h.current.Load().lost.Load() || ctx.Err() != nil {
		return nil
	}
	h.mu.Lock()
	if h.running == nil && h.current.Load().lost.Load() {
		b := &rebuild{done: make(chan struct{})}
		h.running = b
		go func() {
			b.err = unsent(c.rebuild())
			h.mu.Lock()
			h.running = nil
			h.mu.Unlock()
			close(b.done)
		}()
	}
	b := h.running
	h.mu.Unlock()
	if b == nil {
		return nil
	}
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return nil
	}
}

// insistOnSession rebuilds a lost session for as long as its failures may pass.
// After any other, the next call tries again.
func (c *conn) insistOnSession() {
	for failures := 0; ; failures++ {
		failed, ok := errors.AsType[*retry.Error](c.awaitSession(c.life))
		if !ok || !passing(failed.Code) || !sleep(c.life, reopenDelay(failures, failed.Wait)) {
			return
		}
	}
}

// rebuild repeats the handshake. Each step is retried by itself: starting over
// would never get past a rate limit that has room for only one of them.
func (c *conn) rebuild() error {
	h := &c.handshake
	h.mu.Lock()
	hello := h.hello
	steps := slices.AppendSeq([]*message{{method: noticeInitialized, params: []byte("{}")}}, maps.Values(h.settings))
	h.mu.Unlock()

	r, _, err := c.open(c.life, hello)
	if err != nil {
		return err
	}
	c.link.listen(r)
	for _, step := range steps {
		m := *step
		m.pinned, m.handshake = r, true
		_, err := c.send(c.life, &m)
		// A subscription that the server now refuses must not block every call.
		if failed, ok := errors.AsType[*retry.Error](err); ok && (!m.isCall || passing(failed.Code)) {
			r.giveUp()
			return err
		}
	}
	c.tools.forget()
	h.current.Store(r)
	return nil
}

// unsent turns a handshake's error into that of the calls that waited for it.
func unsent(err error) error {
	failed, ok := errors.AsType[*retry.Error](err)
	if !ok {
		return err
	}
	waiting := *failed
	waiting.Fate = policy.NotSent
	return &waiting
}
