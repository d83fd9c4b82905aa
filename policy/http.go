package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
)

const statusOverloaded = 529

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
	return status == http.StatusBadRequest || status == http.StatusForbidden || isPassing(codeOfStatus(status))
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
	if kind := first(header["X-Amzn-Errortype"]); kind != "" {
		kind, _, _ = strings.Cut(kind, ":")
		r.addSymbol(kind)
	}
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
	case status == http.StatusBadRequest && r.shortage == throttled && r.code == codes.ResourceExhausted:
		f.Code = r.code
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
	f.readFate(header, body)
	r.apply(&f)
	return f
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
	case http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusBadGateway, http.StatusServiceUnavailable, statusOverloaded:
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
