package retry

import (
	"cmp"
	"math"
	"net/http"
	"time"

	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// Fail reports that the attempt failed, and decides whether to retry. It returns nil if the adapter
// should call [Call.Next] again, and otherwise the call's [*Error]. It never blocks. The attempt's
// context lives until Next or End.
func (c *Call) Fail(f policy.Failure) error {
	c.deciding = true
	if c.timedOut() && f.Fate != policy.Refused {
		f = c.timeoutFailure(f)
	}
	c.doubtNoSuchHost(&f)
	got := c.read(f)
	polling := c.takeProgress(&got)
	below := c.hearNested(&got)
	if c.history.polling = false; polling {
		return c.poll(&got, below)
	}
	earlier := c.earlierWrite(&got.Failure)
	if earlier != nil && got.HTTPStatus == http.StatusConflict && c.effect() == policy.KeyedWrite {
		got.Transient = true // The server is still working on the earlier attempt.
	}
	c.countFault(&got)
	c.remember(&got.Failure)
	if earlier != nil {
		c.remember(earlier)
	}
	c.history.unsafe = below.unrepeatable || !c.Repeats(got.Fate)
	action := c.actionFor(&got)
	c.report(&got, action)

	switch {
	case c.refreshFor(&got, below):
		return nil
	case c.ctx.Err() != nil:
		return c.stop(ContextEnded)
	case got.ended != "":
		return c.stop(got.ended)
	case action == policy.Stop && earlier != nil:
		return c.stop(OwnConflict)
	case action == policy.Stop:
		return c.stop(NotRetryable)
	case c.limit == 1: // No retry was allowed, so the reasons below would mislead.
		return c.stop(AttemptsSpent)
	case c.history.unsafe:
		return c.stop(Unsafe)
	case below.deferred:
		return c.stop(CallerRetries)
	case c.committed:
		return c.stop(NotReplayable)
	case c.attempts >= c.limit:
		return c.stop(AttemptsSpent)
	case got.Wait > c.config.maxStatedWait:
		return c.stop(WaitTooLong)
	case !c.ticket.MayRetry():
		return c.stop(BudgetSpent)
	}

	wait := c.nextWait(got.Wait)
	if left := c.timeLeft(); wait > left {
		if wait = max(c.ticket.CatchUp(wait, left), got.Wait); wait > left {
			return c.stop(OutOfTime)
		}
	}
	c.steps++
	c.ticket.BackOff(wait)
	if action == policy.RetryLonger {
		c.timeout = min(saturatingAdd(c.timeout, c.timeout), c.maxTimeout)
	}
	next := quota.Wait{Reason: quota.WaitBackoff, Left: wait}
	if got.Wait > 0 {
		next.Reason, next.Name = quota.WaitStated, got.Quota.Name
	}
	c.schedule(EventRetry, next, &got.Failure)
	return nil
}

// maxFaultRetries is low because a 500 is more often a bug than a temporary fault.
const maxFaultRetries = 2

// countFault limits the retries of a 500, unless the server asked for them.
func (c *Call) countFault(got *reading) {
	if got.HTTPStatus == http.StatusInternalServerError && got.Transient && got.Wait == 0 && got.Fate != policy.Refused {
		c.history.faults++
		got.Transient = c.history.faults <= maxFaultRetries
	}
}

func (c *Call) actionFor(got *reading) policy.Action {
	action := c.actions.of[got.Code]
	mayPass := got.Transient || c.protocol == Func && (got.Unrecognized || got.RolledBack)
	switch {
	case got.Final:
		return policy.Stop
	case got.asked:
		return max(action, policy.Retry)
	case c.nesting.outer.StopsOn(got.Code):
		return policy.Stop
	case action == policy.Stop && mayPass && !c.actions.isChosen(got.Code):
		return policy.Retry
	}
	return action
}

// stops returns a bit for each code that this call's On options stop on. Nested calls stop on those
// too, or they would make the retries that the option forbids.
func (c *Call) stops() (codes uint32) {
	own := &c.settings.actions
	if c.actions == own {
		return 0
	}
	for code, action := range c.actions.of {
		if bit := uint32(1) << code; action == policy.Stop && c.actions.chosen&bit != 0 && (own.chosen&bit == 0 || own.of[code] != action) {
			codes |= bit
		}
	}
	return codes
}

// nextWait returns the backoff, or the wait that the server stated if that is longer.
func (c *Call) nextWait(stated time.Duration) time.Duration {
	b, u := c.settings.backoff, c.config.rand()
	wait := b.Delay(c.steps, u)
	if stated > 0 {
		wait = max(wait, afterStated(stated, cmp.Or(b.Jitter, b.Initial, time.Second), u))
	}
	return wait
}

// afterStated adds up to jitter, at most a second, to a stated wait. u is a random number in [0,
// 1). Callers who were told the same time must not all come back at once.
func afterStated(stated, jitter time.Duration, u float64) time.Duration {
	return saturatingAdd(stated, time.Duration(min(max(u, 0), 1)*float64(min(jitter, time.Second))))
}

// timeLeft returns the longest wait after which an attempt could still start.
func (c *Call) timeLeft() time.Duration {
	left := time.Duration(math.MaxInt64)
	// A context's deadline is in real time whatever the Retrier's clock.
	if deadline, ok := c.ctx.Deadline(); ok {
		left = max(time.Until(deadline), 0) - 1
	}
	if !c.giveUpAt.IsZero() {
		left = min(left, c.giveUpAt.Sub(c.Now()))
	}
	return left
}

func (c *Call) hasTimeFor(wait time.Duration) bool { return wait <= c.timeLeft() }
