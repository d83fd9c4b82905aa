// Package cache saves requests by remembering their answers. A [Cache] wraps a call of any kind,
// under a key that you choose:
//
//	pages := cache.New[Doc](time.Hour)
//	doc, err := pages.Get(ctx, name, func(ctx context.Context) (Doc, error) { return fetch(ctx, name) })
//
// The function that gets a missing value is called a load. Callers that miss at the same time share
// one load. The cache never retries, so load through a client that does.
//
// Every caller of a key gets the same value. So the key must include everything that the answer
// depends on, such as the credential and the field mask; see [Key].
package cache

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/flight"
	"github.com/retry/retry/internal/layer"
)

// ErrPanic is wrapped by the error that callers get when their load panics or calls runtime.Goexit.
// That error's text has the panic's value and stack.
var ErrPanic = flight.ErrPanic

// Cache is a read-through cache of values of type V, in bounded memory or in a
// [Store]. Callers share the values, and must not change what they point to.
// A Cache is made by [New], is safe for concurrent use and needs no closing.
type Cache[V any] struct {
	settings
	invalid error
	marker  layer.Marker
	// epoch is what the times in entries count from.
	epoch  time.Time
	remote *remote[V]
	memory memory[V]
	// sizeOf is the function given to WithSize, if any.
	sizeOf func(V) int64
	// loadTime is how long the last good load took. It is kept only with ServeStale.
	loadTime atomic.Int64
	counters
	// The lock of flights also guards changes to memory.
	flights flight.Group[string, outcome[V]]
}

// entry is a value, or a remembered NOT_FOUND.
type entry[V any] struct {
	expires time.Duration // when it stops being fresh
	err     error
	value   V
	discard time.Duration // when it is too old even to be served stale
}

// New returns a cache whose values are fresh for lifetime after they are loaded.
func New[V any](lifetime time.Duration, opts ...Option) *Cache[V] {
	c := new(Cache[V])
	c.settings, c.invalid = newSettings(lifetime, opts)
	c.epoch, c.flights.Clock = c.clock.Now(), c.clock
	c.memory.init(c.maxEntries, c.maxBytes)
	chosen, ok := c.codec.(codec[V])
	if c.codec == nil {
		chosen = defaultCodec[V]()
	} else if !ok {
		c.invalid = errors.Join(c.invalid, fmt.Errorf("cache: WithCodec needs functions for %v", reflect.TypeFor[V]()))
	}
	if c.sizeOf, ok = c.size.(func(V) int64); !ok && c.size != nil {
		c.invalid = errors.Join(c.invalid, fmt.Errorf("cache: WithSize needs a function for %v", reflect.TypeFor[V]()))
	}
	if c.store != nil {
		c.remote = &remote[V]{cache: c, codec: chosen, writing: make(map[string]chan struct{})}
	}
	return c
}

// Get returns the fresh value for key, or else calls load and keeps its value. A fresh value in
// memory is returned even if ctx has ended.
//
// Callers that miss at the same time share the first one's load. It runs in its own goroutine with
// that caller's context values, and is cancelled only when every caller has left. So load must use
// the context that it is given, and must not Get its own key. With [ServeStale] it may go on for
// 30 s after the callers have left. Once the first caller has been gone for 30 s, new callers start
// another load, in case that one hangs.
func (c *Cache[V]) Get(ctx context.Context, key string, load func(ctx context.Context) (V, error)) (V, error) {
	if e := c.hit(key); e != nil {
		return e.value, e.err
	}
	return c.fetch(ctx, key, load)
}

// Wrap returns load with the cache in front. Use it for a load that needs only the key, such as a
// Batcher's Get. A hit through it allocates nothing, whereas Go allocates a closure each time you
// pass one to [Cache.Get].
func (c *Cache[V]) Wrap(load func(ctx context.Context, key string) (V, error)) func(ctx context.Context, key string) (V, error) {
	return func(ctx context.Context, key string) (V, error) {
		if e := c.hit(key); e != nil {
			return e.value, e.err
		}
		return c.fetch(ctx, key, func(ctx context.Context) (V, error) { return load(ctx, key) })
	}
}

func (c *Cache[V]) fetch(ctx context.Context, key string, load func(ctx context.Context) (V, error)) (V, error) {
	value, err := c.miss(ctx, key, load)
	c.marker.MarkIf(ctx, err)
	return value, err
}

func (c *Cache[V]) hit(key string) *entry[V] {
	e := c.memory.get(key)
	if e == nil || c.now() >= e.expires {
		return nil
	}
	c.hits.Add(1)
	return e
}

// Drop forgets key. Loads that are running still answer their callers, but their values are not
// kept, and later Gets don't share them.
//
// With a [Store], an error means that the store may still have the entry. A load in another process
// can undo a drop, but only if the drop lands in the one round trip between that load's last check
// and its write.
func (c *Cache[V]) Drop(ctx context.Context, key string) error {
	if c.invalid != nil {
		return c.invalid
	}
	c.forget(key)
	if c.remote == nil {
		return nil
	}
	defer c.forget(key) // A Get may read the old entry before the store has dropped it.
	return c.remote.drop(ctx, key)
}

func (c *Cache[V]) forget(key string) {
	c.flights.Lock()
	defer c.flights.Unlock()
	c.flights.Forget(key)
	c.memory.remove(key)
}

func (c *Cache[V]) now() time.Duration { return c.clock.Since(c.epoch) }

// Key joins parts so that different parts never give the same key. Pass everything that the answer depends
// on: the name, the field mask, and the user or credential unless every caller may see the same value.
func Key(parts ...string) string {
	size := 0
	for _, part := range parts {
		size += len(part) + len("999:")
	}
	var key strings.Builder
	key.Grow(size)
	for _, part := range parts {
		key.WriteString(strconv.Itoa(len(part)))
		key.WriteByte(':')
		key.WriteString(part)
	}
	return key.String()
}

// later adds d, which isn't negative, to t without wrapping.
func later(t, d time.Duration) time.Duration {
	if t+d < t {
		return math.MaxInt64
	}
	return t + d
}
