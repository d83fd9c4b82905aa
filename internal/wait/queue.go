package wait

// Wakeup wakes a waiter. It has a buffer of one, so that sending never blocks.
type Wakeup chan struct{}

// Waiter is a call that can be in one [Queue] at a time.
type Waiter[T any] struct {
	Value  T
	Signal Wakeup

	queue      *Queue[T]
	prev, next *Waiter[T]
}

// NewWaiter returns a Waiter that is in no queue.
func NewWaiter[T any](value T) *Waiter[T] {
	return &Waiter[T]{Value: value, Signal: make(Wakeup, 1)}
}

// Wake makes the waiter poll again. w may be nil.
func (w *Waiter[T]) Wake() {
	if w == nil {
		return
	}
	select {
	case w.Signal <- struct{}{}:
	default:
	}
}

// Next returns the waiter behind w, or nil.
func (w *Waiter[T]) Next() *Waiter[T] { return w.next }

// Leave takes w out of its queue, if it is in one.
func (w *Waiter[T]) Leave() {
	q := w.queue
	if q == nil {
		return
	}
	if w.prev == nil {
		q.Front = w.next
	} else {
		w.prev.next = w.next
	}
	if w.next == nil {
		q.Back = w.prev
	} else {
		w.next.prev = w.prev
	}
	q.Len--
	w.queue, w.prev, w.next = nil, nil, nil
}

// Queue is a list of waiters, first in at the front. Its fields are for reading.
type Queue[T any] struct {
	Front, Back *Waiter[T]
	Len         int64
}

// Push moves w to the back of q, unless it is in q already.
func (q *Queue[T]) Push(w *Waiter[T]) {
	if w.queue == q {
		return
	}
	w.Leave()
	w.queue, w.prev = q, q.Back
	if q.Back == nil {
		q.Front = w
	} else {
		q.Back.next = w
	}
	q.Back = w
	q.Len++
}
