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

// pipeLink sends over one connection that carries every message, as stdio does.
// A transport connects only once, so the session ends with that connection.
type pipeLink struct {
	conn *conn
	pipe mcp.Connection

	mu      sync.Mutex
	waiting map[jsonrpc.ID]chan *jsonrpc.Response
	// broken is closed when reading has failed with err.
	broken chan struct{}
	err    error
}

func newPipeLink(c *conn, pipe mcp.Connection) *pipeLink {
	l := &pipeLink{conn: c, pipe: pipe, waiting: map[jsonrpc.ID]chan *jsonrpc.Response{}, broken: make(chan struct{})}
	go l.read()
	return l
}

func (l *pipeLink) read() {
	for {
		msg, err := l.pipe.Read(l.conn.life)
		if err != nil {
			l.err = fmt.Errorf("%w: %w", mcp.ErrConnectionClosed, err)
			close(l.broken)
			l.conn.endAfterWrites(l.err)
			return
		}
		switch msg := msg.(type) {
		case *jsonrpc.Request:
			l.conn.receive(msg, l.conn.handshake.current.Load(), nil)
		case *jsonrpc.Response:
			if replies := l.take(msg.ID); replies != nil {
				replies <- msg
			}
		}
	}
}

func (l *pipeLink) take(id jsonrpc.ID) chan *jsonrpc.Response {
	l.mu.Lock()
	defer l.mu.Unlock()
	replies := l.waiting[id]
	delete(l.waiting, id)
	return replies
}

func (l *pipeLink) send(ctx context.Context, a *attempt) *policy.Failure {
	var replies chan *jsonrpc.Response
	if a.id.IsValid() {
		replies = make(chan *jsonrpc.Response, 1)
		l.mu.Lock()
		l.waiting[a.id] = replies
		l.mu.Unlock()
		defer l.take(a.id)
	}
	// A write to a process that has stopped reading ignores its context.
	written := make(chan error, 1)
	go func() { written <- l.pipe.Write(ctx, a.msg) }()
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
		case <-l.broken:
			if len(replies) > 0 {
				continue // The server answered before it left.
			}
			return &policy.Failure{
				Err: l.err, Code: codes.Unavailable, Final: true,
				Cause: "The connection has ended", Advice: "Connect again, with a new transport",
			}
		}
	}
}

func (l *pipeLink) listen(*remote) {}

func (l *pipeLink) close() error { return l.pipe.Close() }
