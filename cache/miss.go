package cache

import (
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/flight"
)

// outcome is what the waiters of one miss get, beside any error.
type outcome[V any] struct {
	value V
	// hit is set if the store had a fresh entry.
	hit bool
	// fallback is the stale entry to return if the error is temporary.
	fallback *entry[V]
}

func (c *Cache[V]) miss(ctx context.Context, key string, load func(context.Context) (V, error)) (V, error) {
	var zero V
	if c.invalid != nil {
		return zero, c.invalid
	}
	if load == nil {
		return zero, errors.New("cache: Get needs a load function, not nil")
	}
	if err := flight.ContextError(ctx); err != nil {
		c.misses.Add(1)
		return zero, err
	}

	waiter, e := c.join(ctx, key, load)
	if e != nil {
		return e.value, e.err
	}
	got, err := c.flights.Wait(ctx, waiter)
	if got.hit {
		c.hits.Add(1)
		return got.value, err
	}
	c.misses.Add(1)
	if err == nil || !c.usable(got.fallback) || !c.temporary(err) {
		return got.value, err
	}
	if c.now() >= got.fallback.expires {
		c.stale.Add(1)
	}
	return got.fallback.value, nil
}

// join returns a place among the waiters for key, or the entry of a load that has just ended.
func (c *Cache[V]) join(ctx context.Context, key string, load func(context.Context) (V, error)) (waiter flight.Waiter[string, outcome[V]], fresh *entry[V]) {
	deadline, _ := ctx.Deadline()
	c.flights.Lock()
	defer c.flights.Unlock()
	old := c.memory.get(key)
	if old != nil && c.now() < old.expires {
		c.hits.Add(1)
		return waiter, old
	}
	hasStale := c.usable(old)
	if waiter = c.flights.Join(ctx, key, nil); waiter.First {
		f := &fill[V]{cache: c, load: load, deadline: deadline}
		f.calls[0], f.fallback = waiter.Call, old
		waiter.Draft(f.outcome, hasStale)
		c.flights.Launch(ctx, f.calls[:], f)
	}
	return waiter, nil
}

func (c *Cache[V]) usable(e *entry[V]) bool { return e != nil && e.err == nil && c.now() < e.discard }

// temporary reports whether err says that the quota is spent, the server is down or time ran out.
func (c *Cache[V]) temporary(err error) bool {
	f := c.retrier.Classify(err)
	return f.Code == codes.ResourceExhausted || f.Code == codes.Unavailable || f.Code == codes.DeadlineExceeded ||
		f.Code == codes.Unknown && f.Transient // It is marked with retry.After.
}
