package retry

import (
	"context"
	"time"

	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/internal/redact"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// EventKind says what an [Event] reports.
type EventKind string

// A call emits EventAttempt for each attempt, EventRetry for each that fails
// and is to be repeated, and at last EventSuccess or EventGiveUp.
const (
	// EventAttempt reports an attempt about to be sent, and its Timeout.
	EventAttempt EventKind = "attempt"
	// EventHedge is EventAttempt for a hedge, which runs beside a slow attempt.
	EventHedge EventKind = "hedge"
	// EventRetry reports a Failure, the Wait before the next attempt, and what that is For.
	EventRetry EventKind = "retry"
	// EventPoll reports the Wait before a function that polls runs again. See [Progress].
	EventPoll EventKind = "poll"
	// EventWait reports that an attempt has begun to wait For a hold or a limit,
	// and the expected Wait if that is known.
	EventWait EventKind = "wait"
	// EventWaited reports that such a wait has ended. Wait is how long it took.
	EventWaited EventKind = "waited"
	// EventSuccess reports an attempt that succeeded.
	EventSuccess EventKind = "success"
	// EventGiveUp reports the last Failure and the Reason for stopping.
	EventGiveUp EventKind = "give_up"
	// EventHoldStart reports that a hold has begun on the calls to Target whose method starts with
	// Method, and the Failure that they keep meeting.
	EventHoldStart EventKind = "hold_start"
	// EventHoldEnd reports that a hold has ended. Wait is how long it lasted.
	EventHoldEnd EventKind = "hold_end"
	// EventStoreDown reports that the LimitStore failed, with its error in
	// Failure.Err, and that limits are now kept locally.
	EventStoreDown EventKind = "store_down"
	// EventStoreUp reports that limits are shared again.
	EventStoreUp EventKind = "store_up"
)

// Event is one thing that happened to a call, a hold or the LimitStore. The comment on each
// [EventKind] names the fields that it sets. An event of a call also sets Protocol, Target, Verb,
// Method and Attempt.
type Event struct {
	Kind     EventKind
	Protocol Protocol
	// Target is the call's [Key], or else its host.
	Target string
	// Verb is the HTTP method, if any.
	Verb string
	// Method is the URL's path, the RPC's full name or the function's [Method].
	// Parts of a path that may be secrets are masked.
	Method string
	// Attempt counts from 1.
	Attempt int
	// Timeout is the attempt's timeout, or 0 if it has none.
	Timeout time.Duration
	// Wait is the length of a wait, and For says what it is for.
	Wait time.Duration
	For  quota.Wait
	// Failure is what went wrong. The text of its Err has the secrets in any URL masked.
	Failure policy.Failure
	// Reason is why the call gave up.
	Reason Reason
}

func (r *compiled) emit(ctx context.Context, e Event) {
	if e.Failure.Code != 0 {
		e.Failure = delivery.Explain(e.Failure)
	}
	if e.Failure.Err != nil {
		e.Failure.Err = redactedError{e.Failure.Err}
	}
	if e.Verb != "" {
		e.Method = redact.Path(e.Method)
	}
	if r.metrics != nil {
		r.metrics(ctx, e)
	}
	if r.onEvent != nil {
		r.onEvent(ctx, e)
	}
	if r.logger == nil {
		return
	}
	if level := r.level(&e); r.logger.Enabled(ctx, level) {
		r.logger.LogAttrs(ctx, level, "retry: "+string(e.Kind), e.attrs(r.logErrors)...)
	}
}

// redactedError hides secrets from whoever prints it.
type redactedError struct{ err error }

func (e redactedError) Error() string { return redact.Text(e.err.Error()) }
func (e redactedError) Unwrap() error { return e.err }
