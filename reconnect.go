package retry

import (
	"context"
	"time"

	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// channel is a Request on a connection that reconnects with its own backoff, as gRPC's does. Until
// it next tries, every attempt fails, even if the server is back.
type channel interface{ Disconnected() bool }

const (
	// maxReconnect is the longest that grpc-go leaves between two tries, with its jitter.
	maxReconnect = 145 * time.Second
	// reconnectFactor is maxReconnect divided by the total of the default backoff. It scales that
	// wait for other backoffs.
	reconnectFactor = 2.2
)

// awaitChannel waits for a channel that is down to try to reconnect once more. It reports whether
// the channel has come up since the call failed. grpc-go's ResetConnectBackoff would be quicker,
// but it races with changes of address and can crash the process.
func (c *Call) awaitChannel(ctx context.Context) bool {
	ch, ok := c.request.(channel)
	if !ok || !ch.Disconnected() {
		return ok && c.attempts > 0 && c.history.last.Fate == policy.NotSent
	}
	total := time.Duration(min(float64(c.settings.schedule.Waits)*reconnectFactor, float64(maxReconnect)))
	step := min(total/100, time.Second)
	// The last step's worth of time is left for the attempt.
	waiting := func() bool { return c.delayed < total && c.hasTimeFor(2*step) && ctx.Err() == nil }
	if step <= 0 || !waiting() {
		return false
	}
	w := quota.Wait{Reason: quota.WaitBackoff, Name: "connection", Left: total - c.delayed}
	if c.config.observed {
		c.emit(Event{Kind: EventWait, Wait: w.Left, For: w})
	}
	defer c.ticket.EndWait(c.ticket.StartWait(w))
	before := c.delayed
	for ; waiting() && ch.Disconnected(); c.delayed += step {
		c.sleeper.sleep(ctx, c.config.clock, step)
	}
	if c.ticket.BackOff(c.delayed - before); c.config.observed {
		c.emit(Event{Kind: EventWaited, Wait: c.delayed - before})
	}
	return !ch.Disconnected()
}

// doubtNoSuchHost makes "no such host" retryable if the target has answered lately, since the fault
// is then more likely DNS's.
func (c *Call) doubtNoSuchHost(f *policy.Failure) {
	if f.Final && f.NoSuchHost && c.protocol != Func && c.ticket.JustLost() {
		f.Final, f.Advice = false, "Check the name service, as the name worked before"
	}
}
