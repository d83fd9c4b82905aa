// Package httptransport adds retries to an http.Client:
//
//	client := &http.Client{Transport: httptransport.New(nil)}
//
// A request is repeated when that can help and is safe, at the time that the server asks for. Package retry
// explains the rules. If the last attempt gets a response, such as a 503, the caller gets that response
// whole with a nil error, as from any transport. [CheckResponse] turns it into a [*retry.Error].
//
// Settings are a [retry.Config], given through [WithRetrier]. Options for one request go in its context,
// with [retry.With]. On a server, [Handler] keeps retries from multiplying between services.
//
// # Bodies
//
// A request body can be sent again if the request has GetBody, or if the body is at most 1 MiB. The
// Transport looks at a failing response's body only if that could change its decision. It then
// reads at most 64 KiB, for at most 2 s, and the caller can still read all of it.
//
// # Downloads
//
// If a response body breaks off, Read asks for the rest with a Range request. Each piece that
// arrives resets the attempts, and Close interrupts a Read that is waiting. A download is resumed
// only if all of these hold:
//
//   - The request is a GET with no Range or body, and is not marked at-most-once.
//   - The response is a 200 with Accept-Ranges: bytes and no trailers.
//   - It has a strong ETag, or no ETag and a Last-Modified at least a minute older than its Date.
//   - net/http did not decompress it, and if it has a Content-Encoding its length is known.
//
// Read fails unless the rest comes as a 206 that starts at the right byte and has the same validators.
//
// # Connections
//
// After a timeout, an HTTP/2 connection is not used again. After an error status with no stated
// wait, the retry carries Connection: close, at most once a second for a host, so that a later
// attempt can reach another backend.
//
// net/http repeats some requests by itself. To prevent that for an at-most-once request, the base
// transport may be given no GetBody, an empty body on a read that had none, and the idempotency
// key's name in lower case.
//
// # RPCs over HTTP
//
// For gRPC and gRPC-Web, the Transport waits up to 50 ms after the header to see whether the reply
// is only an error status. It updates Grpc-Timeout and Connect-Timeout-Ms on each attempt.
//
// # Credentials
//
// Holds and stated limits are kept for each credential. That is read from Authorization (for a
// signature, only the signer), API-key and token headers, query parameters such as key and
// access_token, the URL's user, or failing those the cookies. Only a hash of it is kept.
package httptransport

import (
	"cmp"
	"net/http"

	"google.golang.org/grpc/codes"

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

// WithRetrier makes the Transport use r's settings, holds and limits. Without it, or if r is nil,
// the Transport makes its own Retrier with the default Config.
func WithRetrier(r *retry.Retrier) Option { return func(t *Transport) { t.retrier = r } }

// New returns a Transport that sends each attempt through base. A nil base means the present value
// of http.DefaultTransport, so it is safe to assign the result to that variable.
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

// RoundTrip sends req until it succeeds or the retries stop. It returns the last response, whatever
// its status. It returns a [*retry.Error] if the last attempt got no response or the context ended.
//
// If a hold or a limit refuses a retry, RoundTrip returns the last response if it has all of that
// response's body, and otherwise a retry.Error.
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
	if isFailure(resp) && t.reject(req, resp, pass) {
		return resp, nil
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

// reject is the fast path for a response such as a plain 404. It reports false if the response
// needs an exchange.
func (t *Transport) reject(req *http.Request, resp *http.Response, pass private.Pass) bool {
	code := policy.PlainCode(resp.StatusCode, resp.Header)
	// A redirect may follow a write, and an inner Transport's attempts must count.
	if code == codes.OK || req.Response != nil || verdictOn(resp, t) != nil || !t.engine.Reject(req.Context(), pass, code) {
		return false
	}
	t.attachVerdict(resp, req, nil)
	return true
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

// prepareBody arranges to record a body that can be read only once, so that it can be sent again.
// It returns the retry.Request for the engine.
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
