package batch_test

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/batch"
	"github.com/retry/retry/cache"
)

func TestConcurrentGetsShareBatchesWithoutDuplicates(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a api
		b := batch.New(20, a.fetch)
		var callers sync.WaitGroup
		for i := range 150 {
			callers.Go(func() { expect(t.Context(), t, b, i%50) })
		}
		callers.Wait()
		assert.Len(t, a.seen(), 3)
		assert.ElementsMatch(t, upTo(50), slices.Concat(a.seen()...))
	})
}

func TestGetManyAnswersInOrderAndFetchesRepeatsOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a api
		b := batch.New(2, a.fetch)
		assert.Equal(t, []result{{Value: "3"}, {Value: "1"}, {Value: "3"}, {Value: "2"}}, b.GetMany(t.Context(), []int{3, 1, 3, 2}))
		assert.Empty(t, b.GetMany(t.Context(), nil))
		assert.Equal(t, [][]int{{3, 1}, {2}}, a.seen())
	})
}

func TestABatchGoesOnWhenItsFirstCallerLeaves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := batch.New(20, new(api).fetch)
		ctx := within(t, latency/2)
		first, alone, same, other := start(ctx, b, 1), start(ctx, b, 2), start(t.Context(), b, 1), start(t.Context(), b, 3)
		require.ErrorIs(t, (<-first).Err, context.DeadlineExceeded)
		require.ErrorIs(t, (<-alone).Err, context.DeadlineExceeded)
		assert.Equal(t, result{Value: "1"}, <-same)
		assert.Equal(t, result{Value: "3"}, <-other)
	})
}

func TestABatchIsCancelledWhenAllLeaveAndANewcomerStartsAnother(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ended := make(chan time.Time, 1)
		began := time.Now()
		a := &api{check: func(ctx context.Context, keys []int) error {
			if len(keys) == 2 {
				<-ctx.Done()
				ended <- time.Now()
			}
			return ctx.Err()
		}}
		b := batch.New(20, a.fetch)
		start(within(t, time.Second), b, 1)
		require.ErrorIs(t, (<-start(within(t, 2*time.Second), b, 2)).Err, context.DeadlineExceeded)
		expect(t.Context(), t, b, 2)
		assert.Equal(t, 2*time.Second, (<-ended).Sub(began))
		assert.Equal(t, [][]int{{1, 2}, {2}}, a.seen())
	})
}

func TestKeysThatNobodyWaitsForAreNotSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a api
		b := batch.New(3, a.fetch)
		ctx, cancel := context.WithCancel(t.Context())
		start(t.Context(), b, 1)
		left := start(ctx, b, 2)
		cancel()
		<-left
		require.ErrorIs(t, (<-start(ctx, b, 9)).Err, context.Canceled)
		start(t.Context(), b, 3)
		expect(t.Context(), t, b, 4)
		assert.Equal(t, [][]int{{1, 3, 4}}, a.seen())
	})
}

func TestACancelledGetManyKeepsItsAnswersAndSendsNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var a api
		results := batch.New(20, a.fetch, batch.Parallel(8)).GetMany(within(t, latency*3/2), upTo(10_000))
		time.Sleep(time.Minute)
		assert.Len(t, a.seen(), 16)
		assert.Equal(t, result{Value: "159"}, results[159])
		assert.Equal(t, result{Err: context.DeadlineExceeded}, results[160])
		assert.Equal(t, result{Err: context.DeadlineExceeded}, results[9999])
	})
}

type credential struct{}

func TestABatchCarriesNoCallersValues(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &api{check: func(ctx context.Context, _ []int) error {
			assert.Nil(t, ctx.Value(credential{}))
			return nil
		}}
		expect(context.WithValue(t.Context(), credential{}, "secret"), t, batch.New(20, a.fetch), 1)
	})
}

func TestEachPartitionIsFetchedWithItsOwnCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		userOf := func(ctx context.Context) string { return ctx.Value(credential{}).(string) }
		var a api
		b := batch.New(20, func(ctx context.Context, keys []int) ([]string, error) {
			values, err := a.fetch(ctx, keys)
			for i := range values {
				values[i] += " for " + userOf(ctx)
			}
			return values, err
		}, batch.Partition(userOf))
		var callers sync.WaitGroup
		for i := range 30 {
			callers.Go(func() {
				user, key := strconv.Itoa(i%3), i/3
				got, err := b.Get(context.WithValue(t.Context(), credential{}, user), key)
				assert.Equal(t, result{Value: fmt.Sprint(key, " for ", user)}, result{got, err})
			})
		}
		callers.Wait()
		assert.Len(t, a.seen(), 3)
	})
}

