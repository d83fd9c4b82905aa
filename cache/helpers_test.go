package cache_test

import (
	"bytes"
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/cache"
)

var (
	errNotFound    = status.Error(codes.NotFound, "no such page")
	errUnavailable = status.Error(codes.Unavailable, "down")
)

// mapStore is a Store whose calls can be slowed or failed.
type mapStore struct {
	beforeGet, afterGet, beforeSet func(context.Context) error

	mu      sync.Mutex
	entries map[string]stored
}

type stored struct {
	value []byte
	at    time.Time
	ttl   time.Duration
}

func call(ctx context.Context, hook func(context.Context) error) error {
	if hook == nil {
		return nil
	}
	return hook(ctx)
}

func (s *mapStore) Get(ctx context.Context, key string) ([]byte, bool, error) {
	if err := call(ctx, s.beforeGet); err != nil {
		return nil, false, err
	}
	s.mu.Lock()
	e, ok := s.entries[key]
	s.mu.Unlock()
	return bytes.Clone(e.value), ok && time.Since(e.at) < e.ttl, call(ctx, s.afterGet)
}

func (s *mapStore) Set(ctx context.Context, key string, value []byte, ttl time.Duration) error {
	if err := call(ctx, s.beforeSet); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.entries == nil {
		s.entries = make(map[string]stored)
	}
	s.entries[key] = stored{bytes.Clone(value), time.Now(), ttl}
	return nil
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

type loader = func(context.Context) (string, error)

func gives(value string) loader                 { return func(context.Context) (string, error) { return value, nil } }
func fails(err error) loader                    { return func(context.Context) (string, error) { return "", err } }
func hangs(ctx context.Context) (string, error) { return "", hang(ctx) }

func givesAfter(d time.Duration, value string) loader {
	return func(ctx context.Context) (string, error) { return value, sleep(ctx, d) }
}

type answer struct {
	value string
	err   error
}

func get(ctx context.Context, c *cache.Cache[string], load loader) answer {
	value, err := c.Get(ctx, "key", load)
	return answer{value, err}
}

func expect(t *testing.T, want string, c *cache.Cache[string], load loader) {
	t.Helper()
	assert.Equal(t, answer{value: want}, get(t.Context(), c, load))
}

// start returns once the Get has ended or is waiting.
func start(ctx context.Context, c *cache.Cache[string], load loader) <-chan answer {
	done := make(chan answer, 1)
	go func() { done <- get(ctx, c, load) }()
	synctest.Wait()
	return done
}

func within(t *testing.T, d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), d)
	t.Cleanup(cancel)
	return ctx
}

// opener makes a cache with a lifetime of an hour.
type opener func(...cache.Option) *cache.Cache[string]

func over(store cache.Store) opener {
	return func(opts ...cache.Option) *cache.Cache[string] {
		return cache.New[string](time.Hour, append(opts, cache.WithStore(store, "test"))...)
	}
}

// everywhere runs test in virtual time, in memory and over a store.
func everywhere(t *testing.T, test func(*testing.T, opener)) {
	t.Run("memory", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			test(t, func(opts ...cache.Option) *cache.Cache[string] { return cache.New[string](time.Hour, opts...) })
		})
	})
	t.Run("store", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) { test(t, over(new(mapStore))) })
	})
}
