package policy

import (
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
)

// readTokenError knows how golang.org/x/oauth2 and Google's auth package say that
// they got no token. The request that needed it was not sent.
func (w *walk) readTokenError(err error) bool {
	if name := reflect.TypeOf(err).String(); name != "*oauth2.RetrieveError" && name != "*auth.Error" {
		return false
	}
	fields := reflect.ValueOf(err).Elem()
	if fields.Kind() != reflect.Struct || !fields.FieldByName("Response").IsValid() {
		return false
	}
	resp, _ := reflect.TypeAssert[*http.Response](fields.FieldByName("Response")) //nolint:bodyclose // The token source has read and closed it.
	if resp == nil {
		return false
	}
	w.noToken(isRetryableForToken(resp.StatusCode))
	w.Wait = FromHTTP(resp.StatusCode, resp.Header, nil, time.Now()).Wait
	return true
}

// readTokenText does the same for such an error that has been flattened to text.
func (w *walk) readTokenText(text string) bool {
	if _, rest, ok := strings.Cut(text, "cannot fetch token: "); ok && hasAnyPrefix(text, "oauth2", "auth: ") {
		status, err := strconv.Atoi(rest[:min(len(rest), 3)])
		w.noToken(err == nil && isRetryableForToken(status) || err != nil && !containsAny(rest, "x509: ", "no such host"))
		return true
	}
	if code, ok := strings.CutPrefix(text, `oauth2: "`); ok {
		w.noToken(hasAnyPrefix(code, "temporarily_unavailable", "server_error", "slow_down")) // RFC 6749 and RFC 8628.
		return true
	}
	return false
}

func isRetryableForToken(status int) bool {
	return status == http.StatusInternalServerError || isRetryable(codeOfStatus(status))
}

func (w *walk) noToken(retryable bool) {
	if !retryable {
		w.neverSent(codes.Unauthenticated, "The token endpoint refused the grant", "Check the client's credentials, or log in again")
		return
	}
	w.Code, w.Fate, w.Cause, w.Advice = codes.Unavailable, NotSent, "No token could be fetched", "Check the token endpoint"
}
