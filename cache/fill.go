package cache

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/flight"
)

// fill is the work behind one miss: read the store, load, and keep the answer.
type fill[V any] struct {
	cache *Cache[V]
	calls [1]*flight.Call[string, outcome[V]]
	load  func(context.Context) (V, error)
	// deadline is that of the caller who started it, or zero.
	deadline time.Time

	outcome[V]
	err error
	// keep is what to put in memory.
	keep *slot[V]
	// gone is set if the load found that the resource no longer exists.
	gone bool
}

func (f *fill[V]) call() *flight.Call[string, outcome[V]] { return f.calls[0] }

// Run does the work, without the lock.
func (f *fill[V]) Run(ctx context.Context) {
	c := f.cache
	if c.remote != nil {
		f.runWithStore(ctx)
	} else if e, ok := f.loadEntry(ctx); ok {
		flight.CloneString(&e.value)
		f.keep = c.memory.newSlot(f.call().Key, e)
		f.keep.size = entrySize(f.keep, c.sizeOf)
	}
}

func (f *fill[V]) runWithStore(ctx context.Context) {
	c, key := f.cache, f.call().Key
	stored, seen, writable := c.remote.read(ctx, key, f.deadline)
	if stored != nil && c.now() < stored.expires {
		f.outcome, f.err = outcome[V]{value: stored.value, hit: true}, stored.err
		return
	}
	f.fallback = stored
	f.offer(stored)

	began := c.now()
	switch e, ok := f.loadEntry(ctx); {
	case !writable:
	case ok && c.now()-began < markerLifetime:
		f.offer(&e) // A slow write must not cost a caller its value.
		c.remote.write(ctx, key, &e, seen, f.current)
	case f.gone && stored != nil:
		c.remote.write(ctx, key, nil, seen, f.current)
	}
}

// loadEntry returns the entry to keep, if there is one.
func (f *fill[V]) loadEntry(ctx context.Context) (e entry[V], ok bool) {
	c := f.cache
	if f.err = ctx.Err(); f.err != nil {
		return e, false
	}
	if !f.loadBeforeDeadline(ctx) {
		f.callLoad(ctx)
	}
	if f.err == nil {
		e.value, e.expires = f.value, later(c.now(), c.lifetime)
		e.discard = later(e.expires, c.staleFor)
		return e, true
	}
	f.gone = c.retrier.Classify(f.err).Code == codes.NotFound
	expires := later(c.now(), c.notFoundFor)
	return entry[V]{err: f.err, expires: expires, discard: expires}, f.gone && c.notFoundFor > 0
}

// loadBeforeDeadline reloads a stale value under the first caller's deadline, if loads have been
// quick enough for that. A retrying client then fails at once instead of waiting past the deadline,
// so the stale value is served promptly. It reports false if the load must still be run without the
// deadline, since other callers may have more time.
func (f *fill[V]) loadBeforeDeadline(ctx context.Context) bool {
	c := f.cache
	if f.deadline.IsZero() || !c.usable(f.fallback) || time.Until(f.deadline)/2 < time.Duration(c.loadTime.Load()) {
		return false
	}
	limited, cancel := context.WithDeadline(ctx, f.deadline)
	defer cancel()
	if f.callLoad(limited); f.err == nil || ctx.Err() != nil {
		return true
	}
	// An unknown error may also be due to the deadline: a server or a rate limiter can give up early.
	code := c.retrier.Classify(f.err).Code
	return time.Until(f.deadline) > 0 && code != codes.DeadlineExceeded && code != codes.Unknown
}

func (f *fill[V]) callLoad(ctx context.Context) {
	c := f.cache
	c.loads.Add(1)
	var began time.Time
	if c.staleFor > 0 {
		began = time.Now() // Deadlines are in real time whatever the cache's clock.
	}
	value, err := f.load(ctx)
	if f.err = err; err != nil {
		c.loadErrors.Add(1)
		return
	}
	f.value = value
	if c.staleFor > 0 {
		c.loadTime.Store(int64(time.Since(began)))
	}
}

// offer sets the stale value for any waiter whose deadline passes before the load ends.
func (f *fill[V]) offer(e *entry[V]) {
	usable := f.cache.usable(e)
	f.cache.flights.Lock()
	defer f.cache.flights.Unlock()
	f.call().Draft(outcome[V]{fallback: e}, usable)
}

func (f *fill[V]) current() bool {
	f.cache.flights.Lock()
	defer f.cache.flights.Unlock()
	return f.call().Current()
}

// Done runs with the lock held, so no Drop can come between its check and its change.
func (f *fill[V]) Done(panicked error) {
	c := f.cache
	if panicked != nil {
		c.loadErrors.Add(1)
		return
	}
	if f.call().Current() {
		if f.keep != nil {
			c.memory.put(f.call().Key, f.keep, c.now())
		} else if f.gone {
			c.memory.remove(f.call().Key)
		}
	}
	c.flights.Finish(f.call(), f.outcome, f.err)
}
