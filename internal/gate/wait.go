package gate

import (
	"context"
	"sync"
	"time"
)

// wait is one attempt's way through holds and limits.
type wait struct {
	ctx      context.Context
	giveUpAt time.Time
	gate     *Gate
	target   *target
	// impatient says that the attempt is not worth any wait.
	impatient bool
	// first says that the call has made no attempt, so Usage doesn't count it yet.
	first bool
	spent time.Duration
}

// deadline returns when the caller stops waiting, or never.
func (w *wait) deadline(now instant) instant {
	if w.impatient {
		return now
	}
	deadline := w.ownDeadline(now)
	if t, ok := w.ctx.Deadline(); ok {
		// A context's deadline is in real time whatever the Gate's clock.
		deadline = min(deadline, now+min(time.Until(t), never))
	}
	return deadline
}

// ownDeadline is the deadline that the context does not enforce.
func (w *wait) ownDeadline(now instant) instant {
	if w.giveUpAt.IsZero() {
		return never
	}
	return max(now, min(w.giveUpAt.Sub(w.gate.epoch), never))
}

// enlist counts the caller among the waiters, unless there are too many.
func (w *wait) enlist() bool {
	if !claim(&w.gate.waiters, w.gate.cfg.MaxWaiters) {
		return false
	}
	w.count(1)
	return true
}

func (w *wait) delist() {
	w.gate.waiters.Add(-1)
	w.count(-1)
}

func (w *wait) count(n int64) {
	w.target.waiting.Add(n)
	if w.first {
		w.target.unsent.Add(n)
	}
}

// block gives up the lock and waits for a signal, for the instant until, or for
// the caller to give up. It returns the time, and whether the caller is still there.
func (w *wait) block(lock sync.Locker, signal <-chan struct{}, now, until instant) (instant, bool) {
	defer lock.Lock() // Also if unlocking runs an event hook that panics.
	lock.Unlock()

	clock, ctx := w.gate.cfg.Clock, w.ctx
	var ticks <-chan time.Time
	if deadline := w.ownDeadline(now); deadline < until {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer clock.AfterFunc(deadline-now, cancel).Stop()
	} else if until < never {
		timer := clock.NewTimer(until - now)
		defer timer.Stop()
		ticks = timer.C()
	}
	select {
	case <-signal:
	case <-ticks:
	case <-ctx.Done():
	}
	woke := w.gate.now()
	w.spent += woke - now
	return woke, ctx.Err() == nil
}

// waiter is a call in a queue.
type waiter struct {
	prev, next *waiter
	queue      *queue
	// signal has room for one wake-up, so that nobody blocks in giving it.
	signal chan struct{}
	// trace is set in a hold's queue, and the rest in a lane.
	trace   *trace
	cost    int64
	arrival uint64
	invited bool
}

func newWaiter() *waiter { return &waiter{signal: make(chan struct{}, 1)} }

func (w *waiter) wake() {
	select {
	case w.signal <- struct{}{}:
	default:
	}
}

// queue is a list of waiters, the oldest at the front.
type queue struct {
	front, back *waiter
}

func (q *queue) push(w *waiter) {
	w.queue, w.prev, w.next = q, q.back, nil
	if q.back == nil {
		q.front = w
	} else {
		q.back.next = w
	}
	q.back = w
}

// leave takes w out of its queue.
func (w *waiter) leave() {
	q := w.queue
	if w.prev == nil {
		q.front = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		q.back = w.prev
	} else {
		w.next.prev = w.prev
	}
	w.queue, w.prev, w.next = nil, nil, nil
}
