package httptransport

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"reflect"
	"strings"

	"github.com/retry/retry/policy"
)

// request answers the engine's questions about an http.Request.
type request http.Request

// Effect implements retry.Request.
func (r *request) Effect(string) policy.Effect {
	// A user's GetBody may disturb a body that is still to be sent. net/http's own does not.
	_, inMemory := sizeInMemory(r.Body)
	return r.effect(func() []byte { return r.copyOfBody(inMemory) })
}

func (r *request) effect(body func() []byte) policy.Effect {
	effect := policy.HTTPEffect((*http.Request)(r), body)
	// http.Client follows 301, 302 and 303 with a GET, once the write has run.
	for hop := r.Response; effect == policy.Read && hop != nil && hop.Request != nil; hop = hop.Request.Response {
		if isResultElsewhere(hop) && (*request)(hop.Request).Effect("") == policy.Write {
			return policy.ReadAfterWrite
		}
	}
	return effect
}

func isResultElsewhere(resp *http.Response) bool {
	return resp.StatusCode >= http.StatusMovedPermanently && resp.StatusCode <= http.StatusSeeOther
}

// copyOfBody returns nil unless it can get all of the body, and that is small.
func (r *request) copyOfBody(allowed bool) []byte {
	if !allowed || r.GetBody == nil || r.ContentLength > maxReplay {
		return nil
	}
	body, err := r.GetBody()
	if err != nil {
		return nil
	}
	defer body.Close() //nolint:errcheck // It was only read.
	data := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	if n, err := data.ReadFrom(io.LimitReader(body, maxReplay+1)); err != nil || n > maxReplay {
		return nil
	}
	return data.Bytes()
}

// Aborted lets the request's Cancel channel end the call's waits. It is deprecated,
// but net/http obeys it.
func (r *request) Aborted() <-chan struct{} { return r.Cancel }

// streamedRequest is a request whose body can be looked at only once it has been sent.
type streamedRequest struct {
	*request
	upload *upload
	sent   bool
}

// Effect implements retry.Request.
func (r *streamedRequest) Effect(string) policy.Effect {
	return r.effect(func() []byte {
		if r.upload != nil {
			return r.upload.whole()
		}
		return r.copyOfBody(r.sent)
	})
}

func isRead(method string) bool {
	switch method {
	case http.MethodGet, "", http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}

func hasBody(req *http.Request) bool { return req.Body != nil && req.Body != http.NoBody }

// hasHeader also finds a name that was put in the map in another case.
func hasHeader(req *http.Request, name string) bool {
	for key := range req.Header {
		if strings.EqualFold(key, name) {
			return true
		}
	}
	return false
}

// sameContext is a == b, which would panic on a struct that holds a slice or a map.
func sameContext(a, b context.Context) bool {
	return a == context.Background() && b == context.Background() || reflect.TypeOf(a).Kind() == reflect.Pointer && a == b
}
