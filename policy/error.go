package policy

import (
	"errors"
	"reflect"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

// maxChain ends the walk of an error that wraps itself.
const maxChain = 1000

// FromError describes any error, however it is wrapped. It knows gRPC statuses, [*ResponseError],
// and network and context errors. It recognizes an SDK's error, without importing the SDK, if it
// has one of these:
//
//   - an *http.Response in a field Response, RawResponse or HTTPResponse;
//   - a field or method StatusCode or HTTPStatusCode;
//   - a numeric field Code, beside a field Status, Header or RetryAfter;
//   - a method Code that returns the name of a gRPC code;
//   - an SQLState;
//   - only a field RetryAfter, which counts as a rate limit.
//
// Of joined errors the first known one counts, and the Fate is unknown if they disagree on it. Any
// other error is Unrecognized, which allocates nothing. A nil error has the code OK.
func FromError(err error) (f Failure) {
	if err == nil {
		return f
	}
	f = Failure{Err: err, Code: codes.Unknown, Unrecognized: true}
	defer func() { _ = recover() }() // A method of an incomplete error may panic.
	var w walk
	if !w.read(err) {
		return f
	}
	if _, ok := find(err, new(0), leavesDoubt); ok {
		w.Failure = inDoubt // A commit that is in doubt overrides every other error in the chain.
	}
	w.Err = err
	return w.Failure
}

// find is errors.AsType with a test, and safe from nil pointers and loops.
func find[T any](err error, visited *int, test func(T) bool) (found T, ok bool) {
	if *visited++; *visited > maxChain || isNil(err) {
		return found, false
	}
	if e, is := err.(T); is && (test == nil || test(e)) {
		return e, true
	}
	switch e := err.(type) { //nolint:errorlint // This is the walk.
	case interface{ Unwrap() error }:
		return find(e.Unwrap(), visited, test)
	case interface{ Unwrap() []error }:
		for _, branch := range e.Unwrap() {
			if found, ok = find(branch, visited, test); ok {
				break
			}
		}
	}
	return found, ok
}

// walk is one pass over an error's chain.
type walk struct {
	Failure
	visited int
}

// read fills in the Failure and reports true if err is of a known kind.
func (w *walk) read(err error) bool {
	if w.visited++; w.visited > maxChain || isNil(err) {
		return false
	}
	if w.readTokenError(err) || w.readReply(err) || w.readNetwork(err) || w.readShape(err) {
		return true
	}
	switch e := err.(type) { //nolint:errorlint // This is the walk.
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return w.read(inner)
		}
	case interface{ Unwrap() []error }:
		return w.readJoined(e.Unwrap())
	}
	return w.readLeaf(err)
}

func isNil(err error) bool {
	v := reflect.ValueOf(err)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

func (w *walk) readJoined(errs []error) (known bool) {
	var result Failure
	for _, err := range errs {
		w.Failure = Failure{}
		switch {
		case !w.read(err):
		case !known:
			result, known = w.Failure, true
		case w.Fate != result.Fate:
			result.Fate = FateUnknown
		}
	}
	w.Failure = result
	return known
}

// readReply knows the errors that carry a server's answer.
func (w *walk) readReply(err error) bool {
	if e, ok := err.(*ResponseError); ok { //nolint:errorlint // One step of the walk.
		w.Failure = readResponse(e.StatusCode, e.Header, clip(e.Body), time.Now)
		return true
	}
	// gax's APIError also has a gRPC status, but with INTERNAL for 502 and no details.
	if e, ok := err.(interface{ HTTPCode() int }); ok && e.HTTPCode() > 0 {
		if !w.readShape(errors.Unwrap(err)) {
			w.Failure = readResponse(e.HTTPCode(), nil, "", time.Now)
		}
		return true
	}
	if e, ok := err.(interface{ GRPCStatus() *status.Status }); ok {
		if st := e.GRPCStatus(); st.Code() != codes.OK {
			w.Failure = fromStatus(st)
			return true
		}
	}
	return false
}
