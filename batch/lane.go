package batch

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/internal/flight"
)

const (
	// maxDoublings caps the growth of MaxWait.
	maxDoublings = 6
	// maxRegroup caps the wait for the callers of a batch to come back with new keys.
	maxRegroup = 25 * time.Millisecond
)

// lane queues the keys of callers that may share a batch, and decides when to send them.
type lane[K comparable, V any] struct {
	batcher *Batcher[K, V]
	name    string
	callers int // guarded by the Batcher's mutex

	// The lock of flights guards all that follows.
	flights flight.Group[K, V]
	queue   []*flight.Call[K, V]
	// values is the context whose values the next batch carries.
	values context.Context
	// since is when the queue got its first key or last sent a batch.
	since time.Time
	// deadline is the earliest in the queue, and urgent is halfway to it. Both may be zero.
	deadline, urgent time.Time
	// regrouped is when the callers of the last batch should be back.
	regrouped time.Time
	// running holds the batches that later ones wait for.
	running []*request[K, V]
	timer   clock.Timer
	// sound is a key that was fetched lately, if any.
	sound *K
}

func newLane[K comparable, V any](b *Batcher[K, V], name string) *lane[K, V] {
	l := &lane[K, V]{batcher: b, name: name, values: context.Background()}
	l.flights.Clock, l.flights.Unkept = b.clock, true
	return l
}

// add queues the keys that are not under way, and fills in a ticket for each.
func (l *lane[K, V]) add(ctx context.Context, keys []K, tickets []flight.Ticket[K, V]) {
	b := l.batcher
	deadline, limited := ctx.Deadline()
	l.flights.Lock()
	defer l.flights.Unlock()
	before := len(l.queue)
	for i, key := range keys {
		var beside *flight.Call[K, V]
		if n := len(l.queue); n%b.size > 0 {
			beside = l.queue[n-1]
		}
		if tickets[i] = l.flights.Join(ctx, key, beside); tickets[i].First {
			if l.queue == nil {
				l.queue = make([]*flight.Call[K, V], 0, min(b.size, 128))
			}
			l.queue = append(l.queue, tickets[i].Call)
		}
	}
	if len(l.queue) == 0 {
		return
	}
	if b.partition != nil {
		l.values = ctx // The newest caller has the freshest token.
	}
	sooner := limited && (l.deadline.IsZero() || deadline.Before(l.deadline))
	filled := before < b.size && len(l.queue) >= b.size
	if before > 0 && !sooner && !filled {
		return
	}
	now := b.clock.Now()
	if before == 0 {
		l.since = now
	}
	if sooner {
		l.deadline = deadline
		if half := now.Add(time.Until(deadline) / 2); l.urgent.IsZero() || half.Before(l.urgent) {
			l.urgent = half
		}
	}
	l.dispatch(now)
}

// abandon leaves all of the calls at once.
func (l *lane[K, V]) abandon(ctx context.Context, tickets []flight.Ticket[K, V], results []Result[V]) {
	l.flights.Lock()
	defer l.flights.Unlock()
	for i, t := range tickets {
		results[i].Value, results[i].Err = l.flights.Leave(ctx, t)
	}
}

// dispatch sends the batches that are due, and sets the timer for the next.
func (l *lane[K, V]) dispatch(now time.Time) {
	for n := l.gather(); n > 0; n = l.gather() {
		if wait := l.due(n).Sub(now); wait > 0 {
			if l.timer == nil {
				l.timer = l.batcher.clock.AfterFunc(wait, l.wake)
			} else {
				l.timer.Reset(wait)
			}
			return
		}
		l.send(n, now)
	}
	if l.timer != nil {
		l.timer.Stop()
	}
	// A timer belongs to the testing/synctest bubble that made it, so none is kept while idle.
	l.timer, l.queue, l.deadline, l.urgent = nil, nil, time.Time{}, time.Time{}
}

func (l *lane[K, V]) wake() {
	l.flights.Lock()
	defer l.flights.Unlock()
	l.dispatch(l.batcher.clock.Now())
}

// gather removes keys that nobody waits for from the head of the queue, and
// returns the size of the batch that is there.
func (l *lane[K, V]) gather() (n int) {
	end := 0
	for ; end < len(l.queue) && n < l.batcher.size; end++ {
		if l.queue[end].Wanted() {
			l.queue[n] = l.queue[end]
			n++
		}
	}
	if end > n {
		copy(l.queue[end-n:], l.queue[:n])
		l.queue = l.queue[end-n:]
	}
	return n
}

// due returns when a batch of n keys should be sent.
func (l *lane[K, V]) due(n int) time.Time {
	b := l.batcher
	room := len(l.running) < b.parallel
	if room && n == b.size {
		return l.since
	}
	due := l.since.Add(b.linger)
	if len(l.running) > 0 {
		doublings := min(len(l.running)-1, maxDoublings)
		due = l.since.Add(max(b.linger, min(b.maxWait, math.MaxInt64>>maxDoublings)<<doublings))
	} else if l.regrouped.After(due) {
		due = l.regrouped
	}
	if room && !l.urgent.IsZero() && l.urgent.Before(due) {
		return l.urgent
	}
	return due
}

func (l *lane[K, V]) send(n int, now time.Time) {
	r := &request[K, V]{lane: l, calls: l.queue[:n:n], sent: now}
	l.queue, l.since = l.queue[n:], now
	l.running = append(l.running, r)
	l.flights.Launch(l.values, r.calls, r.run, r.ended)
}

// ended lets the next batch go.
func (r *request[K, V]) ended(error) {
	l, now := r.lane, r.lane.batcher.clock.Now()
	// A batch that a much later one has overtaken is slow by itself, not held.
	l.running = slices.DeleteFunc(l.running, func(other *request[K, V]) bool {
		return other == r || r.answered && r.sent.Sub(other.sent) >= l.batcher.maxWait
	})
	if len(r.calls)+len(l.queue) > 1 {
		// Without a pause, workers would split into groups that take turns with small batches.
		l.regrouped = now.Add(min(now.Sub(r.sent)/4, maxRegroup))
	}
	l.dispatch(now)
}
