package httptransport

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// result is a response of any status, or else a failure.
type result struct {
	resp    *http.Response
	failure *policy.Failure
}

func (x *exchange) attempt(ctx context.Context) (r result) {
	epoch := x.transport.pool.Epoch()
	if x.call.Hedged() && x.upload == nil && !hasHeader(x.req, "Upgrade") {
		r = x.race(ctx)
	} else {
		r = x.send(ctx)
	}
	if x.streamed != nil {
		x.streamed.sent = true
	}
	x.transport.tend(ctx, x.req, r, epoch)
	return r
}

// tend tells the pool how an attempt ended, so that it can retire a connection that timed out.
func (t *Transport) tend(ctx context.Context, req *http.Request, r result, epoch uint64) {
	switch {
	case r.resp != nil:
		t.pool.Saw(r.resp)
	case delivery.IsTimeout(ctx, r.failure):
		t.pool.TimedOut(t.base, req, epoch)
	}
}

// judge reports whether an attempt failed, and how. It leaves any response in x.resp.
// first is nil unless it is that attempt.
func (x *exchange) judge(ctx context.Context, made result, first *firstAttempt, seen *preview) (_ policy.Failure, failed bool) {
	if x.resp = made.resp; x.resp == nil {
		return *made.failure, true
	}
	if !x.call.Answered() && x.resp.Body != http.NoBody {
		// The attempt timed out just as the answer began, so its body is lost.
		x.upload.cut()
		x.dropResponse()
		return policy.FromError(context.Cause(ctx)), true
	}
	x.learn(first)
	if !isFailure(x.resp) {
		hidden := x.inspectRPC(ctx, seen)
		if hidden == nil {
			hidden = x.hiddenFailure(ctx, seen)
		}
		if hidden == nil {
			return policy.Failure{}, false
		}
		return *hidden, true
	}
	described := x.inspect(ctx, seen)
	if x.resent && x.resp.StatusCode == http.StatusConflict && (*request)(x.req).Effect("") == policy.KeyedWrite {
		// net/http repeated the request by itself, and the first may still be running.
		described.Transient, described.Answered = true, false
	}
	return described, true
}

// trackedRequest is a request and its tracker in one allocation.
type trackedRequest struct {
	req     http.Request
	tracker delivery.Tracker
}

func (x *exchange) send(ctx context.Context) result {
	out, rewind := x.req, x.bodyTaken && hasBody(x.req)
	previous, atMostOnce := x.call.Previous(), !x.call.Repeats(policy.Refused)
	x.ownContext = x.ownContext || !sameContext(ctx, out.Context())

	var tracked *trackedRequest
	switch {
	case atMostOnce || !isRead(out.Method) && out.Method != http.MethodPut && out.Method != http.MethodDelete:
		tracked = &trackedRequest{}
		tracked.req = *out.WithContext(tracked.tracker.Attach(ctx))
		out = &tracked.req
	case rewind || x.upload != nil || x.ownContext || x.refused || previous > 0 || x.transport.pool.Suspects(out):
		out = out.WithContext(ctx)
	}
	if x.upload != nil {
		x.upload.attach(out)
	} else if rewind {
		if failure := renewBody(out); failure != nil {
			return result{failure: failure}
		}
	}
	if previous > 0 {
		out.Header = maps.Clone(out.Header)
		sayRetry(out, previous)
	}
	if out != x.req {
		updateTimeout(out)
		x.transport.pool.CloseIfSuspect(out)
	}
	if x.refused && x.transport.pool.MayClose(out, x.call.Now()) {
		out.Close = true // The backend behind this connection may be the only one that refuses.
	}
	if atMostOnce {
		if x.cancel != nil {
			x.cancel()
		}
		x.cancel = forbidReplay(out, x.transport.pool.SawHTTP2())
	}

	x.bodyTaken = true
	resp, failure := roundTrip(x.transport.base, out, x.req) //nolint:bodyclose // The exchange takes it over.
	x.resent = tracked != nil && tracked.tracker.Resent()
	if failure == nil {
		return result{resp: resp}
	}
	if tracked != nil {
		_, direct := x.transport.base.(*http.Transport)
		failure.Fate = tracked.tracker.Fate(out, failure, direct && !x.call.Repeats(policy.FateUnknown))
	}
	if x.upload.broken() {
		failure.Final, failure.Cause, failure.Advice = true, causeBody, adviceBody
	} else if x.upload != nil && errors.Is(failure.Err, http.ErrBodyReadAfterClose) {
		// HTTP/2 closes the body on a connection that has just died, then sends it on another.
		failure.Code, failure.Unrecognized = codes.Unavailable, false
	}
	return result{failure: failure}
}

// sayRetry tells the server how many attempts came before out. out.Header must not be shared with
// the caller.
func sayRetry(out *http.Request, previous int) {
	if out.Header == nil {
		out.Header = http.Header{}
	}
	out.Header[layer.PreviousHeader] = []string{strconv.Itoa(previous)}
}

// roundTrip sends out, which is req or a copy.
func roundTrip(base http.RoundTripper, out, req *http.Request) (*http.Response, *policy.Failure) {
	resp, err := base.RoundTrip(out)
	switch {
	case err != nil:
		discard(resp)
		// http.Client makes this swap too, but does not look inside our error.
		if record, ok := err.(tls.RecordHeaderError); ok && string(record.RecordHeader[:]) == "HTTP/" { //nolint:errorlint // http.Client does not unwrap either.
			err = http.ErrSchemeMismatch
		}
		return nil, delivery.Describe(err)
	case resp == nil:
		return nil, new(policy.FromError(fmt.Errorf("httptransport: the base (%T) returned neither a response nor an error", base)))
	case out != req && resp.Request == out:
		// The attempt's context must not pass to a caller who reuses the request.
		resp.Request = req
	}
	return resp, nil
}

const (
	causeBody  = "The request's body could not be read"
	adviceBody = "Check the source of the body"
)

var errGetBody = errors.New("httptransport: GetBody failed")

func renewBody(out *http.Request) *policy.Failure {
	body, err := out.GetBody()
	if err != nil {
		return &policy.Failure{
			Err: fmt.Errorf("%w: %w", errGetBody, err), Code: codes.Unknown, Fate: policy.NotSent,
			Final: true, Cause: causeBody, Advice: adviceBody,
		}
	}
	out.Body = body
	return nil
}
