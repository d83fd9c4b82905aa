package batch

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/retry/retry/internal/flight"
)

var errReordered = errors.New("batch: fetch reordered its keys, so its values can't be matched to them; reorder a copy")

// fetchInOrder returns a value for each call, and the calls in the values' order.
//
// If fetch moves its keys, its values may be in the old order or in the new,
// and a wrong guess would give one caller another's value.
func (b *Batcher[K, V]) fetchInOrder(ctx context.Context, calls []*flight.Call[K, V]) ([]*flight.Call[K, V], []V, error) {
	keys, values, err := b.fetchOnce(ctx, calls)
	if err != nil || len(calls) == 1 || inOrder(calls, keys) {
		return calls, values, err
	}
	position := make(map[K]int, len(keys))
	for i, key := range keys {
		position[key] = i
	}
	if len(position) < len(keys) { // fetch used the slice as scratch space.
		return calls, values, nil
	}
	moved := make([]*flight.Call[K, V], len(calls))
	for _, call := range calls {
		i, ok := position[call.Key]
		if !ok {
			return calls, values, b.checkRewrite(ctx, calls, keys)
		}
		moved[i] = call
	}
	// Keys that are sorted already stay where they are, and then both orders agree.
	if keys, values, err = b.fetchOnce(ctx, moved); err == nil && !inOrder(moved, keys) {
		err = errReordered
	}
	return moved, values, err
}

// checkRewrite fails if fetch, which turned the calls' keys into rewritten, also
// moves them. If it doesn't, rotating what goes in rotates what comes out.
func (b *Batcher[K, V]) checkRewrite(ctx context.Context, calls []*flight.Call[K, V], rewritten []K) error {
	if b.keepsOrder.Load() {
		return nil
	}
	keys, _, err := b.fetchOnce(ctx, slices.Concat(calls[1:], calls[:1]))
	if err != nil {
		return err
	}
	if !slices.Equal(keys, slices.Concat(rewritten[1:], rewritten[:1])) {
		return errReordered
	}
	b.keepsOrder.Store(true)
	return nil
}

// fetchOnce also returns the keys, as fetch left them.
func (b *Batcher[K, V]) fetchOnce(ctx context.Context, calls []*flight.Call[K, V]) ([]K, []V, error) {
	keys := make([]K, len(calls))
	for i, call := range calls {
		keys[i] = call.Key
	}
	values, err := b.fetch(ctx, keys)
	if err == nil && len(values) != len(keys) {
		err = fmt.Errorf("batch: fetch returned %d values for %d keys; it must return one for each, in order", len(values), len(keys))
	}
	return keys, values, err
}

func inOrder[K comparable, V any](calls []*flight.Call[K, V], keys []K) bool {
	return slices.EqualFunc(calls, keys, func(call *flight.Call[K, V], key K) bool { return call.Key == key })
}
