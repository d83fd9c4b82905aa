package batch

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/flight"
)

const (
	// spotChecks is how many single keys must fail just as their batch did before
	// the request itself is taken to be invalid. The last is one known to be sound.
	spotChecks = 4
	// spareChecks is how many more a Batcher may waste, in its whole life, for want
	// of a sound key. Only trying a key can then show that it is valid.
	spareChecks = 16
)

// request gets the answers for one batch, in as many fetches as that takes.
type request[K comparable, V any] struct {
	lane  *lane[K, V]
	calls []*flight.Call[K, V]
	sent  time.Time
	// answered is set once a fetch has succeeded.
	answered bool
}

func (r *request[K, V]) run(ctx context.Context) {
	if err := r.fetch(ctx, r.calls); err != nil {
		r.search(ctx, err)
	}
}

// search finds the keys that made the batch fail, and fetches the others. It
// halves a group that failed; a half that succeeds needs no more requests, and
// shows that the other holds a bad key. A key gets the error only from a request
// of its own, or when Culprit names it.
func (r *request[K, V]) search(ctx context.Context, err error) {
	var suspects []*flight.Call[K, V]
	group, good, bad := r.calls, 0, 0
	for round := 0; ; round++ {
		switch code := r.code(err); {
		case err == nil:
			good += len(group)
		case code != codes.NotFound && code != codes.InvalidArgument:
			r.fail(r.calls, err)
			return
		case r.failCulprit(group, err):
			suspects = nil
		case len(group) == 1:
			r.fail(group, err)
			suspects, bad = nil, bad+1
		// NOT_FOUND is never presumed: callers act on it, and caches keep it.
		case round == 0 && code == codes.InvalidArgument:
			if shared := r.sharedFault(ctx, err); shared != nil {
				r.fail(r.calls, shared)
				return
			}
			fallthrough
		default:
			suspects = group
		}

		if suspects = r.wanted(suspects); len(suspects) > 0 {
			group = suspects[:max(1, len(suspects)/2)]
		} else if group = r.wanted(r.calls); len(group) == 0 {
			return
		} else if bad > 1 {
			// Where many keys are bad, large groups would only fail again.
			group = group[:min(len(group), 1+good/bad)]
		}
		err = r.fetch(ctx, group)
	}
}

// sharedFault tells a fault of the whole request, such as a wrong field mask,
// from that of a key. It returns the error that all callers should get, if any.
func (r *request[K, V]) sharedFault(ctx context.Context, batchErr error) error {
	spares, borrowed := &r.lane.batcher.spares, int64(0)
	for i := uint8(0); ; i++ {
		left := r.wanted(r.calls)
		if len(left) == 0 {
			return nil
		}
		// Bad keys tend to be neighbours, so each check halves the gaps between earlier ones.
		probe := left[len(left)*int(bits.Reverse8(i))/256:][:1]
		sound := r.soundKey()
		decisive := sound != nil && i >= spotChecks-1
		if decisive && len(left) > 1 {
			probe = []*flight.Call[K, V]{{Key: *sound}}
		} else if !decisive && i >= spotChecks {
			if spares.Add(1) > spareChecks {
				spares.Add(-1)
				return batchErr
			}
			borrowed++
		}
		err := r.fetch(ctx, probe)
		if err != nil {
			if code := r.code(err); code != codes.InvalidArgument && code != codes.NotFound {
				spares.Add(-borrowed)
				return err
			}
			r.fail(probe, err)
		}
		if err == nil || err.Error() != batchErr.Error() {
			spares.Add(-borrowed)
			return nil
		}
		if decisive {
			return batchErr
		}
	}
}

func (r *request[K, V]) code(err error) codes.Code { return r.lane.batcher.retrier.Classify(err).Code }

// fetch makes one request, and on success gives the calls their values.
func (r *request[K, V]) fetch(ctx context.Context, calls []*flight.Call[K, V]) error {
	keys := make([]K, len(calls))
	for i, call := range calls {
		keys[i] = call.Key
	}
	l := r.lane
	values, err := l.batcher.fetch(ctx, keys)
	if err != nil {
		return err
	}
	if len(values) != len(calls) {
		return fmt.Errorf("batch: fetch returned %d values for %d keys; it must return one for each, in order", len(values), len(calls))
	}
	l.flights.Lock()
	defer l.flights.Unlock()
	for i, call := range calls {
		l.flights.Finish(call, values[i], nil)
	}
	r.answered, l.sound = true, new(calls[0].Key)
	return nil
}

// failCulprit gives err to the key that it names, and reports whether there is one.
func (r *request[K, V]) failCulprit(group []*flight.Call[K, V], err error) bool {
	blame := r.lane.batcher.blame
	if blame == nil {
		return false
	}
	key, ok := blame(err)
	i := slices.IndexFunc(group, func(call *flight.Call[K, V]) bool { return call.Key == key })
	if !ok || i < 0 {
		return false
	}
	r.fail(group[i:i+1], err)
	return true
}

// fail gives err to those of the calls that have no answer yet.
func (r *request[K, V]) fail(calls []*flight.Call[K, V], err error) {
	r.lane.flights.Lock()
	defer r.lane.flights.Unlock()
	var zero V
	for _, call := range calls {
		r.lane.flights.Finish(call, zero, err)
	}
}

func (r *request[K, V]) wanted(calls []*flight.Call[K, V]) []*flight.Call[K, V] {
	r.lane.flights.Lock()
	defer r.lane.flights.Unlock()
	return slices.DeleteFunc(slices.Clone(calls), func(call *flight.Call[K, V]) bool { return !call.Wanted() })
}

func (r *request[K, V]) soundKey() *K {
	r.lane.flights.Lock()
	defer r.lane.flights.Unlock()
	return r.lane.sound
}
