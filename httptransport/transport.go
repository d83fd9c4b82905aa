// Package httptransport adds retries to an http.Client.
package httptransport

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// Transport is an http.RoundTripper that retries.
type Transport struct {
	base    http.RoundTripper
	retrier *retry.Retrier
}

// Option sets up a [Transport].
type Option func(*Transport)

// WithRetrier takes the policy and the shared state from r.
func WithRetrier(r *retry.Retrier) Option { return func(t *Transport) { t.retrier = r } }

// New returns a Transport that sends through base, or http.DefaultTransport if that is nil.
func New(base http.RoundTripper, opts ...Option) *Transport {
	if base == nil {
		base = http.DefaultTransport
	}
	t := &Transport{base: base}
	for _, opt := range opts {
		opt(t)
	}
	if t.retrier == nil {
		t.retrier, _ = retry.New(retry.Config{})
	}
	return t
}

// RoundTrip implements http.RoundTripper.
func (t *Transport) RoundTrip(req *http.Request) (*http.Response, error) {
	var call retry.Call
	call.Begin(req.Context(), t.retrier, &retry.Target{
		Protocol: retry.HTTP, Host: req.URL.Host, Verb: req.Method, Method: req.URL.Path, Request: (*request)(req), Streaming: true,
	})
	defer call.End()
	var last *http.Response
	for {
		ctx, err := call.Next()
		if err != nil {
			if last != nil && req.Context().Err() == nil {
				return last, nil
			}
			return nil, err
		}
		out := req.WithContext(ctx)
		if nested, _ := call.FieldMask(); nested != "" {
			out = req.Clone(ctx)
			q := out.URL.Query()
			q.Set("fields", nested)
			out.URL.RawQuery = q.Encode()
		}
		if req.GetBody == nil && req.Body != nil && req.Body != http.NoBody {
			call.Commit()
		} else if call.Attempts() > 1 && req.GetBody != nil {
			if out.Body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
		if last, err = t.base.RoundTrip(out); err != nil {
			if err = call.Fail(policy.FromError(err)); err != nil {
				return nil, err
			}
			continue
		}
		if a, ok := policy.ReadAllowance(last.Header, call.Now); ok {
			call.Learn(a)
		}
		if last.StatusCode < http.StatusBadRequest {
			call.Succeed()
			call.Detach()
			return last, nil
		}
		var body []byte
		if last.Body != nil {
			body, _ = io.ReadAll(last.Body)
			_ = last.Body.Close()
		}
		last.Body = io.NopCloser(bytes.NewReader(body))
		if call.Fail(policy.FromHTTP(last.StatusCode, last.Header, body, call.Now())) != nil {
			return last, nil
		}
	}
}

type request http.Request

func (r *request) Idempotent(string) bool {
	return r.Method != http.MethodPost && r.Method != http.MethodPatch
}

func (r *request) Credential(context.Context) string { return r.Header.Get("Authorization") }
