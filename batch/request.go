package batch

import (
	"context"
	"time"

	"github.com/retry/retry/internal/flight"
)

// request gets the answers for one batch, in as many fetches as that takes.
type request[K comparable, V any] struct {
	queue *queue[K, V]
	calls []*flight.Call[K, V]
	sent  time.Time
	// answered is set once a fetch has succeeded.
	answered bool
}

// Run answers every call that is still wanted.
func (r *request[K, V]) Run(ctx context.Context) {
	if err := r.fetch(ctx, r.calls); err != nil {
		r.search(ctx, err)
	}
}

// fetch asks for the calls' keys, and on success gives the calls their values.
func (r *request[K, V]) fetch(ctx context.Context, calls []*flight.Call[K, V]) error {
	q := r.queue
	calls, values, err := q.batcher.fetchInOrder(ctx, calls)
	if err != nil {
		return err
	}
	valid := calls[0].Key
	flight.CloneString(&valid)
	q.flights.Lock()
	defer q.flights.Unlock()
	for i, call := range calls {
		q.flights.Finish(call, values[i], nil)
	}
	r.answered, q.valid = true, &valid
	return nil
}

// fail gives err to those of the calls that have no answer yet.
func (r *request[K, V]) fail(calls []*flight.Call[K, V], err error) {
	r.queue.flights.Lock()
	defer r.queue.flights.Unlock()
	var zero V
	for _, call := range calls {
		r.queue.flights.Finish(call, zero, err)
	}
}
