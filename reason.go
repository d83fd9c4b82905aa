package retry

// Reason is why a call stopped without success.
//
// If the call is nested in [Do], these reasons stop Do as well: NotRetryable, Unsafe, OwnConflict,
// CallerRetries, BudgetSpent, Held, TooManyWaiters, RefreshFailed, BadOption, and Limited if the
// Error has no Wait.
type Reason string

// The reasons, which are also fit to be a metric's label.
const (
	// NotRetryable means that a retry can't help: the action for the code is Stop, or the failure is final.
	NotRetryable Reason = "not_retryable"
	// Unsafe means that a retry could help, but might run the call twice. If that does no harm,
	// mark the call [Idempotent]. It is also the reason when [AtMostOnce] forbids a retry.
	Unsafe Reason = "unsafe"
	// OwnConflict means that a retry met a conflict, such as 412 or ALREADY_EXISTS, which the
	// call's own earlier attempt may have caused by succeeding. The error has that earlier
	// attempt's failure. Read the resource to find out what happened.
	OwnConflict Reason = "own_conflict"
	// CallerRetries means that the call was made to serve a request that is itself
	// a retry. It gets one attempt, so that retries don't multiply between services.
	CallerRetries Reason = "caller_retries"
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
	// Held means that a hold kept the attempt from being sent, because the target keeps failing.
	Held Reason = "held"
	// Limited means that a limit has no room before the call runs out of time. The Error's Wait
	// says when it will, if that is known.
	Limited Reason = "limited"
	// TooManyWaiters means that MaxWaiters calls are waiting already.
	TooManyWaiters Reason = "too_many_waiters"
	// RefreshFailed means that the credential was rejected and Config.Refresh failed.
	RefreshFailed Reason = "refresh_failed"
	// BadOption means that an [Option] had a bad value.
	BadOption Reason = "bad_option"
)

// explanation returns the reason in words. Reasons that come with an error of their own need none.
func (r Reason) explanation() string {
	switch r {
	case NotRetryable:
		return "a retry can't help"
	case Unsafe:
		return "not repeated, as it may have run: its fate is unknown"
	case OwnConflict:
		return "its fate is unknown, and a retry met a conflict that it may have caused"
	case CallerRetries:
		return "not repeated, as the request being served is itself a retry"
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
