package delivery

import (
	"context"
	"io"
	"net"
	"net/http/httptrace"
	"sync"
)

// CancelOnReconnect returns a context that ends when an unanswered request is
// about to go out on a second connection. That is how net/http repeats a request
// whose HTTP/2 stream the server reset with PROTOCOL_ERROR.
func CancelOnReconnect(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(ctx)
	var (
		mu   sync.Mutex
		used net.Conn
	)
	use := func(conn net.Conn) {
		mu.Lock()
		defer mu.Unlock()
		if used != nil && conn != nil && conn != used {
			cancel(io.ErrUnexpectedEOF)
		}
		used = conn
	}
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GotConn:              func(info httptrace.GotConnInfo) { use(info.Conn) },
		GotFirstResponseByte: func() { use(nil) },
	}), func() { cancel(nil) }
}
