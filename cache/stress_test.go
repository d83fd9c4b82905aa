package cache_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/cache"
)

// faults makes the functions that a user gives to a cache misbehave at random.
type faults struct {
	mu      sync.Mutex
	random  *rand.Rand
	healed  atomic.Bool
	running atomic.Int64
}

func (f *faults) roll(n int) int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.random.IntN(n)
}

func (f *faults) upTo(ms int) time.Duration { return time.Duration(1+f.roll(ms)) * time.Millisecond }

func (f *faults) crash() {
	if f.healed.Load() {
		return
	}
	switch f.roll(20) {
	case 0:
		panic("bug")
	case 1:
		runtime.Goexit()
	}
}

func (f *faults) call(ctx context.Context) error {
	f.running.Add(1)
	defer f.running.Add(-1)
	if f.healed.Load() {
		return nil
	}
	f.crash()
	switch f.roll(12) {
	case 0:
		return hang(ctx)
	case 1:
		return errUnavailable
	case 2:
		return errNotFound
	}
	return sleep(ctx, f.upTo(100))
}

func (f *faults) options() (opts []cache.Option) {
	for _, opt := range []cache.Option{
		cache.ServeStale(f.upTo(2000)),
		cache.RememberNotFound(f.upTo(100)),
		cache.MaxEntries(1 + f.roll(3)),
		cache.WithStore(&mapStore{beforeGet: f.call, beforeSet: f.call}, "test"),
		cache.OnStoreError(func(error) { f.crash() }),
		cache.WithSize(func(string) int64 { f.crash(); return 1 }),
		cache.WithCodec(
			func(v string) ([]byte, error) { f.crash(); return []byte(v), nil },
			func(data []byte) (string, error) { f.crash(); return string(data), nil }),
	} {
		if f.roll(2) == 0 {
			opts = append(opts, opt)
		}
	}
	return opts
}

// A bubble fails if any call or goroutine is left blocked.
func TestRandomCallersAndFaultsLeaveNothingBehind(t *testing.T) {
	for seed := range uint64(300) {
		synctest.Test(t, func(t *testing.T) { stress(t, seed) })
	}
}

func stress(t *testing.T, seed uint64) {
	const keys = 4
	f := &faults{random: rand.New(rand.NewPCG(seed, 0))}
	c := cache.New[string](f.upTo(200), f.options()...)
	read := c.Wrap(func(ctx context.Context, key string) (string, error) { return key, f.call(ctx) })

	var callers sync.WaitGroup
	for range 40 {
		callers.Go(func() {
			time.Sleep(f.upTo(1000))
			key, limit, began := strconv.Itoa(f.roll(keys)), f.upTo(300), time.Now()
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(limit, cancel).Stop()
			if f.roll(3) > 0 {
				ctx = within(t, limit)
			}
			if f.roll(8) == 0 {
				// Drop runs OnStoreError in its caller's goroutine.
				defer func() { assert.Contains(t, []any{nil, "bug"}, recover(), "seed %d", seed) }()
				_ = c.Drop(ctx, key)
			} else if got, err := read(ctx, key); err == nil {
				assert.Equal(t, key, got, "seed %d", seed)
			} else if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) {
				assert.ErrorIs(t, err, ctx.Err(), "seed %d: another caller's context ended", seed)
			}
			assert.LessOrEqual(t, time.Since(began), limit, "seed %d", seed)
		})
	}
	callers.Wait()
	time.Sleep(32 * time.Second)
	assert.Zero(t, f.running.Load(), "seed %d", seed)

	f.healed.Store(true)
	began := time.Now()
	for key := range keys {
		require.NoError(t, c.Drop(t.Context(), strconv.Itoa(key)), "seed %d", seed)
	}
	assert.Zero(t, c.Stats().Entries+c.Stats().Bytes, "seed %d", seed)
	for key := range keys {
		_, err := read(t.Context(), strconv.Itoa(key))
		require.NoError(t, err, "seed %d", seed)
	}
	assert.Zero(t, time.Since(began), "seed %d", seed)
}
