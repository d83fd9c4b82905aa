package retrytest

import (
	"sync/atomic"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/quota"
)

// Config returns a retry.Config for tests that should not wait. Calls retry as they do by default,
// but the clock jumps over each backoff, stated wait and declared limit, and holds are off. Attempt
// timeouts still take real time.
func Config() retry.Config {
	return retry.Config{Clock: &skippingClock{}, Hold: quota.HoldOff}
}

// skippingClock is the real clock plus all the waits that it has skipped.
type skippingClock struct {
	clock.Real
	skipped atomic.Int64
}

func (c *skippingClock) Now() time.Time { return time.Now().Add(time.Duration(c.skipped.Load())) }

func (c *skippingClock) Since(t time.Time) time.Duration { return c.Now().Sub(t) }

func (c *skippingClock) NewTimer(d time.Duration) clock.Timer {
	c.skipped.Add(int64(d))
	return skippingTimer{c.Real.NewTimer(0), c}
}

type skippingTimer struct {
	clock.Timer
	clock *skippingClock
}

func (t skippingTimer) Reset(d time.Duration) bool {
	t.clock.skipped.Add(int64(d))
	return t.Timer.Reset(0)
}
