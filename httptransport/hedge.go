package httptransport

import (
	"context"
	"net/http"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// race is send for a hedged call. Responses are judged by status and headers alone, and only the
// winner's body is read.
func (x *exchange) race(ctx context.Context) (r result) {
	t, req, now, previous, bodyTaken := x.transport, x.req, x.call.Now(), x.call.Previous(), x.bodyTaken
	var started atomic.Int64
	x.bodyTaken, x.ownContext = true, true
	r.resp, r.failure = retry.Race(ctx, &x.call, func(ctx context.Context) (*http.Response, *policy.Failure) { //nolint:bodyclose // The exchange takes it over.
		// A deep copy, since many a base sets headers on the request it is given.
		out, hedges := req.Clone(ctx), int(started.Add(1))-1
		if previous+hedges > 0 {
			sayRetry(out, previous+hedges)
		}
		updateTimeout(out)
		t.pool.CloseIfSuspect(out)
		if hasBody(req) && (bodyTaken || hedges > 0) {
			if failure := renewBody(out); failure != nil {
				// This must not end a race that the first attempt may yet win.
				failure.Code, failure.Final = codes.Unavailable, false
				return nil, failure
			}
		}
		resp, failure := roundTrip(t.base, out, req)
		if resp != nil && isFailure(resp) {
			failure = new(t.describe(resp, nil, now))
		}
		return resp, failure
	}, discard)
	return r
}
