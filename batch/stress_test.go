package batch_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/batch"
	"github.com/retry/retry/cache"
)

func heap() (live, allocated int64) {
	runtime.GC()
	runtime.GC() // Pools last for two collections.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc), int64(stats.TotalAlloc)
}

func TestTheWorkForABatchOfBadKeysIsLinear(t *testing.T) {
	culprit := batch.Culprit(func(err error) (int, bool) {
		e, ok := errors.AsType[keyError](err)
		return e.key, ok
	})
	for name, option := range map[string]batch.Option{"search": nil, "culprit": culprit} {
		for _, every := range []int{1, 2, 10} {
			// Bytes allocated stand for the work, as each pass over the keys copies them.
			work := func(size int) int64 {
				b := batch.New(size, func(_ context.Context, keys []int) ([]int, error) {
					if i := slices.IndexFunc(keys, func(key int) bool { return key%every == 0 }); i >= 0 {
						return nil, keyError{keys[i], codes.NotFound}
					}
					return keys, nil
				}, option)
				_, before := heap()
				results := b.GetMany(t.Context(), upTo(size))
				_, after := heap()
				for key, got := range results {
					require.Equal(t, key%every == 0, got.Err != nil)
				}
				return after - before
			}
			assert.Less(t, work(5000), 15*work(500), "%s, one key in %d", name, every)
		}
	}
}

func TestAnIdleBatcherKeepsNothingOfItsCallers(t *testing.T) {
	type name string
	b := batch.New(1000, func(_ context.Context, keys []name) ([]int, error) { return make([]int, len(keys)), nil })
	before, _ := heap()
	page := name(strings.Repeat("x", 8<<20))
	_, err := b.Get(t.Context(), page[:10])
	require.NoError(t, err)
	after, _ := heap()
	assert.Less(t, after-before, int64(1<<20), "a key that is part of a large string")

	keys := make([]name, 100_000)
	for i := range keys {
		keys[i] = name(strconv.Itoa(i))
	}
	b.GetMany(t.Context(), keys)
	after, _ = heap()
	assert.Less(t, after-before, int64(1<<20), "a burst")
	runtime.KeepAlive(b)
}

func TestValuesMayHoldLiveClientsAndLocks(t *testing.T) {
	type session struct {
		Client *http.Client
		sync.Mutex
		Uses map[int]int
	}
	shared := &session{Client: &http.Client{Transport: new(http.Transport)}, Uses: map[int]int{}}
	b := batch.New(5, func(_ context.Context, keys []string) ([]*session, error) {
		return slices.Repeat([]*session{shared}, len(keys)), nil
	})
	get := cache.New[*session](time.Hour).Wrap(b.Get)
	var callers sync.WaitGroup
	for caller := range 10 {
		callers.Go(func() {
			for i := range 20 {
				if s, err := get(t.Context(), fmt.Sprint(caller, "/", i)); assert.NoError(t, err) {
					s.Client.CloseIdleConnections()
					s.Lock()
					s.Uses[caller*20+i]++
					s.Unlock()
				}
			}
		})
	}
	callers.Wait()
	assert.Len(t, shared.Uses, 200)
}

// A bubble fails if any call or goroutine is left blocked.
func TestRandomCallersAndFaultsLeaveNothingBehind(t *testing.T) {
	for seed := range uint64(200) {
		synctest.Test(t, func(t *testing.T) { stress(t, seed) })
	}
}

func stress(t *testing.T, seed uint64) {
	var mu sync.Mutex
	random := rand.New(rand.NewPCG(seed, 0))
	roll := func(n int) int {
		mu.Lock()
		defer mu.Unlock()
		return random.IntN(n)
	}
	var healed atomic.Bool
	var fetching atomic.Int64
	crash := func() {
		if !healed.Load() && roll(10) == 0 {
			panic("bug")
		}
	}
	fetch := func(ctx context.Context, keys []int) ([]string, error) {
		fetching.Add(1)
		defer fetching.Add(-1)
		if healed.Load() {
			return digits(keys), nil
		}
		crash()
		if err := sleep(ctx, time.Duration(roll(100))*time.Millisecond); err != nil {
			return nil, err
		}
		switch roll(12) {
		case 0:
			runtime.Goexit()
		case 1:
			<-ctx.Done()
			return nil, ctx.Err()
		case 2:
			return nil, status.Error(codes.Unavailable, "down")
		case 3:
			return nil, errInvalid
		case 4:
			slices.Sort(keys)
		}
		if slices.Contains(keys, 7) {
			return nil, errNotFound
		}
		return digits(keys), nil
	}
	opts := []batch.Option{batch.Parallel(1 + roll(4)), batch.MaxWait(time.Duration(1+roll(200)) * time.Millisecond)}
	if roll(2) == 0 {
		opts = append(opts, batch.Culprit(func(err error) (int, bool) { crash(); return 7, errors.Is(err, errNotFound) }))
	}
	if roll(2) == 0 {
		opts = append(opts, batch.Partition(func(context.Context) string { crash(); return strconv.Itoa(roll(2)) }))
	}
	size := 1 + roll(8)
	b := batch.New(size, fetch, opts...)

	var callers sync.WaitGroup
	for range 30 {
		callers.Go(func() {
			defer func() { assert.Contains(t, []any{nil, "bug"}, recover(), "seed %d", seed) }()
			time.Sleep(time.Duration(roll(300)) * time.Millisecond)
			limit, began := time.Duration(roll(400))*time.Millisecond, time.Now()
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(limit, cancel).Stop()
			if roll(2) == 0 {
				ctx = within(t, limit)
			}
			keys := []int{roll(20), roll(20), roll(20)}[:1+roll(3)]
			for i, got := range b.GetMany(ctx, keys) {
				if got.Err == nil {
					assert.Equal(t, strconv.Itoa(keys[i]), got.Value, "seed %d", seed)
				} else if errors.Is(got.Err, errNotFound) {
					assert.Equal(t, 7, keys[i], "seed %d", seed)
				}
			}
			assert.LessOrEqual(t, time.Since(began), limit, "seed %d", seed)
		})
	}
	callers.Wait()
	synctest.Wait()
	assert.Zero(t, fetching.Load(), "seed %d", seed)

	healed.Store(true)
	began := time.Now()
	expectMany(t, b, 20, nil)
	assert.Less(t, time.Since(began), 30*time.Millisecond, "seed %d: no batch is still counted as in flight", seed)
}
