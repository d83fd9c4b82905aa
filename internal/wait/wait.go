// Package wait blocks a call until a hold or a limit lets it go. Holds and limits share one loop
// ([Caller.Until]), one kind of [Queue], and one bound on the number of waiters. Each waiter sets
// its own timer, so no goroutine or timer is left once they have gone.
package wait

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/quota"
)

// Instant is a time, as its distance from a [Room]'s epoch.
type Instant = time.Duration

// Never and LongAgo leave room to add any sensible duration.
const (
	Never   Instant = 1 << 61
	LongAgo Instant = -Never
)

// Cycle aligns epochs: every Room's epoch is a multiple of Cycle on the wall clock. So an Instant
// that is a multiple of, say, 10 s falls at the same moment in every process.
const Cycle = 640 * time.Second

// Room is what all of a Retrier's waiters share.
type Room struct {
	clock   clock.Clock
	epoch   time.Time
	onStart func(context.Context, Who, quota.Wait)
	waiters atomic.Int64
}

// Who describes a waiting call for an event.
type Who struct {
	Protocol, Target, Verb, Path string
	Attempts                     int
}

// NewRoom returns an empty Room. onStart hears
// of each wait in [Caller.Until], with no lock held.
func NewRoom(c clock.Clock, onStart func(context.Context, Who, quota.Wait)) *Room {
	now := c.Now()
	// Unlike Truncate, Add keeps the monotonic reading.
	epoch := now.Add(now.Truncate(Cycle).Sub(now))
	return &Room{clock: c, epoch: epoch, onStart: onStart}
}

// Now returns the time.
func (r *Room) Now() Instant { return r.clock.Since(r.epoch) }

// Caller is one attempt on its way through holds and limits.
type Caller struct {
	Ctx   context.Context
	Room  *Room
	Gauge *Gauge
	Who   Who
	// For describes the next wait, for events and usage. If its Left is 0, Until fills it in.
	For quota.Wait
	// MaxWait is the longest wait that a server or a spent limit may impose. MaxWaiters is how many
	// calls may wait in the Room at once.
	MaxWait    time.Duration
	MaxWaiters int64
	// GiveUpAt is a deadline that Ctx does not enforce, unless it is zero.
	GiveUpAt time.Time
	// Unsent says that the call has made no attempt.
	Unsent bool
	// NoWait says that the attempt must give up instead of waiting, as a hedge does.
	NoWait bool
	// Waited adds up the time spent in Until.
	Waited time.Duration

	// announced keeps a waiter that changes queues from being reported again.
	announced cause
}

// Deadline returns when the caller stops waiting, or Never.
func (c *Caller) Deadline(now Instant) Instant {
	deadline := c.giveUpAt(now)
	if t, ok := c.Ctx.Deadline(); ok {
		// A context's deadline is in real time whatever the Room's clock.
		deadline = min(deadline, now+min(time.Until(t), Never))
	}
	return deadline
}

func (c *Caller) giveUpAt(now Instant) Instant {
	switch {
	case c.NoWait:
		return now
	case c.GiveUpAt.IsZero():
		return Never
	}
	return max(now, min(c.GiveUpAt.Sub(c.Room.epoch), Never))
}

// Result says how a wait ended.
type Result uint8

const (
	// Done means that the poll function ended it.
	Done Result = iota
	// Left means that the caller's context ended or its time ran out.
	Left
	// Full means that MaxWaiters calls were waiting already.
	Full
)

// Until calls poll until that reports done. In between it gives up the lock and
// sleeps, until the signal or the instant that poll returned. It holds the lock
// again when it returns, even by a panic.
func (c *Caller) Until(lock sync.Locker, signal Wakeup, now Instant, poll func(now Instant) (done bool, next Instant)) (Instant, Result) {
	done, next := poll(now)
	if done {
		return now, Done
	}
	defer c.Room.waiters.Add(-1)
	if c.Room.waiters.Add(1) > c.MaxWaiters {
		return now, Full
	}
	if c.For.Left == 0 && next < Never {
		c.For.Left = next - now
	}
	defer c.Gauge.Leave(c.Gauge.Enter(now, c.For, c.Unsent))
	for !done {
		giveUpAt := c.giveUpAt(now)
		woke := c.sleep(lock, signal, now, min(next, giveUpAt))
		c.Waited += woke - now
		if now = woke; c.Ctx.Err() != nil || now >= giveUpAt {
			return now, Left
		}
		done, next = poll(now)
	}
	return now, Done
}

func (c *Caller) sleep(lock sync.Locker, signal Wakeup, now, until Instant) Instant {
	defer lock.Lock()
	lock.Unlock()
	var ticks <-chan time.Time
	if until < Never {
		timer := c.Room.clock.NewTimer(until - now)
		defer timer.Stop()
		ticks = timer.C()
	}
	if this := (cause{c.For.Reason, c.For.Name}); this != c.announced && until > now {
		c.announced = this
		c.Room.onStart(c.Ctx, c.Who, c.For)
	}
	select {
	case <-signal:
	case <-ticks:
	case <-c.Ctx.Done():
	}
	return c.Room.Now()
}
