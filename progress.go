package retry

import (
	"context"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// Progress tells [Do] that its function has done useful work, so earlier failures no longer count. ctx must
// be the one that the function was given. If the attempt then fails, the count of attempts, the backoff and
// MaxElapsed start again from the beginning. Call it for each message in a loop that should reconnect for
// ever. It is cheap, is safe for concurrent use, and does nothing outside Do.
//
// To poll, call Progress and then return an error of your own wrapped in [After]. The function runs again
// after that wait, any number of times, until the context or MaxElapsed ends the call. After keeps Progress
// from resetting MaxElapsed. Each round is an [EventPoll], and does not count as a failure.
func Progress(ctx context.Context) { layer.Of(ctx).Enclosing().Progress() }

// takeProgress restarts the call if its function has reported progress, and
// reports whether the failure only asks for the next poll.
func (c *Call) takeProgress(got *reading) (poll bool) {
	if a := c.nesting.current; a == nil || !a.Progressed.Load() {
		return false
	}
	c.startAfresh()
	c.nesting.previous = c.nesting.inherited
	if !got.asked {
		c.startElapsed()
	}
	return got.asked && got.inner == nil && got.Code == codes.Unknown && !got.Final
}

// startAfresh forgets the failures before the running attempt, which has made progress.
func (c *Call) startAfresh() {
	c.attempts, c.steps, c.delayed, c.history.faults = 1, 0, 0, 0
	c.limit, c.granted, c.credentials.refreshed = c.limit-c.granted, 0, false
	c.ticket.Repay()
}

// poll is the rest of Fail for a function that has asked to be run again.
func (c *Call) poll(got *reading, below nested) error {
	got.Cause, got.Advice = "The operation had not finished", "Allow more time, or poll again later"
	c.history.last, c.history.polling = got.Failure, true
	c.ticket.Succeed(c.ctx)

	// Pollers that started together must drift apart.
	const jitterShare = 10
	wait := afterStated(got.Wait, got.Wait/jitterShare, c.config.rand())
	if wait == 0 {
		wait = c.nextWait(0)
	}
	switch {
	case c.ctx.Err() != nil:
		return c.stop(ContextEnded)
	case below.unrepeatable || c.mark == markAtMostOnce:
		return c.stop(Unsafe)
	case c.off:
		return c.stop(AttemptsSpent)
	case !c.hasTimeFor(wait):
		return c.stop(OutOfTime)
	}
	c.schedule(EventPoll, quota.Wait{Reason: quota.WaitPoll, Left: wait}, &policy.Failure{})
	c.attempts = 0 // The next poll is a first attempt again.
	return nil
}
