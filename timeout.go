package retry

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/policy"
)

// errAttemptTimeout is the cause of an attempt's context when its timeout fires.
var errAttemptTimeout error = attemptTimeoutError{}

type attemptTimeoutError struct{}

func (attemptTimeoutError) Error() string { return "the attempt timed out" }
func (attemptTimeoutError) Unwrap() error { return context.DeadlineExceeded }
func (attemptTimeoutError) Timeout() bool { return true }

func (c *Call) setTimeouts(t *Target) {
	set := c.settings
	c.startElapsed()
	if set.timeout > 0 {
		c.ctx, c.cancelCall = context.WithTimeout(c.ctx, set.timeout)
	}
	first, limit := set.attemptTimeout, set.maxAttemptTimeout
	if first == 0 {
		first, limit = t.AttemptTimeout, cmp.Or(limit, t.MaxAttemptTimeout)
		first = min(cmp.Or(first, limit), cmp.Or(limit, first))
	}
	if first == 0 {
		return
	}
	if limit == 0 {
		limit = min(first, forever/defaultTimeoutGrowth) * defaultTimeoutGrowth
	}
	c.timeout, c.maxTimeout = first, max(first, limit)
	if !c.Repeats(policy.FateUnknown) {
		// A timeout would be final, so there is no point in starting small.
		c.timeout = c.maxTimeout
	}
}

func (c *Call) startElapsed() {
	if limit := c.settings.maxElapsed; limit > 0 {
		c.giveUpAt = c.Now().Add(limit)
	}
}

func (c *Call) startTimeout() context.Context {
	if c.cancelAttempt != nil {
		c.cancelAttempt()
	}
	t := &attemptTimer{timeout: c.timeout}
	c.timer = t
	if _, realTime := c.config.clock.(clock.Real); realTime && !c.streaming {
		// A true deadline, which gRPC passes on to the server.
		t.Context, c.cancelAttempt = context.WithTimeoutCause(c.ctx, c.timeout, errAttemptTimeout)
		return t.Context
	}
	t.Context, t.cancel = context.WithCancelCause(c.ctx)
	c.cancelAttempt = func() {
		t.stop()
		t.cancel(nil)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.timer, t.running = c.config.clock.AfterFunc(c.timeout, t.fire), true
	return t
}

// timedOut stops the attempt's timer and reports whether it had fired.
func (c *Call) timedOut() bool { return !c.Answered() && c.ctx.Err() == nil }

// timeoutFailure turns a failure that the attempt timeout may have caused into DEADLINE_EXCEEDED.
// It leaves alone an answer that arrived just in time.
func (c *Call) timeoutFailure(f policy.Failure) policy.Failure {
	if f.HTTPStatus != 0 {
		return f
	}
	switch f.Code {
	case codes.Canceled:
		// The timer shows as a cancellation to code that doesn't ask for the cause.
		if !errors.Is(f.Err, errFinal) {
			f.Err = errAttemptTimeout
		}
	case codes.Unknown, codes.Unavailable, codes.DeadlineExceeded:
	default:
		return f
	}
	return policy.Failure{Err: f.Err, Code: codes.DeadlineExceeded, Fate: f.Fate, Final: f.Final}
}

// Answered tells the Call that a streaming attempt's answer has begun, which stops the attempt
// timeout. It returns false if the timeout came first. The attempt's context has then ended, so the
// adapter must drop the answer and call [Call.Fail].
func (c *Call) Answered() bool {
	if c.timer == nil {
		return true
	}
	c.timer.stop()
	return !c.timer.expired()
}

// KeepAlive returns a function with which a streaming call can put off its attempt timeout. Call it
// with false on each sign of progress, to restart the timeout. Call it with true to suspend the
// timeout until the next restart. Neither extends the attempt beyond limit from now.
//
// The function is safe for concurrent use. It is nil if the attempt has no timeout.
func (c *Call) KeepAlive(limit time.Duration) func(pause bool) {
	t, now := c.timer, c.config.clock
	switch {
	case t == nil:
		return nil
	case limit <= t.timeout:
		return func(bool) {}
	}
	start := now.Now()
	return func(pause bool) { t.restart(limit-now.Now().Sub(start), pause) }
}

// attemptTimer is the context of an attempt that has a timeout. For a streaming call or a fake
// clock the timeout is a timer, and otherwise a plain deadline. The lock settles the race between
// the timer and an answer.
type attemptTimer struct {
	context.Context
	cancel  context.CancelCauseFunc
	timeout time.Duration

	mu      sync.Mutex
	timer   clock.Timer
	running bool
	// stale counts the firings that were on their way when the timer was set again.
	stale int
	// atLimit says that the timer is set for KeepAlive's limit.
	atLimit bool
}

func (t *attemptTimer) expired() bool { return errors.Is(context.Cause(t.Context), errAttemptTimeout) }

// Err makes the timer look like a deadline to the attempt.
func (t *attemptTimer) Err() error {
	err := t.Context.Err()
	if err != nil && t.expired() {
		return context.DeadlineExceeded
	}
	return err
}

func (t *attemptTimer) fire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.stale > 0 {
		t.stale--
	} else if t.running {
		t.running = false
		t.cancel(errAttemptTimeout)
	}
}

func (t *attemptTimer) stop() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.running {
		t.running = false
		t.timer.Stop()
	}
}

func (t *attemptTimer) restart(left time.Duration, pause bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.running {
		return
	}
	if t.atLimit = pause || left <= t.timeout; !t.atLimit {
		left = t.timeout
	}
	if !t.timer.Reset(left) {
		t.stale++
	}
}
