package mcpretry

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// pipeWriter runs each write in a goroutine, because a write to a process that has stopped reading
// ignores its context. Later writes wait behind a stuck one, so that such goroutines don't pile up.
type pipeWriter struct {
	pipe mcp.Connection
	// turn is held during a write. It is nil unless the connection makes one write at a time
	// anyway, since one that sends HTTP requests must be able to make many.
	turn chan struct{}
	// stuck is the latest write that outlasted its caller. Others wait for it.
	stuck atomic.Pointer[task]
}

func newPipeWriter(pipe mcp.Connection) pipeWriter {
	// The SDK's stdio, command, IO and in-memory transports share this type.
	if fmt.Sprintf("%T", pipe) == "*mcp.ioConn" {
		return pipeWriter{pipe: pipe, turn: make(chan struct{}, 1)}
	}
	return pipeWriter{pipe: pipe}
}

// start begins to write msg. It returns nil if ctx ends before that.
func (p *pipeWriter) start(ctx context.Context, msg jsonrpc.Message) *task {
	if stuck := p.stuck.Load(); stuck != nil {
		select {
		case <-stuck.done:
		case <-ctx.Done():
			return nil
		}
	}
	if p.turn != nil {
		select {
		case p.turn <- struct{}{}:
		case <-ctx.Done():
			return nil
		}
	}
	return startTask(func() error {
		if p.turn != nil {
			defer func() { <-p.turn }()
		}
		return p.pipe.Write(ctx, msg)
	})
}

// leave notes that nobody waits for a write any longer.
func (p *pipeWriter) leave(write *task) {
	if write.running() {
		p.stuck.Store(write)
	}
}
