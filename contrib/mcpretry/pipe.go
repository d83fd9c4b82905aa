package mcpretry

import (
	"context"
	"fmt"
	"sync"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// pipeBinding sends over one connection that carries every message, as stdio does.
// A transport connects only once, so the session ends with that connection.
type pipeBinding struct {
	conn *conn
	pipe mcp.Connection

	mu      sync.Mutex
	waiting map[jsonrpc.ID]chan *jsonrpc.Response
	// broken is closed when reading has failed with err.
	broken chan struct{}
	err    error
}

func newPipeBinding(c *conn, pipe mcp.Connection) *pipeBinding {
	b := &pipeBinding{conn: c, pipe: pipe, waiting: map[jsonrpc.ID]chan *jsonrpc.Response{}, broken: make(chan struct{})}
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
			b.conn.receive(msg, b.conn.handshake.current.Load(), nil)
		case *jsonrpc.Response:
			if replies := b.take(msg.ID); replies != nil {
				replies <- msg
			}
		}
	}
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
	if a.id.IsValid() {
		replies = make(chan *jsonrpc.Response, 1)
		b.mu.Lock()
		b.waiting[a.id] = replies
		b.mu.Unlock()
		defer b.take(a.id)
	}
	// A write to a process that has stopped reading ignores its context.
	written := make(chan error, 1)
	go func() { written <- b.pipe.Write(ctx, a.msg) }()
	for {
		select {
		case err := <-written:
			if err != nil {
				return new(policy.FromError(err))
			}
			if a.opened != nil {
				a.opened()
			}
			if replies == nil {
				return nil
			}
		case a.reply = <-replies:
			return nil
		case <-ctx.Done():
			return new(policy.FromError(ctx.Err()))
		case <-b.broken:
			if len(replies) > 0 {
				continue // The server answered before it left.
			}
			return &policy.Failure{
				Err: b.err, Code: codes.Unavailable, Final: true,
				Cause: "The connection has ended", Advice: "Connect again, with a new transport",
			}
		}
	}
}

func (b *pipeBinding) listen(*remote) {}

func (b *pipeBinding) close() error { return b.pipe.Close() }
