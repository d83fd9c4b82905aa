// Package httptransport adds retries to an http.Client:
//
//	client := &http.Client{Transport: httptransport.New(nil)}
//
// A request is repeated when that can help and is safe, at the time that the
// server asks for, and a download that breaks goes on from where it was. If the
// retries run out on a response, the caller gets that response whole with a nil
// error, as from any transport; [CheckResponse] turns it into a [*retry.Error].
//
// On a server, [Handler] keeps retries from multiplying between services.
//
// The policy is a [retry.Config], given through [WithRetrier]. Options for one
// request go in its context, with [retry.With].
package httptransport

import (
	"cmp"
	"net/http"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/option"
	"github.com/retry/retry/internal/pattern"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

// Transport is an http.RoundTripper that retries. Make one with [New] and keep
// it, as its requests share what they learn about each server. It is safe for
// concurrent use.
type Transport struct {
	base    http.RoundTripper
	retrier *retry.Retrier
	marker  *layer.Marker
	pool    *delivery.Pool
	engine  private.Engine[retry.Call]
}

// Option sets up a [Transport].
type Option func(*Transport)

// WithRetrier takes the policy and the shared state from r. Without it, or if r
// is nil, the Transport makes its own Retrier with the default policy.
func WithRetrier(r *retry.Retrier) Option { return func(t *Transport) { t.retrier = r } }

// New returns a Transport that makes its attempts through base. A nil base is
// http.DefaultTransport as it is now, so the result may replace that.
func New(base http.RoundTripper, opts ...Option) *Transport {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &Transport{base: base, marker: &layer.Marker{}, pool: &delivery.Pool{}}
	option.Apply(t, opts)
	if t.retrier == nil {
		t.retrier, _ = retry.New(retry.Config{}) // The zero Config is valid.
	}
	t.engine = private.EngineOf(t.retrier)
	return t
}

// RoundTrip sends req until it succeeds or a retry can't help. It returns the
// last response, whatever its status. It returns a [*retry.Error] if the last
// attempt got no response or the context ended.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL == nil {
		return t.base.RoundTrip(req) // The base reports the error.
	}
	ctx := req.Context()
	if !isRead(req.Method) || hasBody(req) || ctx.Err() != nil || t.pool.Suspects(req) {
		return t.exchange(req, nil)
	}
	verb, host, path := targetOf(req)
	pass, ok := t.engine.Pass(ctx, verb, host, path)
	if !ok {
		return t.exchange(req, nil)
	}
	epoch := t.pool.Epoch()
	first := firstAttempt{pass: pass}
	first.resp, first.failure = roundTrip(t.base, req, req)
	t.tend(ctx, req, first.result, epoch)
	resp := first.resp
	if resp == nil {
		return t.exchange(req, &first)
	}
	first.allowance, first.limited = policy.ReadAllowance(resp.Header, t.engine.Now)
	if first.limited || pass.NeedsTicket() || isFailure(resp) || resp.Body != http.NoBody && layer.Serving(ctx, nil) {
		return t.exchange(req, &first)
	}
	if d := newDownload(req, resp); d != nil {
		d.transport, d.req, d.pass = t, req, pass
		resp.Body = d
	}
	return resp, nil
}

// firstAttempt is an attempt that was made with a pass, before there was an exchange.
type firstAttempt struct {
	result
	pass private.Pass
	// allowance is what the response says is left of a quota, if limited is set.
	allowance policy.Allowance
	limited   bool
}

func targetOf(req *http.Request) (verb, host, path string) {
	return cmp.Or(req.Method, http.MethodGet), pattern.Host(req.URL.Host), cmp.Or(req.URL.Path, "/")
}

// exchange takes req through the engine. first may be nil.
func (t *Transport) exchange(req *http.Request, first *firstAttempt) (*http.Response, error) {
	var x exchange
	x.transport, x.req = t, req
	returned := false
	defer func() { x.end(returned) }()
	if first != nil {
		x.adopt(first.pass)
	} else {
		target := retry.Target{Protocol: retry.HTTP, Request: x.prepareBody(), Streaming: true}
		target.Verb, target.Host, target.Method = targetOf(req)
		x.call.Begin(req.Context(), t.retrier, &target)
	}
	if mask, _ := x.call.FieldMask(); mask != "" {
		x.req = withFields(req, mask)
	}

	resp, err := x.run(first)
	if returned = true; resp == nil {
		x.upload.cut()
		return nil, err
	}
	x.handOver(resp, req, err)
	return resp, nil
}

// adopt begins the call of a request whose first attempt was made with pass.
func (x *exchange) adopt(pass private.Pass) {
	verb, host, path := targetOf(x.req)
	x.call, x.bodyTaken = x.transport.engine.Adopt(x.req.Context(), pass, verb, host, path, (*request)(x.req)), true
}

// prepareBody makes a body that can be read only once fit to be sent again, and
// returns the request as the engine is to see it.
func (x *exchange) prepareBody() retry.Request {
	req := x.req
	if !hasBody(req) {
		return (*request)(req)
	}
	if req.GetBody == nil {
		x.upload = newUpload(req)
	} else if _, inMemory := sizeInMemory(req.Body); inMemory {
		return (*request)(req)
	}
	x.streamed = &streamedRequest{request: (*request)(req), upload: x.upload}
	return x.streamed
}

// CloseIdleConnections passes the call on to the base, which is how
// http.Client's method of that name reaches it.
func (t *Transport) CloseIdleConnections() {
	if base, ok := t.base.(interface{ CloseIdleConnections() }); ok {
		base.CloseIdleConnections()
	}
}
