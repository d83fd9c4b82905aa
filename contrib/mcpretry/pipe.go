package mcpretry

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// pipeBinding sends over one connection that carries every message, as stdio does.
// A transport connects only once, so the session ends with that connection.
type pipeBinding struct {
	conn   *conn
	pipe   mcp.Connection
	writer pipeWriter

	mu      sync.Mutex
	waiting map[jsonrpc.ID]chan *jsonrpc.Response
	// initialized takes the reply to any attempt of initialize. A server that
	// is slow to start answers the first, and may refuse the rest as duplicates.
	initialized chan *jsonrpc.Response
	// broken is closed when reading has failed with err.
	broken chan struct{}
	err    error
}

func newPipeBinding(c *conn, pipe mcp.Connection) *pipeBinding {
	b := &pipeBinding{
		conn: c, pipe: pipe, writer: newPipeWriter(pipe), broken: make(chan struct{}),
		waiting: map[jsonrpc.ID]chan *jsonrpc.Response{}, initialized: make(chan *jsonrpc.Response, 1),
	}
	go b.read()
	return b
}

func (b *pipeBinding) read() {
	for {
		msg, err := b.pipe.Read(b.conn.life)
		if err != nil {
			b.err = fmt.Errorf("%w: %w", mcp.ErrConnectionClosed, err)
			close(b.broken)
			b.conn.endAfterWrites(b.err)
			return
		}
		switch msg := msg.(type) {
		case *jsonrpc.Request:
			b.conn.receive(msg, b.conn.remote(), nil)
		case *jsonrpc.Response:
			select {
			case b.take(msg.ID) <- msg:
			default: // Nobody waits for it.
			}
		}
	}
}

func (b *pipeBinding) expect(id jsonrpc.ID, replies chan *jsonrpc.Response) chan *jsonrpc.Response {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting[id] = replies
	return replies
}

func (b *pipeBinding) take(id jsonrpc.ID) chan *jsonrpc.Response {
	b.mu.Lock()
	defer b.mu.Unlock()
	replies := b.waiting[id]
	delete(b.waiting, id)
	return replies
}

func (b *pipeBinding) send(ctx context.Context, a *attempt) *policy.Failure {
	var replies chan *jsonrpc.Response
	if a.method() == methodInitialize {
		replies = b.expect(a.id, b.initialized)
	} else if a.id.IsValid() {
		replies = b.expect(a.id, make(chan *jsonrpc.Response, 1))
		defer b.take(a.id)
	}
	w := b.writer.start(ctx, a.msg)
	if w == nil {
		unsent := policy.FromError(ctx.Err())
		unsent.Fate = policy.NotSent
		return &unsent
	}
	defer b.writer.leave(w)

	var (
		written = w.done
		ignored <-chan time.Time
		failure *policy.Failure
	)
	for failure == nil {
		select {
		case <-written:
			if written = nil; w.err != nil {
				return new(policy.FromError(withoutPath(w.err)))
			}
			if a.opened != nil {
				a.opened()
			}
			if replies == nil {
				return nil
			}
			if a.method() == methodDiscover {
				ignored = time.After(discoverWait(ctx))
			}
		case a.reply = <-replies:
			return nil
		case <-ignored:
			failure = discoverIgnored()
		case <-ctx.Done():
			if failure = new(policy.FromError(ctx.Err())); ignored != nil {
				failure = discoverIgnored()
			}
		case <-b.broken:
			failure = &policy.Failure{
				Err: b.err, Code: codes.Unavailable, Final: true,
				Cause: "The connection has ended", Advice: "Connect again, with a new transport",
			}
		}
	}
	select {
	case a.reply = <-replies: // It came at the same moment.
		return nil
	default:
		return failure
	}
}

func (b *pipeBinding) listen(*remote) {}

func (b *pipeBinding) close() error { return b.pipe.Close() }
