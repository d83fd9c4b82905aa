package retry

import (
	"cmp"
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// Fail reports that the attempt failed. It never blocks. It returns nil if
// [Call.Next] will make another attempt, and otherwise an [*Error]. Either way
// the attempt's context lives until the next step, Next or End.
func (c *Call) Fail(f policy.Failure) error {
	if c.timedOut() && f.Fate != policy.Refused {
		f = c.timeoutFailure(f)
	}
	got := c.retrier.read(f)
	c.last = got.Failure
	c.risky = !c.mayRepeat(got.Fate)
	c.countInnerAttempts(got.inner)
	action := c.actionFor(&got)
	c.report(&got, action)

	switch {
	case c.ctx.Err() != nil:
		return c.stop(ContextEnded)
	case got.inner != nil && got.inner.final != "":
		return c.stop(got.inner.final)
	case action == policy.Stop:
		return c.stop(NotRetryable)
	case c.risky:
		return c.stop(Unsafe)
	case c.committed:
		return c.stop(NotReplayable)
	case c.attempts >= c.limit:
		return c.stop(AttemptsSpent)
	case got.Wait > c.retrier.maxStatedWait:
		return c.stop(WaitTooLong)
	case !c.ticket.MayRetry():
		return c.stop(BudgetSpent)
	}

	wait := c.nextWait(got.Wait)
	if !c.hasTimeFor(wait) {
		return c.stop(OutOfTime)
	}
	c.failedAt, c.wait = c.Now(), wait
	c.steps++
	c.ticket.BackOff(wait)
	if action == policy.RetryLonger {
		c.timeout = min(saturatingAdd(c.timeout, c.timeout), c.maxTimeout)
	}
	if c.retrier.observed {
		c.emit(Event{Kind: EventRetry, Failure: c.last, Wait: wait})
	}
	return nil
}

// Idempotent reports whether the call is repeated even if an attempt's fate is
// unknown. If so, the adapter need not gather evidence of that fate.
func (c *Call) Idempotent() bool {
	if c.mark != unmarked {
		return c.mark == markIdempotent
	}
	if c.request == nil {
		return c.protocol == Func
	}
	return c.request.Idempotent(c.ticket.Path)
}

// NeedsDetails reports whether the decision on a failure with this code could
// turn on its details although the default table stops on it: the policy has a
// classifier, or retries the code.
func (c *Call) NeedsDetails(code codes.Code) bool {
	return c.retrier.classify != nil || c.actions[policy.Lookup(code).Code] != policy.Stop
}

func (c *Call) mayRepeat(fate policy.Fate) bool {
	return fate == policy.NotSent || fate == policy.Refused && c.mark != markAtMostOnce || c.Idempotent()
}

func (c *Call) actionFor(got *reading) policy.Action {
	action := c.actions[got.Code]
	switch {
	case got.Final:
		return policy.Stop
	case action == policy.Stop && (got.asked || got.Unrecognized && c.protocol == Func):
		return policy.Retry
	}
	return action
}

// countInnerAttempts charges the call with the retries of nested calls that
// failed, whether their error shows them or the attempt's scope does.
func (c *Call) countInnerAttempts(inner *Error) {
	wasted := 0
	if c.current != nil {
		wasted = int(c.current.wasted.Load())
		c.current = nil
	}
	if inner != nil {
		wasted = max(wasted, inner.Attempts-1)
	}
	c.attempts += wasted
}

// nextWait is the backoff, with any stated wait as its floor.
func (c *Call) nextWait(stated time.Duration) time.Duration {
	b, u := c.settings.backoff, c.retrier.rand()
	wait := b.Delay(c.steps, u)
	if stated > 0 {
		// Callers who were told the same time must not all come back at it.
		jitter := min(cmp.Or(b.Jitter, b.Initial, time.Second), time.Second)
		wait = max(wait, saturatingAdd(stated, time.Duration(min(max(u, 0), 1)*float64(jitter))))
	}
	return wait
}

func (c *Call) hasTimeFor(wait time.Duration) bool {
	// A context's deadline is in real time whatever the Retrier's clock.
	if deadline, ok := c.ctx.Deadline(); ok && wait >= time.Until(deadline) {
		return false
	}
	return c.giveUpAt.IsZero() || wait <= c.giveUpAt.Sub(c.Now())
}

// reject ends a call that has a bad option.
func (c *Call) reject() *Error {
	c.last = policy.Failure{Code: codes.InvalidArgument, Fate: policy.NotSent}
	return c.stop(BadOption, c.badOption)
}

// stop ends the call with its last failure.
func (c *Call) stop(reason Reason, stoppers ...error) *Error {
	e := &Error{Attempts: c.attempts, Reason: reason, grpc: c.protocol == GRPC}
	if reason == ContextEnded {
		err, cause := c.ctx.Err(), context.Cause(c.ctx)
		e.stoppers = []error{err}
		if !errors.Is(err, cause) {
			e.stoppers = append(e.stoppers, cause)
		}
		if c.last.Code == codes.OK {
			c.last = policy.Failure{Code: policy.FromError(err).Code, Fate: policy.NotSent}
		}
	}
	e.stoppers = append(e.stoppers, stoppers...)
	e.Failure = describe(c.last)

	switch reason {
	case Unsafe:
		e.Advice, e.final = markAdvice, reason
	case NotRetryable, BudgetSpent, Held, TooManyWaiters, BadOption:
		e.final = reason
	case Limited:
		// An outer layer may have time for a wait that this attempt had not.
		if e.Wait == 0 {
			e.final = reason
		}
	default:
		if c.risky {
			e.final = Unsafe
		}
	}
	if outer := c.scope.attempt; outer != nil && c.attempts > 1 {
		outer.wasted.Add(int64(c.attempts - 1))
	}
	if c.retrier.observed {
		c.emit(Event{Kind: EventGiveUp, Failure: e.Failure, Reason: reason})
	}
	return e
}
