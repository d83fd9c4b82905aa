package cache

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"reflect"
	"sync"
	"time"

	"github.com/retry/retry/internal/flight"
	"github.com/retry/retry/internal/private"
)

// markerLifetime is how long the store remembers a Drop. A load that takes longer is not stored, as
// it could have missed one.
const markerLifetime = time.Hour

// remote keeps a cache's entries in its Store.
type remote[V any] struct {
	cache *Cache[V]
	codec codec[V]
	// A store may well read but not write.
	reads, writes health

	mu sync.Mutex
	// writing has, for each key being written, a channel that closes afterwards.
	writing map[string]chan struct{}
}

func (s *remote[V]) storeKey(key string) string {
	sum := sha256.Sum256([]byte(Key(reflect.TypeFor[V]().String(), key)))
	return s.cache.namespace + ":" + hex.EncodeToString(sum[:])
}

// read returns key's entry, if it has a readable one, and the record as found. If ok is false the
// store could not be read, and nothing may be written to it. read leaves at least half of the time
// before deadline for a load.
func (s *remote[V]) read(ctx context.Context, key string, deadline time.Time) (e *entry[V], record []byte, ok bool) {
	timeout := s.cache.storeTimeout
	if !deadline.IsZero() {
		timeout = min(timeout, time.Until(deadline)/2)
	}
	if now := s.cache.now(); !private.HasOwnBreaker(s.cache.store) && (s.reads.hung(now, timeout) || s.writes.hung(now, timeout)) {
		return nil, nil, false
	}
	record, err := s.get(ctx, s.storeKey(key), timeout)
	if err == nil && record != nil {
		_ = s.guard(ctx, "decode an entry", func() (err error) {
			e, err = s.decode(record)
			return err
		})
	}
	return e, record, err == nil
}

// write stores e, or a marker if e is nil, unless the key was dropped or written since seen was
// read. current reports false if this process has dropped the key. Another process's drop is missed
// only if it lands between the Get and the Set here.
func (s *remote[V]) write(ctx context.Context, key string, e *entry[V], seen []byte, current func() bool) {
	c := s.cache
	var record []byte
	ttl := markerLifetime
	switch {
	case e == nil:
		record = newMarker(c.clock.Now())
	case e.err != nil:
		ttl = c.notFoundFor
	default:
		ttl = later(c.lifetime, c.staleFor)
	}
	if e != nil && s.guard(ctx, "encode a value", func() (err error) {
		record, err = s.encode(e)
		return err
	}) != nil {
		return
	}

	unlock, err := s.lock(ctx, key)
	if err != nil {
		return
	}
	defer unlock()
	name := s.storeKey(key)
	found, err := s.get(ctx, name, c.storeTimeout)
	if err == nil && (found == nil || bytes.Equal(found, seen)) && current() {
		// A write that was cut short could land after a later Drop.
		_ = s.set(context.WithoutCancel(ctx), name, record, ttl)
	}
}

func (s *remote[V]) drop(ctx context.Context, key string) error {
	unlock, err := s.lock(ctx, key)
	if err != nil {
		return err
	}
	defer unlock()
	return s.set(ctx, s.storeKey(key), newMarker(s.cache.clock.Now()), markerLifetime)
}

// lock waits until no other goroutine is writing key.
func (s *remote[V]) lock(ctx context.Context, key string) (unlock func(), err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for other := s.writing[key]; other != nil; other = s.writing[key] {
		s.mu.Unlock()
		select {
		case <-other:
		case <-ctx.Done():
		}
		s.mu.Lock()
		if err := flight.ContextError(ctx); err != nil {
			return nil, err
		}
	}
	done := make(chan struct{})
	s.writing[key] = done
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.writing, key)
		close(done)
	}, nil
}

// get returns nil if the store has nothing under name.
func (s *remote[V]) get(ctx context.Context, name string, timeout time.Duration) (record []byte, err error) {
	err = s.ask(ctx, "read the store", timeout, &s.reads, func(ctx context.Context) error {
		value, found, err := s.cache.store.Get(ctx, name)
		if found && err == nil {
			record = value
		}
		return err
	})
	return record, err
}

func (s *remote[V]) set(ctx context.Context, name string, record []byte, ttl time.Duration) error {
	return s.ask(ctx, "write the store", s.cache.storeTimeout, &s.writes, func(ctx context.Context) error {
		return s.cache.store.Set(ctx, name, record, ttl)
	})
}

func (s *remote[V]) ask(ctx context.Context, what string, timeout time.Duration, h *health, call func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	mark := h.answers.Load()
	err := s.guard(ctx, what, func() error { return call(limited) })
	if err == nil {
		h.answered()
	} else if ctx.Err() == nil && limited.Err() != nil {
		h.timedOut(mark, s.cache.now(), timeout)
	}
	return err
}

// guard runs a step of the store or the codec, and reports its error or panic.
func (s *remote[V]) guard(ctx context.Context, what string, step func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("panic: %v", value)
		}
		if err == nil {
			return
		}
		err = fmt.Errorf("cache: %s: %w", what, err)
		if ctx.Err() == nil { // Otherwise the callers left, and the store is not at fault.
			s.cache.storeErrors.Add(1)
			if report := s.cache.onStoreError; report != nil {
				report(err)
			}
		}
	}()
	return step()
}
