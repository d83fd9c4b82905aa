// Package delivery finds out from net/http how far a request got, and keeps a
// retry off a connection that can't deliver it.
package delivery

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strings"
	"sync/atomic"

	"github.com/retry/retry/policy"
)

// Tracker counts the connections that requests asked for and got. Counts of zero prove nothing,
// because a RoundTripper is free to ignore httptrace.
type Tracker struct {
	hooks      httptrace.ClientTrace
	asked, got atomic.Int32
}

// Attach returns a context whose requests report to t. Call it once.
func (t *Tracker) Attach(ctx context.Context) context.Context {
	t.hooks.GetConn = func(string) { t.asked.Add(1) }
	t.hooks.GotConn = func(httptrace.GotConnInfo) { t.got.Add(1) }
	return httptrace.WithClientTrace(ctx, &t.hooks)
}

// Resent reports whether the request went out more than once.
func (t *Tracker) Resent() bool { return t.got.Load() > 1 }

// Fate checks the fate in a request's error against the connections that were seen. direct says
// that req is a write and went straight to an http.Transport, which tries a second connection for a
// write only if nothing was sent on the first.
func (t *Tracker) Fate(req *http.Request, f *policy.Failure, direct bool) policy.Fate {
	switch got := t.got.Load(); {
	case got == 0 && t.asked.Load() > 0, t.lackedToken(req, f.Err):
		return policy.NotSent
	case f.Fate == policy.NotSent && !direct && (got > 1 || got == 1 && !isRefusedStream(f.Err)):
		// The error is about a later hop, after a redirect or a failover.
		return policy.FateUnknown
	}
	return f.Fate
}

// isRefusedStream reports whether HTTP/2 refused the stream. Only in that case can a request that
// got a connection still be unsent.
func isRefusedStream(err error) bool {
	return err != nil && (strings.Contains(err.Error(), "REFUSED_STREAM") || strings.Contains(err.Error(), "GOAWAY"))
}

// FateOfAll is Fate for a function that may have made any number of requests, with or without the
// context. It can change NotSent to FateUnknown, but never the reverse. vouched says that the error
// is from one of this library's adapters, which account for redirects.
func (t *Tracker) FateOfAll(f *policy.Failure, vouched bool) policy.Fate {
	// An http.Client's error does not say whether a redirect came first.
	_, throughClient := errors.AsType[*url.Error](f.Err)
	if f.Fate == policy.NotSent && (t.got.Load() > 0 || throughClient && !vouched && t.asked.Load() == 0) {
		return policy.FateUnknown
	}
	return f.Fate
}
