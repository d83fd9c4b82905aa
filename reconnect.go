package retry

import (
	"context"
	"net"
	"time"

	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// channel is a Request whose connection has a backoff of its own, as gRPC's has.
// Between its tries every attempt fails, even if the server is back.
type channel interface{ Disconnected() bool }

const (
	// maxReconnect is the longest that grpc-go leaves between two tries, with its jitter.
	maxReconnect = 145 * time.Second
	// reconnectFactor takes the default backoff's total to maxReconnect.
	reconnectFactor = 2.2
)

// awaitChannel gives a channel that is down the time for one more try, and reports
// whether it has come up since the call failed. grpc-go's ResetConnectBackoff would be quicker, but races
// with changes of address and can crash the process.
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

var noSuchHost = policy.FromError(&net.DNSError{IsNotFound: true}).Cause

// doubtNoSuchHost takes "no such host" for a fault of the name service if the
// target has answered lately.
func (c *Call) doubtNoSuchHost(f *policy.Failure) {
	if f.Final && f.Cause == noSuchHost && c.protocol != Func && c.ticket.JustLost() {
		f.Final, f.Advice = false, "Check the name service, as the name worked before"
	}
}
