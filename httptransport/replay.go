package httptransport

import (
	"context"
	"io"
	"net/http"
	"strings"

	"github.com/retry/retry/internal/delivery"
)

// forbidReplay stops net/http from repeating an at-most-once request that may have
// arrived. Over HTTP/1 it repeats reads and keyed requests when a reused connection
// is lost. Over HTTP/2 it repeats any request whose stream the server resets with
// PROTOCOL_ERROR. The result frees out's context.
func forbidReplay(out *http.Request, expectsHTTP2 bool) context.CancelFunc {
	for _, name := range [...]string{"Idempotency-Key", "X-Idempotency-Key"} {
		// net/http recognizes the key only in canonical case, while servers take any.
		if values, ok := out.Header[name]; ok {
			out.Header = out.Header.Clone()
			delete(out.Header, name)
			out.Header[strings.ToLower(name)] = values
		}
	}
	// net/http repeats only a request that it can rewind, so take GetBody away. HTTP/2's error then
	// says why it wanted to, which may prove the request unsent. An HTTP/1 write keeps GetBody,
	// since net/http repeats that only if it was not sent.
	if isRead(out.Method) || expectsHTTP2 {
		out.GetBody = nil
	}
	if isRead(out.Method) && !hasBody(out) {
		out.Body = io.NopCloser(http.NoBody) // A read with an empty body looks the same to the server.
	}
	ctx, cancel := delivery.CancelOnReconnect(out.Context())
	*out = *out.WithContext(ctx)
	return cancel
}
