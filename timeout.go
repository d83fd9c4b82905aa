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
	if !c.Idempotent() {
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
	w := &watchdog{timeout: c.timeout}
	c.watchdog = w
	if _, realTime := c.retrier.clock.(clock.Real); realTime && !c.streaming {
		// A true deadline, which gRPC passes on to the server.
		w.Context, c.cancelAttempt = context.WithTimeoutCause(c.ctx, c.timeout, errAttemptTimeout)
		return w.Context
	}
	ctx, cancel := context.WithCancelCause(c.ctx)
	w.Context = ctx
	w.timer = c.retrier.clock.AfterFunc(c.timeout, func() { cancel(errAttemptTimeout) })
	c.cancelAttempt = func() {
		w.disarm()
		cancel(nil)
	}
	return w
}

// timedOut stops the attempt's timer and reports whether it had fired.
func (c *Call) timedOut() bool {
	if c.watchdog == nil {
		return false
	}
	c.watchdog.disarm()
	return c.ctx.Err() == nil && c.watchdog.expired()
}

// timeoutFailure rereads a failure that the attempt timeout may have caused.
// An answer that arrived just in time stays what it is.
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

// AtMaxTimeout reports whether the attempt has run into a timeout that can't
// grow, or into the limit given to [Call.KeepAlive].
func (c *Call) AtMaxTimeout() bool {
	return c.timedOut() && (c.timeout == c.maxTimeout || c.watchdog.atLimit)
}

// KeepAlive returns a function that restarts the running attempt's timeout, for
// a streaming call that reports progress, or with pause set suspends it until
// the next restart. Neither extends the attempt beyond limit from now. The
// function is safe for concurrent use.
func (c *Call) KeepAlive(limit time.Duration) func(pause bool) {
	w, now := c.watchdog, c.retrier.clock
	if w == nil || limit <= w.timeout {
		return func(bool) {}
	}
	start := now.Now()
	return func(pause bool) { w.restart(limit-now.Now().Sub(start), pause) }
}

// Answered stops a streaming attempt's timeout ahead of Succeed or Fail, for an
// adapter that reads some of the answer in between.
func (c *Call) Answered() {
	if c.watchdog != nil {
		c.watchdog.disarm()
	}
}

// Timed reports whether the running attempt has a timeout.
func (c *Call) Timed() bool { return c.watchdog != nil }

// watchdog is an attempt's context, under a timeout that can be stopped if it
// has a timer.
type watchdog struct {
	context.Context
	timeout time.Duration

	mu    sync.Mutex
	timer clock.Timer
	// atLimit says that the timer is set for KeepAlive's limit.
	atLimit bool
}

func (w *watchdog) expired() bool { return errors.Is(context.Cause(w.Context), errAttemptTimeout) }

// Err makes the timer look like a deadline to the attempt.
func (w *watchdog) Err() error {
	err := w.Context.Err()
	if err != nil && w.expired() {
		return context.DeadlineExceeded
	}
	return err
}

func (w *watchdog) disarm() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

func (w *watchdog) restart(left time.Duration, pause bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	if w.atLimit = pause || left <= w.timeout; !w.atLimit {
		left = w.timeout
	}
	w.timer.Reset(left)
}
