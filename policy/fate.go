package policy

import (
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"
)

// PassedOnHeader is the response header, or in lower case the gRPC trailer, by
// which a service says that one of its own calls failed while it handled the
// request. Whatever it answers may be that call's failure, so it proves nothing.
const PassedOnHeader = "Retry-Passed-On" //nolint:gosec // It is no password.

// readFate looks in a response for proof that the request did not run. A handler
// that passes on another service's error passes on its status and body, so those
// alone never prove more than a rate limit.
func (f *Failure) readFate(header http.Header, body string) {
	status := f.HTTPStatus
	advice := strings.ToLower(strings.TrimSpace(first(header["X-Should-Retry"])))
	f.Answered = status != http.StatusBadGateway && status != http.StatusGatewayTimeout
	f.Transient = advice == "true"
	switch {
	case len(header[PassedOnHeader]) > 0:
		f.Answered, f.Cause = false, causePassedOn
	case status == http.StatusMisdirectedRequest, status == http.StatusTooEarly:
		f.Fate = NotSent
	case status == http.StatusTooManyRequests, status == statusOverloaded,
		f.Code == codes.ResourceExhausted && status < http.StatusInternalServerError,
		status == http.StatusServiceUnavailable && statesWait(header),
		advice == "true",
		isPassing(f.Code) && neverConnected(header, body):
		f.Fate = Refused
	case status == http.StatusBadGateway:
		f.Cause, f.Advice = "A gateway got no valid answer from the server", "Check the server behind the gateway"
	}
	// The second is the stored answer to an earlier request with the same Idempotency-Key.
	if advice == "false" || strings.EqualFold(first(header["Idempotent-Replayed"]), "true") {
		f.Final = true
	}
}

const causePassedOn = "A call that the server made failed"

// neverConnected reports whether a proxy says that it could not reach the server.
func neverConnected(header http.Header, body string) bool {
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
	return isEnvoyConnectFailure(first(header["Server"]), len(header["X-Envoy-Upstream-Service-Time"]) > 0, body)
}

// isEnvoyConnectFailure knows Envoy's own reply for a connection that it never
// made. Envoy times every answer that came from a server, so one without that
// header can't be a handler's copy. After a retry of its own it says "retried and
// the latest reset reason", which does not match.
func isEnvoyConnectFailure(server string, timed bool, text string) bool {
	reason, ok := strings.CutPrefix(text, "upstream connect error or disconnect/reset before headers. reset reason: ")
	return ok && !timed && strings.HasSuffix(server, "envoy") &&
		hasAnyPrefix(reason, "connection failure", "remote connection failure", "local connection failure", "connection timeout")
}
