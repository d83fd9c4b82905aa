package batch

import (
	"context"
	"math/bits"
	"slices"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/flight"
)

const (
	// spotChecks is how many single keys must fail with their batch's error before the whole
	// request counts as invalid. The last of them is a key that is known to be valid.
	spotChecks = 4
	// maxExtraChecks bounds the further single keys that a Batcher tries, over its whole life, when
	// it knows no valid key. A run of checks that finds a valid key is not counted.
	maxExtraChecks = 16
	// culpritsPerHalving is how many keys Culprit may name before the search halves its groups.
	// Sending all the other keys again after each one would take quadratic time.
	culpritsPerHalving = 20
)

// search finds the keys that made the batch fail, and fetches the others. It fetches half of a
// group that failed. If that half succeeds, the bad key is in the other half. A key gets the error
// only if it fails alone, or Culprit names it.
func (r *request[K, V]) search(ctx context.Context, err error) {
	var suspects []*flight.Call[K, V]
	group, rest := r.calls, slices.Clone(r.calls)
	good, bad, named := 0, 0, 0
	for round := 0; ; round++ {
		switch code := r.code(err); {
		case err == nil:
			good += len(group)
		case code != codes.NotFound && code != codes.InvalidArgument:
			r.fail(r.calls, err)
			return
		case r.failCulprit(group, err):
			suspects, named = nil, named+1
		case len(group) == 1:
			r.fail(group, err)
			suspects, bad = nil, bad+1
		// Only INVALID_ARGUMENT may be blamed on the whole request. NOT_FOUND must be confirmed for
		// each key, because callers act on it and caches keep it.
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
		} else {
			// Where many keys are bad, large groups would only fail again.
			limit := 1 + good/max(1, bad+named)
			if bad <= 1 {
				limit += len(r.calls) >> (named / culpritsPerHalving)
			}
			if rest, group = r.next(rest, limit); len(group) == 0 {
				return
			}
		}
		err = r.fetch(ctx, group)
	}
}

// next drops answered calls from the head of rest, and returns up to limit others.
func (r *request[K, V]) next(rest []*flight.Call[K, V], limit int) (_, group []*flight.Call[K, V]) {
	r.queue.flights.Lock()
	defer r.queue.flights.Unlock()
	rest, n := gather(rest, limit)
	return rest, rest[:n]
}

// sharedFault checks single keys to see whether the request is invalid whatever its keys, as with a
// wrong field mask. If so, it returns the error that all callers should get.
func (r *request[K, V]) sharedFault(ctx context.Context, batchErr error) error {
	extraChecks, borrowed := &r.queue.batcher.extraChecks, int64(0)
	for i := uint8(0); ; i++ {
		left := r.wanted(r.calls)
		if len(left) == 0 {
			return nil
		}
		// Bad keys tend to be neighbours, so spread the checks out: at 0, 1/2, 1/4, 3/4 and so on.
		sample := left[len(left)*int(bits.Reverse8(i))/256:][:1]
		valid := r.validKey()
		decisive := valid != nil && i >= spotChecks-1
		if decisive && len(left) > 1 {
			sample = []*flight.Call[K, V]{{Key: *valid}}
		} else if !decisive && i >= spotChecks {
			if extraChecks.Add(1) > maxExtraChecks {
				extraChecks.Add(-1)
				return batchErr
			}
			borrowed++
		}
		err := r.fetch(ctx, sample)
		if err != nil {
			if code := r.code(err); code != codes.InvalidArgument && code != codes.NotFound {
				extraChecks.Add(-borrowed)
				return err
			}
			r.fail(sample, err)
		}
		if err == nil || err.Error() != batchErr.Error() {
			extraChecks.Add(-borrowed)
			return nil
		}
		if decisive {
			return batchErr
		}
	}
}

func (r *request[K, V]) code(err error) codes.Code { return r.queue.batcher.retrier.Classify(err).Code }

// failCulprit gives err to the key that it names, and reports whether there is one.
func (r *request[K, V]) failCulprit(group []*flight.Call[K, V], err error) bool {
	readCulprit := r.queue.batcher.readCulprit
	if readCulprit == nil {
		return false
	}
	key, ok := readCulprit(err)
	i := slices.IndexFunc(group, func(call *flight.Call[K, V]) bool { return call.Key == key })
	if !ok || i < 0 {
		return false
	}
	r.fail(group[i:i+1], err)
	return true
}

func (r *request[K, V]) wanted(calls []*flight.Call[K, V]) []*flight.Call[K, V] {
	r.queue.flights.Lock()
	defer r.queue.flights.Unlock()
	return slices.DeleteFunc(slices.Clone(calls), func(call *flight.Call[K, V]) bool { return !call.Wanted() })
}

func (r *request[K, V]) validKey() *K {
	r.queue.flights.Lock()
	defer r.queue.flights.Unlock()
	return r.queue.valid
}
