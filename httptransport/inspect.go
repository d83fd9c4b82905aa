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
	// maxHiddenFailure is the longest 200 that may be a GraphQL rate limit. A longer one has data.
	maxHiddenFailure = 2 << 10
)

func isFailure(resp *http.Response) bool { return resp.StatusCode >= http.StatusBadRequest }

// learn passes on what x.resp says is left of any quota. If it is the response of
// first, that has been read already. A GET that succeeds at once is not searched
// for a model's limits.
func (x *exchange) learn(first *firstAttempt) {
	if first == nil {
		if allowance, ok := policy.ReadAllowance(x.resp.Header, x.call.Now); ok {
			x.call.Learn(allowance)
		}
	} else if first.limited {
		x.call.Learn(first.allowance)
	}
	if !isRead(x.req.Method) || isFailure(x.resp) || x.call.Previous() > 0 {
		for _, allowance := range policy.ReadBuckets(x.resp.Header, x.call.Now) {
			x.call.Learn(allowance)
		}
	}
}

// hiddenFailure returns the rate limit that a GraphQL server has sent as a 200, or nil.
func (x *exchange) hiddenFailure(ctx context.Context, seen *preview) *policy.Failure {
	resp := x.resp
	if x.req.Method != http.MethodPost || resp.StatusCode != http.StatusOK || resp.ContentLength > maxHiddenFailure ||
		!policy.MayHideFailure(x.req.URL.Path, resp.Header) {
		return nil
	}
	if *seen = x.peek(ctx, peekLimit{bytes: maxHiddenFailure + 1, time: maxPeekTime}); seen.whole {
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
	*seen = x.peek(ctx, errorPeek)
	return x.transport.describe(resp, seen.head, x.call.Now())
}

var defaultRows = policy.Table()

func (x *exchange) needsBody(status int) bool {
	if policy.NeedsBody(status) {
		return true
	}
	// Codes that share a status are told apart by the body.
	for i := range defaultRows {
		if row := &defaultRows[i]; row.HTTPStatus == status && x.transport.engine.NeedsDetails(x.call, row.Code) {
			return true
		}
	}
	return false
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
