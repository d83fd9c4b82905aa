package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
)

const (
	statusOverloaded = 529

	causeGateway  = "A gateway got no valid answer from the server"
	adviceGateway = "Check the server behind the gateway"
)

// ResponseError is an HTTP response that reports a failure.
type ResponseError struct {
	StatusCode int
	Header     http.Header
	// Body is as much of the body as was read.
	Body []byte
}

// Error gives the status alone, so it is safe to log.
func (e *ResponseError) Error() string {
	return strings.TrimSpace(fmt.Sprintf("HTTP %d %s", e.StatusCode, http.StatusText(e.StatusCode)))
}

// NeedsBody reports whether a body can change what the default table decides
// for status: whether to retry, whether that is safe, or how long to wait.
func NeedsBody(status int) bool {
	return status == http.StatusForbidden || isPassing(codeOfStatus(status))
}

// FromHTTP describes a response. The body may be nil, cut short or not JSON;
// only its first 64 KiB are read. A date in a header is measured against the
// response's Date, or against now if it has none. Err is a [*ResponseError]
// that shares header and body.
func FromHTTP(status int, header http.Header, body []byte, now time.Time) Failure {
	f := readResponse(status, header, clip(body), func() time.Time { return now })
	f.Err = &ResponseError{StatusCode: status, Header: header, Body: body}
	return f
}

func readResponse(status int, header http.Header, body string, now func() time.Time) Failure {
	f := Failure{Code: codeOfStatus(status), HTTPStatus: status}
	if status < http.StatusBadRequest {
		return f
	}
	var r report
	r.addJSON(parseJSON(body))
	var left tightest
	left.read(header, now)
	spent := left.found && left.Remaining == 0
	f.Wait = statedWait(header, now)

	switch {
	case status == http.StatusForbidden:
		if spent || f.Wait > 0 || r.shortage > noShortage || r.code == codes.ResourceExhausted || statesRateLimit(r.message) {
			f.Code = codes.ResourceExhausted
		}
		// Google's older APIs keep quotaExceeded for what backoff can't outlast.
		if r.shortage == unspecified && !spent && f.Wait == 0 && r.wait == 0 {
			r.shortage = allotmentSpent
		}
	case r.code == codes.OK:
	case Lookup(r.code).HTTPStatus == status, isPassing(f.Code) && isPassing(r.code):
		f.Code = r.code
	}
	if spent {
		f.Wait = cmp.Or(f.Wait, left.Reset)
		if f.Code == codes.ResourceExhausted {
			f.Quota = left.Quota
		}
	}
	f.settleFate(body)
	r.apply(&f)
	return f
}

// settleFate marks f as Refused unless its status, code or text leaves doubt.
func (f *Failure) settleFate(text string) {
	switch {
	case !isPassing(f.Code):
	case f.HTTPStatus == http.StatusBadGateway:
		f.Cause, f.Advice = causeGateway, adviceGateway
	case f.HTTPStatus == http.StatusGatewayTimeout:
	case f.Code == codes.DeadlineExceeded && f.HTTPStatus != http.StatusRequestTimeout:
	case showsBrokenConnection(text, f.Code):
		f.Cause = "A connection failed on the way to the server, or beyond it"
	default:
		f.Fate = Refused
	}
}

// showsBrokenConnection reports whether text passes on a transport's failure.
// Text can only cast doubt: even "connection refused" may come from a call
// that a handler made after its own write.
func showsBrokenConnection(text string, code codes.Code) bool {
	text = strings.ToLower(text)
	return containsAny(text,
		// Envoy
		"upstream connect error", "reset before headers", "reset reason", "upstream request timeout", "upstream reset",
		// gRPC, in Go and other languages
		"error reading from server", "closing transport", "transport is closing", "connection error", "rst_stream",
		"goaway", "keepalive ping", "keepalive watchdog", "socket closed", "io exception", "network closed",
		// etcd says this of a write that it has already proposed.
		"etcdserver: server stopped",
		// Operating systems and HTTP clients
		"connection reset", "connection refused", "connection closed", "connection terminat", "connection lost",
		"connection timed out", "broken pipe", "unexpected eof", ": eof", "i/o timeout", "econnreset", "socket hang up",
		"forcibly closed", "closed network connection", "prematurely closed",
		// Varnish, Fastly and Heroku answer 503 when the backend stalls or drops.
		"backend fetch failed", "backend read error", "first byte timeout", "herokucdn.com/error-pages/application-error",
	) || code == codes.Unavailable && (text == "eof" ||
		containsAny(text, "bad gateway", "gateway timeout", "gateway time-out", "deadline exceeded", "timed out", "<h1>timeout</h1>"))
}

// isPassing reports whether the default table retries code.
func isPassing(code codes.Code) bool { return Lookup(code).Action != Stop }

func codeOfStatus(status int) codes.Code {
	switch status {
	case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusRequestURITooLong,
		http.StatusUnsupportedMediaType, http.StatusUnprocessableEntity, http.StatusRequestHeaderFieldsTooLarge:
		return codes.InvalidArgument
	case http.StatusUnauthorized, http.StatusProxyAuthRequired:
		return codes.Unauthenticated
	case http.StatusForbidden:
		return codes.PermissionDenied
	case http.StatusNotFound, http.StatusGone:
		return codes.NotFound
	case http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return codes.Unimplemented
	case http.StatusRequestTimeout, http.StatusGatewayTimeout:
		return codes.DeadlineExceeded
	case http.StatusConflict:
		return codes.Aborted
	case http.StatusRequestedRangeNotSatisfiable:
		return codes.OutOfRange
	case http.StatusTooManyRequests:
		return codes.ResourceExhausted
	case statusClientClosedRequest:
		return codes.Canceled
	case http.StatusBadGateway, http.StatusServiceUnavailable, statusOverloaded:
		return codes.Unavailable
	}
	switch status / 100 {
	case 2:
		return codes.OK
	case 4:
		return codes.FailedPrecondition
	case 5:
		return codes.Internal
	}
	return codes.Unknown
}
