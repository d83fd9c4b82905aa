package httptransport

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// exchange steps one request through the engine. It stays on the stack unless a
// download takes a copy.
type exchange struct {
	call      retry.Call
	transport *Transport
	// req is what each attempt sends. It may be the caller's, so it never changes.
	req *http.Request
	// upload is set if the body can be read only once, and streamed if it is not in memory.
	upload   *upload
	streamed *streamedRequest
	// bodyTaken is set once the base has had req.Body, and so must close it.
	bodyTaken bool
	// ownContext says that an attempt had a context other than the request's.
	// cancel frees the context that forbidReplay made, if any.
	ownContext bool
	cancel     context.CancelFunc
	// refused says that the last attempt got a failing response that stated no wait.
	refused bool
	// resent says that the base sent the last attempt more than once.
	resent bool
	// resp is the current response. end closes it if a hook panics.
	resp *http.Response
}

// run makes attempts until the engine stops. If the call ends on a failing response, it returns
// both that and the error. first, if not nil, is an attempt that has been made already.
func (x *exchange) run(first *firstAttempt) (*http.Response, error) {
	// kept is the last attempt's response. inDoubt is the first response to an attempt
	// that may have run. Each is nil unless its whole body is in memory.
	var kept, inDoubt *http.Response
	for ; ; first = nil {
		var (
			ctx  = x.call.Context()
			made result
			err  error
		)
		if first != nil {
			made = first.result
		} else if ctx, err = x.call.Next(); err != nil {
			return x.giveUp(kept, inDoubt, err)
		} else {
			made = x.attempt(ctx)
		}
		var seen preview
		failure, failed := x.judge(ctx, made, first, &seen)
		if !failed {
			x.call.Succeed()
			return x.takeResponse(), nil
		}
		if errors.Is(failure.Err, errGetBody) {
			x.call.Commit()
			x.resp = kept
		}
		if !x.upload.pause() {
			x.call.Commit()
		}
		if err = x.call.Fail(failure); err != nil {
			return x.giveUp(x.takeResponse(), inDoubt, err)
		}
		x.refused = x.resp != nil && failure.Wait == 0
		// The upload goes first, as HTTP/2 waits for it when a response is closed.
		x.upload.cut()
		if kept = seen.shelve(x.takeResponse()); inDoubt == nil && failure.Fate == policy.FateUnknown {
			inDoubt = kept
		}
	}
}

func (x *exchange) takeResponse() (resp *http.Response) {
	resp, x.resp = x.resp, nil
	return resp
}

func (x *exchange) dropResponse() {
	discard(x.resp)
	x.resp = nil
}

// giveUp ends the call with the response that its error describes, unless the caller has left.
func (x *exchange) giveUp(last, inDoubt *http.Response, err error) (*http.Response, error) {
	stopped, _ := errors.AsType[*retry.Error](err)
	// After a conflict, the engine may report an earlier attempt's failure in its place.
	if stopped.Reason == retry.ContextEnded {
		inDoubt = nil
	} else if last == nil || last.StatusCode == stopped.HTTPStatus || !isFailure(last) || errors.Is(err, errGetBody) || stopped.Fate != policy.FateUnknown {
		return last, err
	}
	x.upload.cut()
	discard(last)
	if inDoubt != nil && inDoubt.StatusCode == stopped.HTTPStatus {
		return inDoubt, err
	}
	return nil, err
}

func (x *exchange) end(returned bool) {
	if !returned { // Something panicked.
		x.upload.cut()
		x.dropResponse()
	}
	switch {
	case x.upload != nil:
		x.upload.finish()
	case !x.bodyTaken && x.req.Body != nil:
		_ = x.req.Body.Close()
	}
	if x.cancel != nil {
		x.cancel()
	}
	x.call.End()
}

// handOver prepares the last response for the caller, wrapping its body where needed. err is nil
// for a success.
func (x *exchange) handOver(resp *http.Response, req *http.Request, err error) {
	if err != nil {
		stopped, _ := errors.AsType[*retry.Error](err)
		x.transport.attachVerdict(resp, req, stopped)
	}
	layers := layer.Of(req.Context())
	var around *layer.Attempt
	if outer := layers.Enclosing(); outer != nil && err == nil {
		around = x.awaitResult(outer, resp, req)
	}
	// An upgraded connection no longer depends on a context, and must stay a writer.
	if resp.Body == nil || resp.Body == http.NoBody || resp.StatusCode == http.StatusSwitchingProtocols {
		return
	}
	if d := newDownload(x.req, resp); d != nil && x.call.Repeats(policy.FateUnknown) {
		d.release = x.detach()
		d.exchange, resp.Body = new(*x), d
	} else if release := x.detach(); release != nil {
		resp.Body = &releasingBody{resp.Body, release}
	}
	if around != nil || err == nil && layer.Serving(req.Context(), layers) {
		resp.Body = &reportingBody{ReadCloser: resp.Body, ctx: req.Context(), marker: x.transport.marker, around: around}
	}
}

// redirectedKey marks the context of a write's redirect, which an outer attempt counts as unrepeatable.
type redirectedKey struct{}

// awaitResult keeps an outer Do from repeating a write until the client has followed the write's
// redirects. It returns outer if resp is a write's result, since its body may still break off.
func (x *exchange) awaitResult(outer *layer.Attempt, resp *http.Response, req *http.Request) *layer.Attempt {
	from := req.Response
	counted := from != nil && from.Request != nil && from.Request.Context().Value(redirectedKey{}) == outer
	if !counted && x.call.Repeats(policy.FateUnknown) {
		return nil
	}
	follows := isResultElsewhere(resp) || counted && resp.StatusCode >= http.StatusMultipleChoices
	switch {
	case follows && !counted:
		outer.AddUnrepeatable(1, false)
	case counted && !follows:
		outer.AddUnrepeatable(-1, false)
	}
	if follows {
		resp.Request = cmp.Or(resp.Request, req).WithContext(context.WithValue(req.Context(), redirectedKey{}, outer))
	}
	return outer
}

// detach keeps end from cancelling the call's contexts, and returns a function that
// does cancel them. That is nil if the call made none.
func (x *exchange) detach() (release context.CancelFunc) {
	if x.ownContext {
		x.call, release = x.transport.engine.Detach(x.call)
	}
	if cancel := x.cancel; cancel != nil {
		x.cancel = nil
		if others := release; others != nil {
			return func() { cancel(); others() }
		}
		return cancel
	}
	return release
}
