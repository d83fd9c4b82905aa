package quota

import (
	"context"
	"time"

	"github.com/retry/retry/clock"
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
	if !w.gate.enlist() {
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

// block waits for a signal, for the instant until, or for the caller to give
// up. It returns the time, and whether the caller is still there.
func (w *wait) block(signal <-chan struct{}, now, until instant) (instant, bool) {
	deadline := w.ownDeadline(now)
	var (
		timer clock.Timer
		ticks <-chan time.Time
	)
	if wake := min(until, deadline); wake < never {
		timer = w.gate.cfg.Clock.NewTimer(wake - now)
		defer timer.Stop()
		ticks = timer.C()
	}
	stayed := true
	select {
	case <-signal:
	case <-ticks:
		stayed = until <= deadline
	case <-w.ctx.Done():
	}
	woke := w.gate.now()
	w.spent += woke - now
	return woke, stayed && w.ctx.Err() == nil
}

// waiter is a call in a queue.
type waiter struct {
	prev, next *waiter
	queue      *queue
	// signal has room for one wake-up, so that nobody blocks in giving it.
	signal chan struct{}
	// cost is set in a limit's queue, and trace in a hold's.
	cost  int64
	trace *trace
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
