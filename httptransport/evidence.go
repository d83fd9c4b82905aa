package httptransport

import (
	"context"
	"io"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"

	"github.com/retry/retry/policy"
)

// evidence is an attempt that must not run twice, and what is known of how far it got.
type evidence struct {
	req                http.Request
	trace              httptrace.ClientTrace
	dialing, connected atomic.Bool
}

func watch(ctx context.Context, req *http.Request) *evidence {
	e := &evidence{}
	e.trace.GetConn = func(string) { e.dialing.Store(true) }
	e.trace.GotConn = func(httptrace.GotConnInfo) { e.connected.Store(true) }
	e.req = *req.WithContext(httptrace.WithClientTrace(ctx, &e.trace))
	return e
}

// fate weighs the trace against what the error claims. A silent trace shows
// nothing, as a base is free to ignore it.
func (e *evidence) fate(claimed policy.Fate, base http.RoundTripper) policy.Fate {
	if !e.connected.Load() {
		if e.dialing.Load() {
			return policy.NotSent
		}
		return claimed
	}
	// net/http dials again only if the first connection did nothing with the
	// request. Another base may have sent it and then failed to send it again.
	if _, plain := base.(*http.Transport); claimed == policy.NotSent && !plain {
		return policy.FateUnknown
	}
	return claimed
}

// forbidReplay stops net/http from repeating out by itself, as it does with
// reads and keyed requests when a reused HTTP/1 connection is lost.
func forbidReplay(out *http.Request) {
	if isRead(out.Method) {
		// It repeats only what it can rewind. An empty body changes nothing for the server.
		if out.GetBody = nil; !hasBody(out) {
			out.Body = io.NopCloser(http.NoBody)
		}
		return
	}
	for _, name := range [...]string{idempotencyKey, xIdempotencyKey} {
		// It knows the key in one spelling only, while servers take any.
		if values, ok := out.Header[name]; ok {
			out.Header = out.Header.Clone()
			delete(out.Header, name)
			out.Header[strings.ToLower(name)] = values
		}
	}
}
