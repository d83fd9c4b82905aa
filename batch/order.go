package batch

import (
	"cmp"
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
	var zero K
	if _, cleared := position[zero]; cleared && len(position) == 1 {
		return calls, values, nil
	}
	moved := make([]*flight.Call[K, V], len(calls))
	for _, call := range calls {
		i, ok := position[call.Key]
		switch {
		case ok:
			moved[i] = call
		// fetch rewrote its keys. checkRewrite can't see a move if some are now equal, or if there
		// are only two: rotating a pair is the same as reversing it.
		case len(position) < len(keys) || len(keys) == 2 && !b.keepsOrder.Load():
			values, err = b.fetchEach(ctx, calls)
			return calls, values, err
		default:
			return calls, values, b.checkRewrite(ctx, calls, keys)
		}
	}
	// fetch sorted its keys. Fetch again in that order, so that the old order and the new are the same.
	if keys, values, err = b.fetchOnce(ctx, moved); err == nil && !inOrder(moved, keys) {
		err = errReordered
	}
	return moved, values, err
}

// checkRewrite is for a fetch that changed the calls' keys into rewritten. It returns an error if
// fetch also moves keys. To find out, it fetches with the keys rotated by one: if fetch moves
// nothing, the rewritten keys come out rotated by one too.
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

// fetchEach asks for one key at a time, which leaves no doubt about the order.
func (b *Batcher[K, V]) fetchEach(ctx context.Context, calls []*flight.Call[K, V]) (values []V, _ error) {
	for i := range calls {
		_, one, err := b.fetchOnce(ctx, calls[i:i+1])
		if err = cmp.Or(err, ctx.Err()); err != nil {
			return nil, err
		}
		values = append(values, one[0])
	}
	return values, nil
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
