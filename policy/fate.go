package policy

import (
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
)

// PassedOnHeader is the response header, or in lower case the gRPC trailer, by which a service says
// that a call of its own failed while it handled the request. Its answer may then be that call's
// failure, so not even a 429 proves that the request did not run.
const PassedOnHeader = "Retry-Passed-On" //nolint:gosec // It is no password.

// readFate looks in a response for proof that the request did not run. A handler may
// copy the status and body of another service's error, so those alone count as proof
// only for a rate limit.
func (f *Failure) readFate(header http.Header, said *effects) {
	status := f.HTTPStatus
	f.Answered = status != http.StatusBadGateway && status != http.StatusGatewayTimeout && !said.gateway
	switch {
	case len(header[PassedOnHeader]) > 0:
		f.Answered, f.Cause = false, causePassedOn
	case status == http.StatusMisdirectedRequest, status == http.StatusTooEarly:
		f.Fate = NotSent
	case said.refused, status == http.StatusTooManyRequests,
		f.Code == codes.ResourceExhausted && status < http.StatusInternalServerError,
		status == http.StatusServiceUnavailable && statesWait(header) && !said.stockWait,
		isRetryable(f.Code) && neverConnected(header):
		f.Fate = Refused
	case !f.Answered && f.Code == codes.Unavailable:
		f.Cause, f.Advice = "A gateway got no valid answer from the server", "Check the server behind the gateway"
	}
}

// provesRefusal reports whether a gRPC reply of UNAVAILABLE is a proxy's own, for a
// call that it never passed to the server.
func provesRefusal(trailer map[string][]string, message string) bool {
	named := signHeadersIn(trailer, make([]headerLine, 0, 4))
	for i := range signs {
		if s := &signs[i]; s.means.refused && s.opens != nil && s.fitsHeader(named) && s.fitsBody(message) {
			return true
		}
	}
	return false
}

const causePassedOn = "A call that the server made failed"

// neverConnected reports whether a proxy says that it could not reach the server.
func neverConnected(header http.Header) bool {
	// RFC 9209. The first member is the proxy nearest to the server.
	for member := range splitUnquoted(first(header["Proxy-Status"]), ',') {
		for parameter := range splitUnquoted(member, ';') {
			switch strings.ReplaceAll(parameter, `"`, "") {
			case "error=dns_timeout", "error=dns_error", "error=destination_not_found", "error=destination_unavailable",
				"error=destination_ip_unroutable", "error=connection_refused", "error=connection_timeout", "error=connection_limit_reached":
				return true
			}
		}
		break
	}
	return false
}
