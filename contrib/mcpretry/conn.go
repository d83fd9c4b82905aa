package mcpretry

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/retry/retry/policy"
)

const (
	methodDiscover     = "server/discover"
	methodInitialize   = "initialize"
	methodPing         = "ping"
	methodCallTool     = "tools/call"
	methodListTools    = "tools/list"
	methodSubscribe    = "resources/subscribe"
	methodUnsubscribe  = "resources/unsubscribe"
	methodSetLevel     = "logging/setLevel"
	methodListen       = "subscriptions/listen"
	methodInitialized  = "notifications/initialized"
	methodCancelled    = "notifications/cancelled"
	methodProgress     = "notifications/progress"
	methodToolsChanged = "notifications/tools/list_changed"
)

// errClosed is a clean end, which the SDK knows by io.EOF.
var errClosed = fmt.Errorf("%w: %w", mcp.ErrConnectionClosed, io.EOF)

// conn is the mcp.Connection that the SDK's session writes to. Retrying here, below the session,
// has three advantages. The user's client needs no change. One SDK session stays valid while the
// server's sessions come and go. And when a tool asks for input, each round is retried separately.
type conn struct {
	options
	binding          binding
	host, credential string

	// life has the values of Connect's context, and ends with the connection.
	life        context.Context
	end         context.CancelCauseFunc
	established atomic.Bool
	incoming    chan jsonrpc.Message
	// detached ends the Read of an SDK session that Connect is about to replace.
	detached chan struct{}
	lastID   atomic.Int64
	// closeErr is set before the SDK's Close returns.
	closeErr error
	// writing counts the running Writes. The last ends the connection if endCause is set.
	writing  atomic.Int64
	endCause atomic.Pointer[error]

	handshake handshake
	tools     catalog
	timers    timers
}

// binding sends MCP messages over one kind of transport. It passes the server's own requests and
// notifications to conn.receive.
type binding interface {
	// send makes one attempt and, for a call, waits for the reply.
	send(ctx context.Context, a *attempt) *policy.Failure
	// listen keeps open any stream that the server's session needs.
	listen(r *remote)
	close() error
}

func newConn(ctx context.Context, o options) *conn {
	c := &conn{options: o, incoming: make(chan jsonrpc.Message, 16), detached: make(chan struct{}, 1)}
	c.life, c.end = context.WithCancelCause(context.WithoutCancel(ctx))
	c.handshake.current.Store(c.newRemote())
	return c
}

func (c *conn) newID() jsonrpc.ID {
	id, _ := jsonrpc.MakeID(float64(c.lastID.Add(1))) // A number is always valid.
	return id
}

func (c *conn) SessionID() string { return c.remote().id }

// Close ends the connection, but leaves it to Read to close the binding. That may block, and the
// SDK holds a lock during Close. The SDK waits for Read too.
func (c *conn) Close() error {
	if c.handshake.keepOpen.Swap(false) {
		c.detached <- struct{}{}
	} else {
		c.end(errClosed)
	}
	return nil
}

func (c *conn) Read(context.Context) (jsonrpc.Message, error) {
	select {
	case msg := <-c.incoming:
		return msg, nil
	case <-c.detached:
		return nil, errClosed
	case <-c.life.Done():
	}
	select {
	case msg := <-c.incoming: // It came before the end.
		return msg, nil
	default:
	}
	c.closeErr = c.binding.close()
	return nil, context.Cause(c.life)
}

// Write returns when the message has been sent, and any reply is ready to read.
func (c *conn) Write(ctx context.Context, msg jsonrpc.Message) error {
	c.writing.Add(1)
	defer func() {
		if c.writing.Add(-1) == 0 && c.endCause.Load() != nil {
			c.end(*c.endCause.Load())
		}
	}()
	var err error
	switch msg := msg.(type) {
	case *jsonrpc.Request:
		returned := false
		defer func() {
			if !returned && msg.IsCall() { // A hook panicked, and the SDK would keep the call open for good.
				c.deliver(&jsonrpc.Response{ID: msg.ID, Error: errPanicked})
			}
		}()
		err = c.forward(ctx, msg)
		returned = true
	case *jsonrpc.Response:
		q := c.timers.answered(msg.ID)
		defer c.timers.resume(q.paused...) // The server waits until the answer has arrived.
		_, err = c.send(ctx, &message{answer: &jsonrpc.Response{ID: q.id, Result: msg.Result, Error: msg.Error}, pinned: q.remote})
	}
	if err != nil {
		return rejection{err}
	}
	return nil
}

func (c *conn) forward(ctx context.Context, req *jsonrpc.Request) error {
	var (
		result json.RawMessage
		err    error
	)
	m := &message{method: req.Method, params: req.Params, isCall: req.IsCall()}
	switch req.Method {
	case methodCancelled:
		return nil // The server never saw the SDK's id. exchange sends a notice with the attempt's id.
	case methodListen:
		c.subscribe(ctx, m)
		return nil
	case methodDiscover:
		result, err = c.discover(ctx, m)
	case methodInitialize:
		result, err = c.initialize(ctx, m)
	default:
		if result, err = c.send(ctx, m); err == nil {
			c.handshake.remember(m)
		}
	}
	record(ctx, err)
	if err != nil && result == nil {
		return err
	}
	if req.IsCall() {
		c.deliver(&jsonrpc.Response{ID: req.ID, Result: result})
	}
	return nil
}

// receive takes a request or a notification from the server's session r. from is the attempt on
// whose stream it came, or nil.
func (c *conn) receive(req *jsonrpc.Request, r *remote, from *attempt) {
	switch {
	case req.IsCall():
		// Give the request an id of our own. Each new server session reuses ids, and the SDK drops
		// a request whose id is in use.
		local := c.newID()
		if isNew := c.timers.asked(local, req, r, from); !isNew {
			return
		}
		req.ID = local
	case req.Method == methodCancelled:
		if open := c.timers.renumber(req, r); !open {
			return
		}
	case req.Method == methodToolsChanged:
		c.tools.forget()
	case req.Method == methodProgress:
		if ours := c.timers.progress(req, from); ours {
			return
		}
	}
	c.deliver(req)
}

func (c *conn) deliver(msg jsonrpc.Message) {
	select {
	case c.incoming <- msg:
	case <-c.life.Done():
	}
}

// endAfterWrites ends the connection once the running calls have handed over
// their replies, or have had closeGrace to do so.
func (c *conn) endAfterWrites(cause error) {
	if c.endCause.Store(&cause); c.writing.Load() > 0 {
		sleep(c.life, closeGrace)
	}
	c.end(cause)
}

// rejection tells the SDK that an error concerns one message, and not the connection.
type rejection struct{ error }

func (r rejection) Unwrap() error { return r.error }

func (rejection) Is(target error) bool {
	const codeRejected = -32005
	rpc, ok := errors.AsType[*jsonrpc.Error](target)
	return ok && rpc.Code == codeRejected
}
