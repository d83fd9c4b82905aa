package retry

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/policy"
)

const (
	markAdvice     = "If running it twice does no harm, allow that with: ctx = retry.With(ctx, retry.Idempotent())"
	conflictAdvice = "Read the resource to see whether the call took effect"
	deferredAdvice = "Return the error, and the caller will retry"
)

// reject ends a call that has a bad option.
func (c *Call) reject() *Error {
	c.history.last = policy.Failure{Code: codes.InvalidArgument}
	return c.finish(&Error{Reason: BadOption, stoppers: []error{c.badOption}})
}

// stop ends the call with its last failure.
func (c *Call) stop(reason Reason, stoppers ...error) *Error {
	e := &Error{Reason: reason, stoppers: stoppers}
	if reason == ContextEnded {
		e.stoppers = contextErrors(c.ctx)
	}
	return c.finish(e)
}

// leave ends a call whose caller gave up before an attempt. refusal, unless it is
// nil, says what the call was waiting for.
func (c *Call) leave(ctx context.Context, refusal error) *Error {
	e := &Error{Reason: ContextEnded, stoppers: contextErrors(ctx), waited: c.attempts > 0 || c.history.polling || refusal != nil}
	if refusal != nil {
		e.stoppers = append(e.stoppers, refusal)
	}
	if c.history.last.Code == codes.OK {
		c.history.last = policy.Failure{Code: policy.FromError(ctx.Err()).Code}
	}
	return c.finish(e)
}

func contextErrors(ctx context.Context) []error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if cause == nil || errors.Is(err, cause) {
		return []error{err}
	}
	return []error{err, cause}
}

// finish fills in e, and reports it to outer layers and as an event.
func (c *Call) finish(e *Error) *Error {
	h := &c.history
	if c.protocol == HTTP && c.mark != markIdempotent && c.effect() == policy.ReadAfterWrite {
		h.unknown, h.mayHaveRun, h.unsafe = true, true, true
	}
	e.Failure, e.Attempts, e.grpc = delivery.Explain(h.last), c.attempts, c.protocol == GRPC
	e.Fate, e.refreshed, e.polling = h.fate(), c.credentials.refreshed || h.rejectedAgain, h.polling
	e.ranEarlier = h.inDoubt != nil && h.last.Fate != policy.FateUnknown

	switch e.Reason {
	case Unsafe:
		e.final, e.atMostOnce = Unsafe, c.mark == markAtMostOnce || h.nestedMark
		if !e.atMostOnce {
			e.Advice = markAdvice
		} else if e.Fate == policy.FateUnknown {
			e.Advice = conflictAdvice
		}
	case OwnConflict:
		e.Advice, e.final = conflictAdvice, OwnConflict
	case CallerRetries:
		e.Advice = deferredAdvice
	case NotRetryable, RefreshFailed, BudgetSpent, Held, TooManyWaiters, BadOption:
		e.final = e.Reason
	case Limited:
		// An outer layer may have time for a wait that this attempt had not.
		if e.Wait == 0 {
			e.final = Limited
		}
	}
	if e.final == "" && h.unsafe {
		e.final = Unsafe
	}
	c.tellOfFailure(e)
	if c.config.observed {
		event := Event{Kind: EventGiveUp, Failure: e.Failure, Reason: e.Reason}
		if e.Reason == RefreshFailed && len(e.stoppers) > 0 {
			event.Failure.Err = e.stoppers[0]
		}
		c.emit(event)
	}
	return e
}
