package hold

import (
	"cmp"

	"github.com/retry/retry/internal/wait"
)

type waiter = wait.Waiter[place]

// place is a call's entry in a queue.
type place struct {
	call     *Call
	queuedAt wait.Instant
	// wakeAt is when it will next wake by itself.
	wakeAt  wait.Instant
	verdict verdict
}

type verdict uint8

const (
	waiting verdict = iota
	admitted
	refused
)

// queue orders a hold's waiters. Each list is in the order of joining it.
type queue struct {
	firsts, retries wait.Queue[place]
	// owed are the retries in their own time, which wait only for a success.
	// overdue are the calls that give up if the next probe fails.
	owed, overdue wait.Queue[place]
	turns         int
}

// file puts a waiter in the list that it now belongs to.
func (q *queue) file(w *waiter, ownTime, overdue bool) {
	switch retry := w.Value.call.Retry; {
	case overdue:
		q.overdue.Push(w)
	case retry && ownTime:
		q.owed.Push(w)
	case retry:
		q.retries.Push(w)
	default:
		q.firsts.Push(w)
	}
}

func (q *queue) len() int64 { return q.firsts.Len + q.retries.Len + q.owed.Len + q.overdue.Len }

// keeper returns the waiter that watches the clock for all, or nil if there is none.
func (q *queue) keeper() *waiter {
	return cmp.Or(q.firsts.Front, q.retries.Front, q.owed.Front, q.overdue.Front)
}

// wakeUrgent has the waiters look again whose lot a success changes.
func (q *queue) wakeUrgent() { wake(q.owed.Front, q.overdue.Front) }

func (q *queue) wakeAll() { wake(q.firsts.Front, q.retries.Front, q.owed.Front, q.overdue.Front) }

func wake(fronts ...*waiter) {
	for _, w := range fronts {
		for ; w != nil; w = w.Next() {
			w.Wake()
		}
	}
}

// pick chooses who goes next. There must be a waiter.
func (q *queue) pick(now wait.Instant, s state) *waiter {
	newest, oldestEvery := q.firsts.Back, drainOldestEvery
	switch s.(type) {
	case *probing:
		// A call that has never failed is the fairest test of the server.
		return cmp.Or(newest, q.oldest())
	case *resting:
		return q.oldest()
	case *pacing:
		oldestEvery = paceOldestEvery
	}
	if q.turns++; q.turns%oldestEvery != 0 && newest != nil && now-newest.Value.queuedAt < freshTime {
		return newest
	}
	return q.oldest()
}

func (q *queue) oldest() (oldest *waiter) {
	for _, w := range [...]*waiter{q.overdue.Front, q.owed.Front, q.retries.Front, q.firsts.Front} {
		if w != nil && (oldest == nil || w.Value.call.since < oldest.Value.call.since) {
			oldest = w
		}
	}
	return oldest
}
