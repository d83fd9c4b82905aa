package cache_test

import (
	"context"
	"math"
	"math/rand/v2"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/cache"
)

func echo(_ context.Context, key string) (string, error) { return key, nil }

func TestAHitAllocatesNothing(t *testing.T) {
	c := cache.New[string](time.Hour)
	ctx, load, wrapped := t.Context(), gives("value"), c.Wrap(echo)
	expect(t, "value", c, load)
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = c.Get(ctx, "key", load) }))
	assert.Zero(t, testing.AllocsPerRun(1000, func() { _, _ = wrapped(ctx, "key") }))
	assert.EqualValues(t, 2002, c.Stats().Hits)
}

func TestAllocationsOfAMiss(t *testing.T) {
	const runs = 1000
	keys := make([]string, runs+1)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	ctx, get := t.Context(), cache.New[int](time.Hour, cache.MaxEntries(10)).Wrap(func(context.Context, string) (int, error) { return 1, nil })
	assert.LessOrEqual(t, testing.AllocsPerRun(runs, func() {
		_, _ = get(ctx, keys[0])
		keys = keys[1:]
	}), 10.0)
}

func TestMemoryKeepsTheValueItself(t *testing.T) {
	type node struct {
		Self    *node
		updates chan int
	}
	want := &node{updates: make(chan int)}
	want.Self = want
	c := cache.New[*node](time.Hour)
	for _, loaded := range []*node{want, nil} {
		got, err := c.Get(t.Context(), "key", func(context.Context) (*node, error) { return loaded, nil })
		require.NoError(t, err)
		assert.Same(t, want, got)
	}
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestTheHeapStaysWithinTheBoundAtTenTimesTheKeys(t *testing.T) {
	const bound = 1 << 20
	type page struct {
		Title string
		Part  any
		body  []byte
	}
	for name, build := range map[string]func() page{
		"tiny":   func() page { return page{} },
		"bytes":  func() page { return page{body: make([]byte, 10, 4096)} },
		"nested": func() page { return page{Title: strings.Repeat("x", 1024), Part: page{body: make([]byte, 512)}} },
	} {
		before := liveHeap()
		c := cache.New[page](time.Hour, cache.MaxBytes(bound), cache.MaxEntries(1e9))
		read := c.Wrap(func(context.Context, string) (page, error) { return build(), nil })
		for i := 0; i%100 != 0 || c.Stats().Loads <= 10*c.Stats().Entries; i++ {
			_, err := read(t.Context(), strconv.Itoa(i))
			require.NoError(t, err)
		}
		heap, stats := liveHeap()-before, c.Stats()
		t.Logf("%s: %d of %d entries kept, estimate %d, heap %d", name, stats.Entries, stats.Loads, stats.Bytes, heap)
		assert.LessOrEqual(t, stats.Bytes, int64(bound), name)
		assert.LessOrEqual(t, heap, int64(bound), name)
		assert.Greater(t, heap, int64(bound/2), name)
	}
}

func TestAValueAboveTheBoundIsReturnedAndEvictsNothing(t *testing.T) {
	c := cache.New[string](time.Hour, cache.MaxBytes(1000))
	expect(t, "small", c, gives("small"))
	large := strings.Repeat("x", 1000)
	got, err := c.Get(t.Context(), "large", gives(large))
	require.NoError(t, err)
	assert.Equal(t, large, got)
	assert.EqualValues(t, 1, c.Stats().Entries)
	expect(t, "small", c, gives("reloaded"))
}

func TestWithSizeBoundsValuesThatTheCacheCannotMeasure(t *testing.T) {
	type session struct {
		sync.Mutex
		size int64
	}
	c := cache.New[*session](time.Hour, cache.WithSize(func(s *session) int64 { return s.size }))
	for i, size := range []int64{30 << 20, 30 << 20, 30 << 20, math.MaxInt64, math.MinInt64} {
		_, err := c.Get(t.Context(), strconv.Itoa(i), func(context.Context) (*session, error) { return &session{size: size}, nil })
		require.NoError(t, err)
	}
	assert.EqualValues(t, 3, c.Stats().Entries)
	assert.InDelta(t, 60<<20, c.Stats().Bytes, 1000)
}

func TestAScanDoesNotEvictWhatIsInUse(t *testing.T) {
	c := cache.New[string](time.Hour, cache.MaxEntries(100))
	read := c.Wrap(echo)
	for i := range 1000 {
		_, _ = read(t.Context(), "hot"+strconv.Itoa(i%20))
		_, _ = read(t.Context(), "scan"+strconv.Itoa(i))
	}
	stats := c.Stats()
	assert.Equal(t, []int64{1020, 100, 920}, []int64{stats.Loads, stats.Entries, stats.Evictions})
}

func TestExpiredEntriesMakeWayForNewOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := cache.New[string](time.Hour)
		for i := range 50 {
			_, _ = c.Wrap(echo)(t.Context(), strconv.Itoa(i))
		}
		time.Sleep(time.Hour)
		expect(t, "value", c, gives("value"))
		assert.EqualValues(t, 1, c.Stats().Entries)
	})
}

func TestReadersGetTheirOwnKeyWhileEntriesComeAndGo(t *testing.T) {
	c := cache.New[string](time.Hour, cache.MaxEntries(200))
	read := c.Wrap(echo)
	var workers sync.WaitGroup
	for seed := range uint64(8) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 0))
			for range 5000 {
				n := random.IntN(300)
				key := strings.Repeat("k", n/2) + strconv.Itoa(n)
				if got, err := read(t.Context(), key); err != nil || got != key {
					t.Errorf("key %s gave %q, %v", key, got, err)
				}
				if random.IntN(50) == 0 {
					assert.NoError(t, c.Drop(t.Context(), key))
				}
			}
		})
	}
	workers.Wait()
	stats := c.Stats()
	assert.EqualValues(t, 40_000, stats.Hits+stats.Misses)
	assert.LessOrEqual(t, stats.Entries, int64(200))
}
