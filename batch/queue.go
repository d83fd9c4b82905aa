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

// queue holds the keys of callers that may share a batch, and decides when to send them.
type queue[K comparable, V any] struct {
	batcher *Batcher[K, V]
	name    string
	callers int // guarded by the Batcher's mutex

	// The lock of flights guards all that follows.
	flights flight.Group[K, V]
	pending []*flight.Call[K, V]
	// values is the context whose values the next batch carries.
	values context.Context
	// since is when the queue got its first key or last sent a batch.
	since time.Time
	// deadline is the earliest deadline of the queued keys. urgent is halfway to it, and is when
	// they must be sent. Both are zero if no caller has a deadline.
	deadline, urgent time.Time
	// regrouped is when the callers of the last batch should be back with their next keys.
	regrouped time.Time
	// running holds the batches that later ones wait for.
	running []*request[K, V]
	timer   clock.Timer
	// valid is the latest key that was fetched successfully, if any.
	valid *K
}

func newQueue[K comparable, V any](b *Batcher[K, V], name string) *queue[K, V] {
	q := &queue[K, V]{batcher: b, name: name, values: context.Background()}
	q.flights.Clock, q.flights.Unkept = b.clock, true
	return q
}

// add queues the keys that are not queued or in flight already, and fills in a waiter for every key.
func (q *queue[K, V]) add(ctx context.Context, keys []K, waiters []flight.Waiter[K, V]) {
	b := q.batcher
	deadline, limited := ctx.Deadline()
	q.flights.Lock()
	defer q.flights.Unlock()
	before := len(q.pending)
	for i, key := range keys {
		var beside *flight.Call[K, V]
		if n := len(q.pending); n%b.size > 0 {
			beside = q.pending[n-1]
		}
		if waiters[i] = q.flights.Join(ctx, key, beside); waiters[i].First {
			if q.pending == nil {
				q.pending = make([]*flight.Call[K, V], 0, min(b.size, 128))
			}
			q.pending = append(q.pending, waiters[i].Call)
		}
	}
	if len(q.pending) == 0 {
		return
	}
	if b.partition != nil {
		q.values = ctx // The newest caller has the freshest token.
	}
	sooner := limited && (q.deadline.IsZero() || deadline.Before(q.deadline))
	filled := before < b.size && len(q.pending) >= b.size
	if before > 0 && !sooner && !filled {
		return
	}
	now := b.clock.Now()
	if before == 0 {
		q.since = now
	}
	if sooner {
		q.deadline = deadline
		if half := now.Add(time.Until(deadline) / 2); q.urgent.IsZero() || half.Before(q.urgent) {
			q.urgent = half
		}
	}
	q.dispatch(now)
}

// abandon stops waiting for all of the keys at once.
func (q *queue[K, V]) abandon(ctx context.Context, waiters []flight.Waiter[K, V], results []Result[V]) {
	q.flights.Lock()
	defer q.flights.Unlock()
	for i, w := range waiters {
		results[i].Value, results[i].Err = q.flights.Leave(ctx, w)
	}
}

// dispatch sends the batches that are due, and sets the timer for the next.
func (q *queue[K, V]) dispatch(now time.Time) {
	for n := q.gather(); n > 0; n = q.gather() {
		if wait := q.due(n).Sub(now); wait > 0 {
			if q.timer == nil {
				q.timer = q.batcher.clock.AfterFunc(wait, q.wake)
			} else {
				q.timer.Reset(wait)
			}
			return
		}
		q.send(n, now)
	}
	if q.timer != nil {
		q.timer.Stop()
	}
	// A timer belongs to the testing/synctest bubble that made it, so none is kept while idle.
	q.timer, q.pending, q.deadline, q.urgent = nil, nil, time.Time{}, time.Time{}
}

func (q *queue[K, V]) wake() {
	q.flights.Lock()
	defer q.flights.Unlock()
	q.dispatch(q.batcher.clock.Now())
}

// gather returns the size of the batch at the head of the queue.
func (q *queue[K, V]) gather() (n int) {
	q.pending, n = gather(q.pending, q.batcher.size)
	return n
}

// gather drops the calls that nobody waits for from the head of calls, and returns the rest. The first n of
// those, at most limit, are all wanted. It never looks further, so a long queue does not slow it.
func gather[K comparable, V any](calls []*flight.Call[K, V], limit int) (_ []*flight.Call[K, V], n int) {
	end := 0
	for ; end < len(calls) && n < limit; end++ {
		if calls[end].Wanted() {
			calls[n] = calls[end]
			n++
		}
	}
	if end > n {
		copy(calls[end-n:], calls[:n])
	}
	return calls[end-n:], n
}

// due returns when a batch of n keys should be sent.
func (q *queue[K, V]) due(n int) time.Time {
	b := q.batcher
	room := len(q.running) < b.parallel
	if room && n == b.size {
		return q.since
	}
	due := q.since.Add(b.linger)
	if len(q.running) > 0 {
		doublings := min(len(q.running)-1, maxDoublings)
		due = q.since.Add(max(b.linger, min(b.maxWait, math.MaxInt64>>maxDoublings)<<doublings))
	} else if q.regrouped.After(due) {
		due = q.regrouped
	}
	if room && !q.urgent.IsZero() && q.urgent.Before(due) {
		return q.urgent
	}
	return due
}

func (q *queue[K, V]) send(n int, now time.Time) {
	r := &request[K, V]{queue: q, calls: q.pending[:n:n], sent: now}
	q.pending, q.since = q.pending[n:], now
	q.running = append(q.running, r)
	q.flights.Launch(q.values, r.calls, r)
}

// Done lets the next batch go.
func (r *request[K, V]) Done(error) {
	q := r.queue
	now := q.batcher.clock.Now()
	// Stop waiting for a batch that this much later one has overtaken. The server is answering, so
	// that batch is just slow.
	q.running = slices.DeleteFunc(q.running, func(other *request[K, V]) bool {
		return other == r || r.answered && r.sent.Sub(other.sent) >= q.batcher.maxWait
	})
	if len(r.calls)+len(q.pending) > 1 {
		// Give this batch's callers time to come back. Otherwise workers split into groups that
		// take turns sending small batches.
		q.regrouped = now.Add(min(now.Sub(r.sent)/4, maxRegroup))
	}
	q.dispatch(now)
}
