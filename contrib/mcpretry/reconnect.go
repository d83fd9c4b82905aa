package mcpretry

import (
	"context"
	"time"

	"github.com/retry/retry/policy"
)

// outcome is how a try at a stream or a session ended. The zero value stops reconnect.
type outcome struct {
	again bool
	// progress starts the backoff afresh.
	progress bool
	// wait is the least wait that the server stated.
	wait time.Duration
	// poll says that nothing failed, so wait takes the place of the backoff.
	poll bool
}

// reconnect repeats try until it says to stop or ctx ends, with the Retrier's
// backoff in between. It tells try how many tries before it made no progress.
func (c *conn) reconnect(ctx context.Context, try func(retries int) outcome) {
	for retries := 0; ; retries++ {
		o := try(retries)
		if o.progress {
			retries = 0
		}
		if !o.again || o.poll && !sleep(ctx, o.wait) || !o.poll && !c.engine.Sleep(ctx, retries, o.wait) {
			return
		}
	}
}

// mayReopen reports whether a stream that failed with f is worth opening again.
func mayReopen(f *policy.Failure) bool { return retryable(f.Code) && !f.Final }

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
