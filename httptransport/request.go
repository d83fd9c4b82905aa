package httptransport

import (
	"context"
	"net/http"
	"net/url"
	"reflect"
	"strings"
)

// request answers the engine's questions about an http.Request.
type request http.Request

// Idempotent follows RFC 9110, section 9.2.2, and the Idempotency-Key draft.
func (r *request) Idempotent(string) bool {
	if isRead(r.Method) || r.Method == http.MethodPut || r.Method == http.MethodDelete || r.Method == "QUERY" {
		return true
	}
	for name, values := range r.Header {
		// To net/http, a key with no values marks the request without being sent.
		if isIdempotencyKey(name) && (len(values) == 0 || strings.TrimSpace(values[0]) != "") {
			return true
		}
	}
	return false
}

func isRead(method string) bool {
	switch method {
	case http.MethodGet, "", http.MethodHead, http.MethodOptions, http.MethodTrace:
		return true
	}
	return false
}

const idempotencyKey, xIdempotencyKey = "Idempotency-Key", "X-Idempotency-Key"

func isIdempotencyKey(name string) bool {
	return strings.EqualFold(name, idempotencyKey) || strings.EqualFold(name, xIdempotencyKey)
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

func hostOf(u *url.URL) string {
	host, cut := strings.CutSuffix(u.Host, ":443")
	if !cut {
		host = strings.TrimSuffix(host, ":80")
	}
	return strings.ToLower(host)
}

// sameContext is a == b, which would panic on a struct that holds a slice or a map.
func sameContext(a, b context.Context) bool {
	return a == context.Background() && b == context.Background() || reflect.TypeOf(a).Kind() == reflect.Pointer && a == b
}

// withFields returns req with a field mask at the end of its query, unless it
// has a mask. A redirect is left as the server wrote it, since it may be signed.
func withFields(req *http.Request, mask string) *http.Request {
	if req.Response != nil || hasHeader(req, "X-Goog-FieldMask") || hasFields(req.URL) {
		return req
	}
	masked, u := *req, *req.URL
	if u.RawQuery != "" && !strings.HasSuffix(u.RawQuery, "&") {
		u.RawQuery += "&"
	}
	u.RawQuery += "fields=" + url.QueryEscape(mask)
	masked.URL = &u
	return &masked
}

func hasFields(u *url.URL) bool {
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		// Google takes its system parameters with or without a dollar sign.
		if name := parameterName(pair); name == "fields" || name == "$fields" {
			return true
		}
	}
	return false
}

func parameterName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	name, _ = url.QueryUnescape(name) // A malformed name matches nothing.
	return name
}
