package httptransport

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// exchange steps one request through the engine. It stays on the stack unless a
// download takes a copy.
type exchange struct {
	call      retry.Call
	transport *Transport
	// req is what each attempt sends. It may be the caller's, so it never changes.
	req *http.Request
	// upload is set if the body can be read only once.
	upload *upload
	// bodyTaken is set once the base has had req.Body, and so must close it.
	bodyTaken bool
}

// run makes attempts until the engine stops. A call that ends on a failing
// response returns both that and the error.
func (x *exchange) run() (*http.Response, error) {
	// kept is the last attempt's response, if all of it is in memory.
	var kept *http.Response
	for {
		ctx, err := x.call.Next()
		if err != nil {
			return x.giveUp(kept, err)
		}
		resp, failure := x.attempt(ctx)
		var seen preview
		if resp != nil {
			x.call.Answered() // The attempt timeout must not cut the body short.
			if allowance, ok := policy.ReadAllowance(resp.Header, x.call.Now); ok {
				x.call.Learn(allowance)
			}
			if !isFailure(resp) {
				x.call.Succeed()
				return resp, nil
			}
			failure = new(x.inspect(ctx, resp, &seen))
		} else if errors.Is(failure.Err, errGetBody) {
			x.call.Commit()
			resp = kept
		}
		if !x.upload.pause() {
			x.call.Commit()
		}
		if err = x.call.Fail(*failure); err != nil {
			return x.giveUp(resp, err)
		}
		// The upload goes first, as HTTP/2 waits for it when a response is closed.
		x.upload.cut()
		kept = seen.shelve(resp)
	}
}

// giveUp ends the call with its last response, unless the caller has left.
func (x *exchange) giveUp(resp *http.Response, err error) (*http.Response, error) {
	if stopped, ok := errors.AsType[*retry.Error](err); ok && stopped.Reason == retry.ContextEnded {
		x.upload.cut()
		discard(resp)
		return nil, err
	}
	return resp, err
}

func (x *exchange) end() {
	switch {
	case x.upload != nil:
		x.upload.finish()
	case !x.bodyTaken && x.req.Body != nil:
		_ = x.req.Body.Close()
	}
	x.call.End()
}

// attempt returns a response of any status, or else a failure.
func (x *exchange) attempt(ctx context.Context) (*http.Response, *policy.Failure) {
	if x.call.Hedged() && x.upload == nil && !hasHeader(x.req, "Upgrade") {
		return x.race(ctx)
	}
	out, rewind := x.req, x.bodyTaken && hasBody(x.req)
	x.bodyTaken = true

	var sent *evidence
	switch {
	case !x.call.Idempotent():
		sent = watch(ctx, out)
		out = &sent.req
	case rewind || x.upload != nil || !sameContext(ctx, out.Context()):
		out = out.WithContext(ctx)
	}
	if x.upload != nil {
		x.upload.attach(out)
	} else if rewind {
		if failure := renewBody(out); failure != nil {
			return nil, failure
		}
	}
	if sent != nil {
		forbidReplay(out)
	}

	resp, failure := send(x.transport.base, out, x.req)
	if failure != nil {
		if sent != nil {
			failure.Fate = sent.fate(failure.Fate, x.transport.base)
		}
		if x.upload.broken() {
			failure.Final, failure.Cause, failure.Advice = true, causeBody, adviceBody
		} else if x.upload != nil && errors.Is(failure.Err, http.ErrBodyReadAfterClose) {
			// HTTP/2 closes the body on a connection that has just died, then sends it on another.
			failure.Code, failure.Unrecognized = codes.Unavailable, false
		}
	}
	return resp, failure
}

// race is attempt for a hedged call. Responses compete by status and headers;
// only the one that is left has its body read.
func (x *exchange) race(ctx context.Context) (*http.Response, *policy.Failure) {
	t, req, now := x.transport, x.req, x.call.Now()
	var bodyTaken atomic.Bool
	bodyTaken.Store(x.bodyTaken)
	x.bodyTaken = true
	return retry.Race(ctx, &x.call, func(ctx context.Context) (*http.Response, *policy.Failure) {
		// A deep copy, since many a base sets headers on the request it is given.
		out := req.Clone(ctx)
		if hasBody(req) && bodyTaken.Swap(true) {
			if failure := renewBody(out); failure != nil {
				// This must not end a race that the first attempt may yet win.
				failure.Code, failure.Final = codes.Unavailable, false
				return nil, failure
			}
		}
		resp, failure := send(t.base, out, req)
		if resp != nil && isFailure(resp) {
			failure = new(t.describe(resp, nil, now))
		}
		return resp, failure
	}, discard)
}

// send makes one attempt with out, which is req or a copy.
func send(base http.RoundTripper, out, req *http.Request) (*http.Response, *policy.Failure) {
	resp, err := base.RoundTrip(out)
	switch {
	case err != nil:
		discard(resp)
		return nil, new(policy.FromError(err))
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