func TestEveryWaiterIsToldOfABrokenFetch(t *testing.T) {
	for want, broken := range map[string]func() []string{
		"boom":                func() []string { panic("boom") },
		"Goexit":              func() []string { runtime.Goexit(); return nil },
		"1 values for 2 keys": func() []string { return []string{"a"} },
		"3 values for 2 keys": func() []string { return []string{"a", "b", "c"} },
	} {
		synctest.Test(t, func(t *testing.T) {
			b := batch.New(20, func(ctx context.Context, keys []int) ([]string, error) {
				if len(keys) > 1 {
					return broken(), nil
				}
				return new(api).fetch(ctx, keys)
			})
			for _, waiter := range []<-chan result{start(t.Context(), b, 1), start(t.Context(), b, 1), start(t.Context(), b, 2)} {
				err := (<-waiter).Err
				require.ErrorContains(t, err, want)
				if want == "boom" {
					require.ErrorIs(t, err, batch.ErrPanic)
				}
			}
			assert.Less(t, expect(t.Context(), t, b, 1), 2*latency)
		})
	}
}

func TestEveryCallerGetsItsOwnAnswerAmidCancelsAndBadKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		bad := []int{3, 40, 41, 99}
		a := rejecting(errNotFound, bad...)
		b := batch.New(7, a.fetch, batch.Parallel(2))
		var callers sync.WaitGroup
		for seed := range uint64(40) {
			callers.Go(func() {
				random := rand.New(rand.NewPCG(seed, 0))
				for range 100 {
					key, ctx := random.IntN(100), within(t, time.Duration(random.IntN(300))*time.Millisecond)
					switch value, err := b.Get(ctx, key); {
					case err != nil && err == ctx.Err(): //nolint:errorlint // It must be the caller's own.
					case slices.Contains(bad, key):
						assert.Equal(t, errNotFound, err)
					default:
						assert.Equal(t, result{Value: strconv.Itoa(key)}, result{value, err})
					}
				}
			})
		}
		callers.Wait()
		for _, keys := range a.seen() {
			assert.Contains(t, upTo(8)[1:], len(keys))
			assert.Len(t, slices.Compact(slices.Sorted(slices.Values(keys))), len(keys))
		}
	})
}

func TestBadInputIsNamed(t *testing.T) {
	fetch := new(api).fetch
	for want, b := range map[string]*batch.Batcher[int, string]{
		"size":      batch.New(0, fetch),
		"fetch":     batch.New[int, string](1, nil),
		"Linger":    batch.New(1, fetch, batch.Linger(-1)),
		"MaxWait":   batch.New(1, fetch, batch.MaxWait(0)),
		"Parallel":  batch.New(1, fetch, batch.Parallel(0)),
		"Partition": batch.New(1, fetch, batch.Partition(nil)),
		"Culprit":   batch.New(1, fetch, batch.Culprit(func(error) (string, bool) { return "", false })),
	} {
		_, err := b.Get(t.Context(), 1)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, b.GetMany(t.Context(), []int{1})[0].Err, want)
	}

	floats := batch.New(5, func(_ context.Context, keys []float64) ([]float64, error) { return keys, nil })
	_, err := floats.Get(t.Context(), math.NaN())
	require.ErrorContains(t, err, "NaN")
}

func TestAKeyCostsUnderTwoAllocations(t *testing.T) {
	b := batch.New(20, func(_ context.Context, keys []int) ([]int, error) { return keys, nil })
	keys := upTo(1000)
	assert.Less(t, testing.AllocsPerRun(10, func() { b.GetMany(t.Context(), keys) }), 2000.0)
}

func TestAKeyThatIsQueuedForLongIsNotSentTwiceInABatch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := new(api)
		b := batch.New(20, a.fetch, batch.Linger(time.Minute))
		ctx, leave := context.WithCancel(t.Context())
		start(ctx, b, 1)
		second := start(t.Context(), b, 1)
		leave()
		time.Sleep(45 * time.Second)
		expect(t.Context(), t, b, 1)
		require.NoError(t, (<-second).Err)
		assert.Equal(t, [][]int{{1}}, a.seen())
	})
}

func TestACacheInFrontDoesNotKeepWhatWasFetchedBeforeADrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var version atomic.Int64
		b := batch.New(20, func(_ context.Context, keys []string) ([]int64, error) {
			read := version.Load()
			time.Sleep(latency)
			return slices.Repeat([]int64{read}, len(keys)), nil
		})
		versions := cache.New[int64](time.Hour)
		get := versions.Wrap(b.Get)
		go get(t.Context(), "doc") //nolint:errcheck // It is only there to be in flight.
		time.Sleep(latency / 2)

		version.Add(1)
		require.NoError(t, versions.Drop(t.Context(), "doc"))
		got, err := get(t.Context(), "doc")
		require.NoError(t, err)
		assert.EqualValues(t, 1, got)
	})
}
