package cache

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/flight"
)

// outcome is what the waiters of one miss get, beside any error.
type outcome[V any] struct {
	value V
	// hit is set if the store had a fresh entry.
	hit bool
	// fallback is what to return if the error is a passing one.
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

	c.flights.Lock()
	if e := c.hit(key); e != nil { // A load has just ended.
		c.flights.Unlock()
		return e.value, e.err
	}
	ticket := c.flights.Join(ctx, key, nil)
	if ticket.First {
		f := &fill[V]{cache: c, call: ticket.Call, load: load}
		f.fallback = c.memory.get(key)
		f.deadline, _ = ctx.Deadline()
		f.call.Draft(f.outcome)
		c.flights.Launch(ctx, []*flight.Call[string, outcome[V]]{f.call}, f.run, f.finish)
	}
	c.flights.Unlock()

	got, err := c.flights.Wait(ctx, ticket)
	if got.hit {
		c.hits.Add(1)
		return got.value, err
	}
	c.misses.Add(1)
	if err == nil || !c.usable(got.fallback) || !c.passing(err) {
		return got.value, err
	}
	if c.now() >= got.fallback.expires {
		c.stale.Add(1)
	}
	return got.fallback.value, nil
}

func (c *Cache[V]) usable(e *entry[V]) bool { return e != nil && e.err == nil && c.now() < e.discard }

// passing reports whether err says that the quota is spent, the server is down or time ran out.
func (c *Cache[V]) passing(err error) bool {
	code := c.retrier.Classify(err).Code
	return code == codes.ResourceExhausted || code == codes.Unavailable || code == codes.DeadlineExceeded
}

// fill is the work behind one miss: read the store, load, and keep the answer.
type fill[V any] struct {
	cache *Cache[V]
	call  *flight.Call[string, outcome[V]]
	load  func(context.Context) (V, error)
	// deadline is that of the caller who started it, or zero.
	deadline time.Time

	outcome[V]
	err error
	// keep is the entry to put in memory, of the given size.
	keep *entry[V]
	size int64
	// gone is set if the load found that the resource no longer exists.
	gone bool
}

func (f *fill[V]) run(ctx context.Context) {
	c, key := f.cache, f.call.Key
	var seen []byte
	var writable bool
	if c.shared != nil {
		f.fallback, seen, writable = c.shared.read(ctx, key, f.deadline)
		if e := f.fallback; e != nil && c.now() < e.expires {
			f.outcome, f.err = outcome[V]{value: e.value, hit: true}, e.err
			return
		}
		f.offer(f.fallback)
	}
	if f.err = ctx.Err(); f.err != nil {
		return
	}

	began := c.now()
	e := f.callLoad(ctx)
	switch {
	case c.shared == nil && e != nil:
		f.keep, f.size = e, sizeOf(key, e)
	case !writable:
	case e != nil && c.now()-began < markerLifetime:
		f.offer(e) // A slow write must not cost a caller its value.
		c.shared.write(ctx, key, e, seen, f.current)
	case f.gone && f.fallback != nil:
		c.shared.write(ctx, key, nil, seen, f.current)
	}
}

// callLoad returns the entry to keep, if any.
func (f *fill[V]) callLoad(ctx context.Context) *entry[V] {
	c := f.cache
	if !f.deadline.IsZero() && c.usable(f.fallback) {
		// Told the deadline, a retry layer fails at once rather than wait past
		// it. That harms no other waiter, as all of them get the stale value.
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, f.deadline)
		defer cancel()
	}
	c.loads.Add(1)
	value, err := f.load(flight.Keeping(ctx))
	now := c.now()
	if f.err = err; err == nil {
		f.value = value
		expires := later(now, c.lifetime)
		return &entry[V]{value: value, expires: expires, discard: later(expires, c.staleFor)}
	}
	c.loadErrors.Add(1)
	f.gone = c.retrier.Classify(err).Code == codes.NotFound
	if !f.gone || c.notFoundFor == 0 {
		return nil
	}
	expires := later(now, c.notFoundFor)
	return &entry[V]{err: err, expires: expires, discard: expires}
}

// offer makes e the answer for waiters whose deadline passes from now on.
func (f *fill[V]) offer(e *entry[V]) {
	f.cache.flights.Lock()
	defer f.cache.flights.Unlock()
	f.call.Draft(outcome[V]{fallback: e})
}

func (f *fill[V]) current() bool {
	f.cache.flights.Lock()
	defer f.cache.flights.Unlock()
	return f.call.Current()
}

// finish runs with the lock held, so no Drop can come between its check and its change.
func (f *fill[V]) finish(panicked error) {
	c := f.cache
	if panicked != nil {
		c.loadErrors.Add(1)
		return
	}
	if f.call.Current() {
		if f.keep != nil {
			c.memory.put(f.call.Key, f.keep, f.size, c.now())
		} else if f.gone {
			c.memory.remove(f.call.Key)
		}
	}
	c.flights.Finish(f.call, f.outcome, f.err)
}
