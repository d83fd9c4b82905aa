package httptransport

import (
	"bytes"
	"compress/gzip"
	"context"
	"io"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// How much of an error's body is inspected, and for how long. The time is the
// network's, so it does not follow the Retrier's clock.
const (
	maxPeek     = 64 << 10
	maxPeekTime = 2 * time.Second
	// A 200 that is any longer has data.
	maxHiddenFailure = 2 << 10
)

func isFailure(resp *http.Response) bool { return resp.StatusCode >= http.StatusBadRequest }

// learn passes on what x.resp says is left of any quota. A GET that succeeds at
// once is spared the search for a model's limits.
func (x *exchange) learn() {
	if allowance, ok := policy.ReadAllowance(x.resp.Header, x.call.Now); ok {
		x.call.Learn(allowance)
	}
}

// hiddenFailure returns the rate limit that a GraphQL server has sent as a 200, or nil.
func (x *exchange) hiddenFailure(ctx context.Context, seen *preview) *policy.Failure {
	resp := x.resp
	if x.req.Method != http.MethodPost || resp.StatusCode != http.StatusOK || resp.ContentLength > maxHiddenFailure ||
		!policy.MayHideFailure(x.req.URL.Path, resp.Header) {
		return nil
	}
	if *seen = x.peek(ctx, maxHiddenFailure+1); seen.whole {
		if failure := x.transport.describe(resp, seen.head, x.call.Now()); failure.Code != codes.OK {
			return &failure
		}
	}
	return nil
}

// inspect describes x.resp, which is a failure. It peeks at the body only if that
// could change the engine's decision.
func (x *exchange) inspect(ctx context.Context, seen *preview) policy.Failure {
	resp := x.resp
	if !x.needsBody(resp.StatusCode) {
		if failure := x.transport.describe(resp, nil, x.call.Now()); !failure.Transient && !x.transport.engine.NeedsDetails(x.call, failure.Code) {
			return failure
		}
	}
	*seen = x.peek(ctx, maxPeek)
	return x.transport.describe(resp, seen.head, x.call.Now())
}

func (x *exchange) peek(ctx context.Context, limit int) preview {
	resp := x.resp
	before := *resp
	before.Trailer = resp.Trailer.Clone()
	seen := peekUpTo(ctx, resp, limit)
	if seen.reading {
		// The base fills in resp.Trailer from the read that is still under way.
		x.resp = new(before)
		x.resp.Body = &trailerCopier{ReadCloser: resp.Body, from: &resp.Trailer, to: &x.resp.Trailer}
	}
	return seen
}

func (x *exchange) needsBody(status int) bool {
	if policy.NeedsBody(status) {
		return true
	}
	// Codes that share a status are told apart by the body.
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		if policy.Lookup(code).HTTPStatus == status && x.transport.engine.NeedsDetails(x.call, code) {
			return true
		}
	}
	return false
}

// preview is the start of a response's body.
type preview struct {
	head []byte
	// whole says that head is all of it, and reading that a read is still under way.
	whole, reading bool
}

// peek reads the start of resp's body, and replaces the body with one that still
// has every byte.
func peek(ctx context.Context, resp *http.Response) preview { return peekUpTo(ctx, resp, maxPeek) }

func peekUpTo(ctx context.Context, resp *http.Response, limit int) preview {
	if resp.Body == nil || resp.Body == http.NoBody {
		return preview{whole: true}
	}
	t := &spool{source: resp.Body, limit: limit, length: resp.ContentLength, final: true}
	// The source heeds the request's context by itself.
	resp.Body = t.open(context.Background())

	ctx, cancel := context.WithTimeout(ctx, maxPeekTime)
	defer cancel()
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.err == nil && len(t.recorded) < t.limit && ctx.Err() == nil {
		t.fill(t.limit)
		t.await(ctx)
	}
	n := len(t.recorded)
	if t.err != nil && n < cap(t.recorded)/2 {
		t.recorded = bytes.Clone(t.recorded) // It is kept throughout the wait.
	}
	return preview{head: t.recorded[:n:n], whole: t.err != nil && !isBreak(t.err), reading: t.filling}
}

// shelve closes resp, which frees its connection for the wait. If the preview is
// whole it returns resp with that as its body, and otherwise nil.
func (p preview) shelve(resp *http.Response) *http.Response {
	discard(resp)
	if !p.whole {
		return nil
	}
	resp.Body = io.NopCloser(bytes.NewReader(p.head))
	return resp
}

func discard(resp *http.Response) {
	if resp != nil && resp.Body != nil {
		_ = resp.Body.Close()
	}
}

// describe reads a failing response, given the start of its body.
func (t *Transport) describe(resp *http.Response, head []byte, now time.Time) policy.Failure {
	if inner := verdictOn(resp, t); inner != nil {
		// The base is or wraps a Transport, whose attempts must count.
		failure := inner.Failure
		failure.Err = inner
		return failure
	}
	return readFailure(resp, head, now)
}

func readFailure(resp *http.Response, head []byte, now time.Time) policy.Failure {
	// A caller who sets Accept-Encoding gets the body as it was sent.
	if len(head) > 0 && strings.EqualFold(resp.Header.Get("Content-Encoding"), "gzip") {
		if plain, err := gzip.NewReader(bytes.NewReader(head)); err == nil {
			head, _ = io.ReadAll(io.LimitReader(plain, maxPeek)) // What can be read counts.
		}
	}
	return policy.FromHTTP(resp.StatusCode, resp.Header, head, now)
}
