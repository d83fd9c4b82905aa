package httptransport

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/retry/retry/internal/delivery"
)

// forbidReplay stops net/http from repeating an at-most-once request by itself.
// Over HTTP/1 it repeats reads and keyed requests when a reused connection is
// lost. Over HTTP/2 it repeats any request whose stream the server resets with
// PROTOCOL_ERROR. The result, unless it is nil, frees out's context.
func forbidReplay(out *http.Request) context.CancelFunc {
	out.GetBody = nil // It repeats only what it can rewind.
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		// It knows the key in one spelling only, while servers take any.
		if values, ok := out.Header[name]; ok {
			out.Header = out.Header.Clone()
			delete(out.Header, name)
			out.Header[strings.ToLower(name)] = values
		}
	}
	switch {
	case hasBody(out):
		return nil
	case isRead(out.Method):
		out.Body = io.NopCloser(http.NoBody) // A read with an empty body looks the same to the server.
		return nil
	}
	// A write would go out chunked, which some servers refuse.
	ctx, cancel := delivery.CancelOnReconnect(out.Context())
	*out = *out.WithContext(ctx)
	return cancel
}
