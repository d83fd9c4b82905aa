package retry

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"

	"google.golang.org/grpc/status"

	"github.com/retry/retry/policy"
)

// Reason is why a call stopped without success.
type Reason string

// The reasons, which are also fit to be a metric's label.
const (
	// NotRetryable means that the table says Stop or the failure is final.
	NotRetryable Reason = "not_retryable"
	// Unsafe means that a retry could help but might run the call twice.
	Unsafe Reason = "unsafe"
	// NotReplayable means that the request can't be sent again, or that part of
	// the answer has been delivered.
	NotReplayable Reason = "not_replayable"
	// AttemptsSpent means that MaxAttempts was reached.
	AttemptsSpent Reason = "attempts_spent"
	// OutOfTime means that the next wait would pass the deadline or MaxElapsed.
	OutOfTime Reason = "out_of_time"
	// WaitTooLong means that the server stated a wait above MaxStatedWait.
	WaitTooLong Reason = "wait_too_long"
	// ContextEnded means that the caller's context was cancelled or timed out.
	ContextEnded Reason = "context_ended"
	// BudgetSpent means that the client's retry budget is used up.
	BudgetSpent Reason = "budget_spent"
	// Held means that the target keeps refusing, so the client did not send.
	Held Reason = "held"
	// Limited means that a declared limit has no room in time.
	Limited Reason = "limited"
	// TooManyWaiters means that MaxWaiters calls are waiting already.
	TooManyWaiters Reason = "too_many_waiters"
	// BadOption means that an [Option] had a bad value.
	BadOption Reason = "bad_option"
)

// explanation says it in words. A reason whose cause is an error has none.
func (r Reason) explanation() string {
	switch r {
	case NotRetryable:
		return "a retry can't help"
	case Unsafe:
		return "not repeated, as its fate is unknown or it is marked at-most-once"
	case NotReplayable:
		return "the call can't be replayed"
	case AttemptsSpent:
		return "no attempts left"
	case OutOfTime:
		return "no time left for the next wait"
	case WaitTooLong:
		return "the server's stated wait is longer than MaxStatedWait"
	case BudgetSpent:
		return "the client's local retry budget is spent"
	default:
		return string(r)
	}
}

// Error is how a call ends without success. errors.Is and errors.As reach the
// last failure's error, the context's error and cause, and a [*quota.Refusal].
type Error struct {
	// Failure is the last attempt's, with Cause and Advice filled in. A call
	// that was refused on the client before any attempt has a nil Err, and the
	// code that the server last gave to other calls.
	policy.Failure
	// Attempts is how many were made, those of failed inner layers included.
	Attempts int
	// Reason is why there was no further attempt.
	Reason Reason

	// stoppers are the errors, other than the failure, that ended the call.
	stoppers []error
	// final is why outer layers must not retry, if they must not.
	final Reason
	grpc  bool
}

// Error describes the failure, why the call stopped, and the advice. It leaves
// out the query and password of any URL in the failure's text.
func (e *Error) Error() string {
	if inner, ok := errors.AsType[*Error](e.Err); ok && inner.Reason == e.Reason && inner.Attempts == e.Attempts {
		return redact(e.Err.Error()) // This layer has nothing to add.
	}
	var parts []string
	if e.Err != nil {
		parts = append(parts, e.Err.Error())
	}
	if e.Quota.Name != "" {
		parts = append(parts, "quota "+strconv.Quote(e.Quota.Name))
	}
	if e.Wait > 0 {
		parts = append(parts, "try again in "+e.Wait.String())
	}
	why := e.Reason.explanation()
	if len(e.stoppers) > 0 {
		why = strings.ReplaceAll(errors.Join(e.stoppers...).Error(), "\n", ": ")
	}
	plural := "s"
	if e.Attempts == 1 {
		plural = ""
	}
	parts = append(parts, fmt.Sprintf("stopped after %d attempt%s: %s", e.Attempts, plural, why))
	text := "retry: " + strings.Join(parts, "; ")
	if e.Advice != "" {
		text += ". " + e.Advice
	}
	return redact(text)
}

// Unwrap returns the last failure's error and whatever else stopped the call.
func (e *Error) Unwrap() []error {
	if e.Err == nil {
		return e.stoppers
	}
	return append([]error{e.Err}, e.stoppers...)
}

// Is lets outer layers of this library see that they must not retry.
func (e *Error) Is(target error) bool { return target == errFinal && e.final != "" }

// Timeout reports whether the call or its last attempt timed out on the client,
// which url.Error and net.Error ask.
func (e *Error) Timeout() bool {
	if e.Reason == ContextEnded && len(e.stoppers) > 0 {
		return errors.Is(e.stoppers[0], context.DeadlineExceeded)
	}
	timeout, ok := errors.AsType[timeoutError](e.Err)
	return ok && timeout.Timeout()
}

type timeoutError interface {
	error
	Timeout() bool
}

type statusError interface {
	error
	GRPCStatus() *status.Status
}

// GRPCStatus returns the server's status unchanged, or Canceled or
// DeadlineExceeded if the caller's context ended. It returns nil, which gRPC
// reads as Unknown, for a failure that did not come from gRPC: a handler that
// returns such an error must not seem to have turned its own caller away.
func (e *Error) GRPCStatus() *status.Status {
	if e.Reason == ContextEnded && len(e.stoppers) > 0 {
		return status.FromContextError(e.stoppers[0])
	}
	if s, ok := errors.AsType[statusError](e.Err); ok {
		return s.GRPCStatus()
	}
	if e.grpc {
		return status.New(e.Code, e.Error())
	}
	return nil
}

// describe fills in the cause and the advice that the failure leaves to the table.
func describe(f policy.Failure) policy.Failure {
	row := policy.Lookup(f.Code)
	f.Cause, f.Advice = cmp.Or(f.Cause, row.Cause), cmp.Or(f.Advice, row.Advice)
	return f
}

const markAdvice = "If running it twice does no harm, mark it with retry.With(ctx, retry.Idempotent()) or a Rule"

// secrets matches a URL's user information, and a query after any path.
var secrets = regexp.MustCompile(`(://)[^/\s"@]*@|([^\s"]\?)[^\s"]+`)

func redact(text string) string { return secrets.ReplaceAllString(text, "$1$2…") }

// redactedError hides secrets from whoever prints it.
type redactedError struct{ err error }

func (e redactedError) Error() string { return redact(e.err.Error()) }
func (e redactedError) Unwrap() error { return e.err }
