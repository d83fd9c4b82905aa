package policy

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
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
	return status == http.StatusBadRequest || status == http.StatusForbidden || status == http.StatusInternalServerError ||
		isRetryable(codeOfStatus(status))
}

// MayHideFailure reports whether a 200 with this path and header may really be a GraphQL server's
// rate limit. If so, pass its body to [FromHTTP] to find out. The body of such a failure is short.
func MayHideFailure(path string, header http.Header) bool {
	if !strings.HasSuffix(path, "/graphql") || !strings.Contains(first(header["Content-Type"]), "json") {
		return false
	}
	return statesWait(header) || slices.ContainsFunc(graphQLLimits, func(key string) bool { return len(header[key]) > 0 }) ||
		slices.ContainsFunc(counters, func(c counter) bool { return first(header[c.remaining]) == "0" })
}

// FromHTTP describes a response. The body may be nil, cut short or not JSON, and only its first
// 64 KiB are read. Err is a [*ResponseError] that shares header and body.
//
// The code follows from the status. But a 403 is RESOURCE_EXHAUSTED if it states a wait, has a
// remaining count of 0, or names a rate limit or quota. So is a 400 with a rate limit's error code,
// and a GraphQL 200 that reports a rate limit and has no data.
//
// Wait is the first of these that has a positive value:
//
//  1. A header in milliseconds, such as Retry-After-Ms.
//  2. Retry-After. A date is measured against the response's Date, or against now if it has none.
//  3. The reset in rate-limit headers that say that nothing is left, or else their whole window.
//  4. For a rate limit, words such as "try again in 12s" in the message.
//  5. For a rate limit, the reset of a model's emptiest bucket.
//
// A RetryInfo detail or a retry_after field in the body replaces the last two, and the others if it
// is longer.
func FromHTTP(status int, header http.Header, body []byte, now time.Time) Failure {
	f := readResponse(status, header, clip(body), func() time.Time { return now })
	f.Err = &ResponseError{StatusCode: status, Header: header, Body: body}
	return f
}

func readResponse(status int, header http.Header, body string, now func() time.Time) Failure {
	f := Failure{Code: codeOfStatus(status), HTTPStatus: status}
	if status < http.StatusBadRequest && status != http.StatusOK {
		return f
	}
	var tree node
	r := report{status: status}
	if !r.readOutage(f.Code, header, body) {
		tree = parseJSON(body)
		r = report{status: status, topCode: tree.get("code").text, stated: nestedWait(tree)}
		r.addJSON(tree)
		r.addResponse(header, body)
	}
	var left tightest
	left.read(header, now)
	spent := left.found && left.Remaining == 0
	f.Wait = statedWait(header, now)

	if status == http.StatusOK {
		data := tree.get("data")
		if tree.get("errors").children == nil || data.children != nil || r.shortage != throttled && !statesRateLimit(r.message) {
			return Failure{HTTPStatus: status}
		}
		f.Code = codes.ResourceExhausted
	} else {
		f.settleCode(&r, spent)
	}
	if spent {
		f.Wait = cmp.Or(f.Wait, left.Reset)
	}
	f.readFate(header, &r.effects)
	switch data := tree.get("data"); {
	case status == http.StatusOK && data.key != "":
		f.Fate = FateUnknown // Even "data": null means that the operation began.
	case status == http.StatusUnauthorized && data.children != nil && tree.get("errors").children != nil:
		f.Answered = false // Part of the operation ran.
	}
	if f.Code == codes.ResourceExhausted {
		f.readRateLimit(&r, header, now)
		if spent {
			f.Quota = left.Quota
		}
	}
	f.Transient = r.transient || !isRetryable(f.Code) && statesWait(header) && !r.stockWait || status == http.StatusInternalServerError && !r.rpcFault
	f.Final, f.RolledBack = r.final, r.rolledBack && f.Code == codes.Aborted
	r.apply(&f)
	return f
}

// settleCode refines the status's code by what the headers and the body say.
func (f *Failure) settleCode(r *report, spent bool) {
	switch status := f.HTTPStatus; {
	case status == http.StatusForbidden:
		if spent || f.Wait > 0 && !r.stockWait || r.shortage > noShortage || r.code == codes.ResourceExhausted || statesRateLimit(r.message) {
			f.Code = codes.ResourceExhausted
		}
		// Google's older APIs say quotaExceeded only of quotas that take too long to refill.
		if r.shortage == unspecified && !spent && f.Wait == 0 && r.stated == 0 {
			r.shortage = allotmentSpent
		}
	case r.code == codes.OK:
	case status == http.StatusBadRequest && (r.shortage == throttled && r.code == codes.ResourceExhausted || r.transient && r.code == codes.DeadlineExceeded),
		Lookup(r.code).HTTPStatus == status, isRetryable(f.Code) && isRetryable(r.code):
		f.Code = r.code
	}
}

// readRateLimit looks for a rate limit's wait in the body, the message and the bucket
// headers. A bucket's reset comes last, since one request needs less than a full bucket.
func (f *Failure) readRateLimit(r *report, header http.Header, now func() time.Time) {
	f.Global = r.global && f.Answered // A limit that the server passed on is for its own credential, not ours.
	if f.Wait = max(f.Wait, r.stated); f.Wait == 0 && r.message != "" {
		f.Wait = waitInMessage(r.message)
	}
	bucket := spentBucket(ReadBuckets(header, now))
	f.Quota = bucket.Quota
	if f.Wait == 0 && !statesWait(header) {
		f.Wait = bucket.Reset
	}
	f.Wait = cmp.Or(f.Wait, r.wait)
}

// isRetryable reports whether the default table retries code.
func isRetryable(code codes.Code) bool { return Lookup(code).Action != Stop }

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
	case http.StatusMisdirectedRequest, http.StatusTooEarly, http.StatusBadGateway, http.StatusServiceUnavailable:
		return codes.Unavailable
	}
	if code := codeOfVendorStatus(status); code != codes.OK {
		return code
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
