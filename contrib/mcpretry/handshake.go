package mcpretry

import (
	"context"
	"encoding/json"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
)

// remote is a session as the server knows it. One Session may go through many, since a server
// forgets its sessions when it restarts. Its fields are fixed once calls can see it.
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

// remote returns the session that new calls use.
func (c *conn) remote() *remote { return c.handshake.current.Load() }

func (r *remote) lose() {
	r.lost.Store(true)
	r.giveUp()
}

// handshake has the server's current session, and what is needed to open another like it.
type handshake struct {
	current atomic.Pointer[remote]
	// failure is the error of a server/discover that failed for some reason other than an old
	// server. Connect then fails, and does not fall back to initialize.
	failure error
	// discoverIgnored says that a pipe's server left it unanswered.
	discoverIgnored bool
	// restart asks Connect to run the SDK's handshake once more. While keepOpen is set, the SDK's
	// Close leaves the connection open for that.
	restart  bool
	keepOpen atomic.Bool

	mu         sync.Mutex
	initParams json.RawMessage
	// settings are the log level and the subscriptions, to be sent again.
	settings   map[string]*message
	rebuilding *task
}

func (c *conn) initialize(ctx context.Context, m *message) (json.RawMessage, error) {
	h := &c.handshake
	if h.failure != nil {
		return nil, h.failure
	}
	h.mu.Lock()
	h.initParams = m.params
	h.mu.Unlock()
	r, result, err := c.open(ctx, m.params)
	if err == nil {
		h.current.Store(r)
		c.binding.listen(r)
	} else if _, refused := errors.AsType[*jsonrpc.Error](err); refused && h.discoverIgnored && !h.restart {
		// A new server that was slow to start would miss server/discover and refuse initialize. It
		// is up now, so start again.
		h.restart = true
		h.keepOpen.Store(true)
	}
	return result, err
}

// open starts a session on the server.
func (c *conn) open(ctx context.Context, initParams json.RawMessage) (*remote, json.RawMessage, error) {
	r := c.newRemote()
	result, err := c.send(ctx, &message{method: methodInitialize, params: initParams, isCall: true, pinned: r, handshake: true})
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
