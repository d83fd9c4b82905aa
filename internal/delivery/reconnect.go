package delivery

import (
	"context"
	"io"
	"net"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
)

// CancelOnReconnect returns a context that ends when an unanswered HTTP/2 request is
// about to go out on a second connection. That is how net/http repeats a request
// whose HTTP/2 stream the server reset with PROTOCOL_ERROR.
func CancelOnReconnect(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	var (
		mu   sync.Mutex
		used net.Conn
		// sent says that a pseudo-header has been written, which only HTTP/2 has.
		sent atomic.Bool
	)
	use := func(conn net.Conn) {
		mu.Lock()
		defer mu.Unlock()
		if sent.Load() && used != nil && conn != nil && conn != used {
			cancel(io.ErrUnexpectedEOF)
		}
		used = conn
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:              func(info httptrace.GotConnInfo) { use(info.Conn) },
		WroteHeaderField:     func(name string, _ []string) { sent.Store(sent.Load() || name == ":method") },
		GotFirstResponseByte: func() { use(nil) },
	}), func() { cancel(nil) }
}
