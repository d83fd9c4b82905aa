package retry

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/status"

	"github.com/retry/retry/internal/redact"
	"github.com/retry/retry/policy"
)

// Error is the error of a call that did not succeed. errors.Is and errors.As reach the last
// attempt's error through it. They also reach the context's error and cause if that ended the call,
// and a [*quota.Refusal] if a hold or a limit did.
type Error struct {
	// Failure is the last attempt's, with Cause and Advice filled in. If the call was refused
	// before any attempt, Err is nil, and Code is what the server last gave to calls like it.
	//
	// Fate covers the whole call: it is FateUnknown if any attempt may have run.
	policy.Failure
	// Attempts is how many attempts were made, including the retries of nested calls that failed.
	Attempts int
	// Reason is why there was no further attempt.
	Reason Reason

	// stoppers are the errors, other than the failure, that ended the call.
	stoppers []error
	// final is why outer layers must not retry, if they must not.
	final Reason
	grpc  bool
	// waited says that the context ended during one of our waits. ranEarlier says that a write may
	// have run, although its last attempt did not.
	waited, ranEarlier bool
	// unrepeatable says that making the call again could run a write twice.
	unrepeatable bool
	// atMostOnce says that the user's mark is why the Reason is Unsafe.
	atMostOnce bool
	// refreshed says that the call's credential was refreshed. polling says that the call ended
	// between polls.
	refreshed, polling bool
}

// untouched reports whether the call went as it would have without the library.
func (e *Error) untouched() bool {
	if _, ours := e.Err.(*policy.ResponseError); ours { //nolint:errorlint // Without the library, a response is no error.
		return false
	}
	return e.Attempts <= 1 && !e.waited && !e.polling && (e.Reason == NotRetryable || e.Reason == AttemptsSpent || e.Reason == ContextEnded)
}

// Error returns the failure's own text if the library did not retry, wait or withhold a retry.
// Otherwise it adds why the call stopped and what to do, and masks the secrets in any URL.
func (e *Error) Error() string {
	switch {
	case !e.untouched():
	case e.Err != nil:
		return e.Err.Error()
	case e.Reason == ContextEnded && len(e.stoppers) > 0 && e.grpc:
		return e.GRPCStatus().Err().Error()
	case len(e.stoppers) > 0:
		return e.stoppers[len(e.stoppers)-1].Error()
	}
	if inner, ok := errors.AsType[*Error](e.Err); ok && inner.Reason == e.Reason && inner.Attempts == e.Attempts {
		return redact.Text(e.Err.Error()) // This layer has nothing to add.
	}
	var parts []string
	if e.Err != nil {
		parts = append(parts, e.Err.Error())
	}
	if e.Quota.Name != "" {
		parts = append(parts, "quota "+strconv.Quote(e.Quota.Name))
	}
	if e.Wait > 0 {
		parts = append(parts, "try again in "+roundUp(e.Wait).String())
	}
	if e.ranEarlier {
		parts = append(parts, "an earlier attempt may have run")
	}
	why := e.Reason.explanation()
	if e.atMostOnce {
		why = "not repeated, as it is marked at-most-once"
		if e.Fate == policy.FateUnknown {
			why += " and its fate is unknown"
		}
	}
	if len(e.stoppers) > 0 {
		why = strings.ReplaceAll(errors.Join(e.stoppers...).Error(), "\n", ": ")
	}
	switch {
	case e.polling:
		parts = append(parts, "stopped polling: "+why)
	case e.Attempts == 1:
		parts = append(parts, "stopped after 1 attempt: "+why)
	default:
		parts = append(parts, fmt.Sprintf("stopped after %d attempts: %s", e.Attempts, why))
	}
	text := "retry: " + strings.Join(parts, "; ")
	if e.Advice != "" {
		text += ". " + e.Advice
	}
	return redact.Text(text)
}

// roundUp makes a wait easy to read, but never too short.
func roundUp(wait time.Duration) time.Duration {
	unit := time.Millisecond
	switch {
	case wait >= time.Minute:
		unit = time.Second
	case wait >= time.Second:
		unit = 100 * time.Millisecond
	}
	return saturatingAdd(wait, unit-1).Truncate(unit)
}

// Unwrap returns the last failure's error and whatever else stopped the call.
func (e *Error) Unwrap() []error {
	if e.Err == nil {
		return e.stoppers
	}
	return append([]error{e.Err}, e.stoppers...)
}

// Is tells an outer [Do] whether it may retry. Your own code has no use for it.
func (e *Error) Is(target error) bool { return target == errFinal && e.final != "" }

// Timeout reports whether the call or its last attempt timed out on the client. url.Error and
// net.Error use it.
func (e *Error) Timeout() bool {
	if e.Reason == ContextEnded && len(e.stoppers) > 0 {
		return errors.Is(e.stoppers[0], context.DeadlineExceeded)
	}
	timeout, ok := errors.AsType[timeoutError](e.Err)
	return ok && timeout.Timeout()
}

// Temporary reports whether the call timed out or the failure's error says that it is temporary.
// url.Error uses it.
func (e *Error) Temporary() bool {
	temporary, ok := errors.AsType[temporaryError](e.Err)
	return e.Timeout() || ok && temporary.Temporary()
}

type temporaryError interface {
	error
	Temporary() bool
}

type timeoutError interface {
	error
	Timeout() bool
}

type statusError interface {
	error
	GRPCStatus() *status.Status
}

// GRPCStatus lets the status package read the error. It returns the server's status unchanged, or
// Canceled or DeadlineExceeded if the caller's context ended.
//
// For a failure that did not come from gRPC it returns nil, which gRPC reads as Unknown. Otherwise
// a handler that returns another service's 429 would seem to have refused its own caller.
func (e *Error) GRPCStatus() *status.Status {
	var last *status.Status
	s, fromGRPC := errors.AsType[statusError](e.Err)
	if fromGRPC {
		last = s.GRPCStatus()
	}
	if e.Reason == ContextEnded && len(e.stoppers) > 0 {
		if ended := status.FromContextError(e.stoppers[0]); e.waited || ended.Code() != last.Code() {
			return ended
		}
	}
	if fromGRPC {
		return last
	}
	if e.grpc {
		return status.New(e.Code, e.Error())
	}
	return nil
}
