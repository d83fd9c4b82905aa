// Package batch saves requests by turning concurrent single gets into calls of an API's batch method:
//
//	docs := batch.New(20, func(ctx context.Context, names []string) ([]Doc, error) { ... })
//	doc, err := docs.Get(ctx, name)
//
// It never retries, so fetch through a client that does. It keeps no values either; for that, put
// package cache in front. A cache's load joins only a key that is still queued, so it never gets a
// value from before a Drop.
//
// # When a batch fails
//
// Many APIs fail a whole batch because of one bad key. So after NOT_FOUND or INVALID_ARGUMENT, a
// Batcher fetches parts of the batch until it has found that key, and only that key's callers get
// the error. In a batch of 20, one bad key costs at most 9 requests, or 2 with [Culprit]. Many bad
// keys cost up to about 35, and so does a NOT_FOUND caused by a wrong URL. Any other error goes to
// all of the batch's callers.
//
// INVALID_ARGUMENT may also mean that the request is wrong whatever its keys, as with a bad field
// mask. The Batcher fails the whole batch if four single keys fail with exactly the batch's error
// text, and the last of them is known to be valid. If it knows no valid key yet, it tries more
// single keys, but wastes at most 16 such requests in its life. After that, four invalid keys can
// fail the valid ones in their batch.
package batch

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/retry/retry/internal/flight"
	"github.com/retry/retry/internal/layer"
)

// ErrPanic is wrapped by the error that callers get when their fetch panics or calls
// runtime.Goexit. That error's text has the panic's value and stack.
var ErrPanic = flight.ErrPanic

var errUnequalKey = errors.New("batch: the key holds a NaN, and so equals no key")

// Batcher gathers keys into batches. It sends a full batch at once. Any other batch keeps filling
// until the earlier ones have ended, for at most [MaxWait], so batches grow just when the server is
// slow or the quota is spent.
//
// Callers of the same key share one value, and must not change what it points to. Make a Batcher
// with [New]. It is safe for concurrent use and needs no closing.
type Batcher[K comparable, V any] struct {
	settings
	invalid     error
	marker      layer.Marker
	fetch       func(context.Context, []K) ([]V, error)
	readCulprit func(error) (K, bool)
	// extraChecks counts the checks spent so far out of maxExtraChecks.
	extraChecks atomic.Int64
	// keepsOrder is set once fetch was seen to rewrite its keys without moving them.
	keepsOrder atomic.Bool

	// common is the only queue, unless callers are partitioned.
	common *queue[K, V]
	mu     sync.Mutex
	queues map[string]*queue[K, V]
}

// Result is the answer for one key.
type Result[V any] struct {
	Value V
	Err   error
}

// New returns a Batcher that calls fetch with 1 to size distinct keys. fetch must return one value
// for each key, in their order. It must only read, because a key may be fetched more than once. If
// size or fetch is invalid, every Get returns an error that says so.
//
// fetch should not change keys, so work on a copy. Otherwise the Batcher makes extra requests to
// match values to keys: it fetches each batch twice if they are sorted, and each key alone if some
// become equal. If it still can't match them, the batch fails.
//
// fetch's context is cancelled when every caller has left. It has no deadline, and unless you use
// [Partition] it has none of the callers' values, such as credentials.
func New[K comparable, V any](size int, fetch func(ctx context.Context, keys []K) ([]V, error), opts ...Option) *Batcher[K, V] {
	b := &Batcher[K, V]{fetch: fetch, queues: make(map[string]*queue[K, V])}
	b.settings, b.invalid = newSettings(size, opts)
	if fetch == nil {
		b.invalid = errors.Join(b.invalid, errors.New("batch: New needs a fetch function, not nil"))
	}
	var ok bool
	if b.readCulprit, ok = b.culprit.(func(error) (K, bool)); !ok && b.culprit != nil {
		b.invalid = errors.Join(b.invalid, fmt.Errorf("batch: Culprit needs a function that returns a %v", reflect.TypeFor[K]()))
	}
	b.common = newQueue(b, "")
	return b
}

// Get returns the value for key, fetched along with other callers' keys. If ctx ends first, Get
// returns at once and the batch goes on for the other callers.
func (b *Batcher[K, V]) Get(ctx context.Context, key K) (V, error) {
	if err := b.check(ctx, key); err != nil {
		var zero V
		return zero, err
	}
	q := b.enter(ctx)
	defer b.leave(q)
	var waiter [1]flight.Waiter[K, V]
	q.add(ctx, []K{key}, waiter[:])
	value, err := q.flights.Wait(ctx, waiter[0])
	b.marker.MarkIf(ctx, err)
	return value, err
}

// GetMany returns a result for each key, in their order. There may be any
// number of keys, and repeats are fetched once.
func (b *Batcher[K, V]) GetMany(ctx context.Context, keys []K) []Result[V] {
	results := make([]Result[V], len(keys))
	if err := b.check(ctx, keys...); err != nil {
		for i := range results {
			results[i].Err = err
		}
		return results
	}
	q := b.enter(ctx)
	defer b.leave(q)
	waiters := make([]flight.Waiter[K, V], len(keys))
	q.add(ctx, keys, waiters)
	for i, w := range waiters {
		if ctx.Err() != nil {
			// Leave all keys at once, or batches could still go out for the later ones.
			q.abandon(ctx, waiters[i:], results[i:])
			break
		}
		results[i].Value, results[i].Err = q.flights.Wait(ctx, w)
		b.marker.MarkIf(ctx, results[i].Err)
	}
	return results
}

func (b *Batcher[K, V]) check(ctx context.Context, keys ...K) error {
	if b.invalid != nil {
		return b.invalid
	}
	for _, key := range keys {
		if key != key { //nolint:gocritic // Such a key could never be removed from a map.
			return errUnequalKey
		}
	}
	return flight.ContextError(ctx)
}

// enter returns the caller's queue, which lasts until its last caller leaves.
func (b *Batcher[K, V]) enter(ctx context.Context) *queue[K, V] {
	if b.partition == nil {
		return b.common
	}
	name := b.partition(ctx)
	b.mu.Lock()
	defer b.mu.Unlock()
	q := b.queues[name]
	if q == nil {
		name = strings.Clone(name) // The queue may outlast this caller.
		q = newQueue(b, name)
		b.queues[name] = q
	}
	q.callers++
	return q
}

func (b *Batcher[K, V]) leave(q *queue[K, V]) {
	if q == b.common {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if q.callers--; q.callers == 0 {
		delete(b.queues, q.name)
	}
}
