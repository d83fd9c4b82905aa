package httptransport

import (
	"net/http"
	"net/url"
	"strings"
)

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
