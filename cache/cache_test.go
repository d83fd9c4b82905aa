package cache_test

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"runtime"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/policy"
)

func TestAValueLastsForItsLifetime(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		var now clock.Fake
		c := open(cache.WithClock(&now))
		expect(t, "first", c, gives("first"))
		now.Advance(time.Hour - 1)
		expect(t, "first", c, gives("second"))
		now.Advance(1)
		expect(t, "second", c, gives("second"))

		stats := c.Stats()
		assert.Equal(t, []int64{1, 2, 2}, []int64{stats.Hits, stats.Misses, stats.Loads})
	})
}

func TestTheLongestLifetimeDoesNotWrap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for _, where := range []cache.Option{nil, cache.WithStore(new(mapStore), "test")} {
			c := cache.New[string](math.MaxInt64, cache.ServeStale(math.MaxInt64), where)
			time.Sleep(time.Second)
			expect(t, "first", c, gives("first"))
			time.Sleep(1000 * time.Hour)
			expect(t, "first", c, gives("second"))
		}
	})
}

func TestConcurrentMissesMakeOneLoad(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		var callers sync.WaitGroup
		for range 100 {
			callers.Go(func() { expect(t, "value", c, givesAfter(time.Second, "value")) })
		}
		callers.Wait()
		assert.EqualValues(t, 1, c.Stats().Loads)
		assert.EqualValues(t, 100, c.Stats().Misses)
	})
}

func TestALoadGoesOnWhenItsStarterLeaves(t *testing.T) {
	type user struct{}
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		load := func(ctx context.Context) (string, error) {
			return "for " + ctx.Value(user{}).(string), sleep(ctx, 2*time.Second)
		}
		cause := errors.New("lost interest")
		ctx, cancel := context.WithCancelCause(context.WithValue(within(t, time.Second), user{}, "starter"))
		first := start(ctx, c, load)
		second := start(context.WithValue(t.Context(), user{}, "joiner"), c, load)
		cancel(cause)
		left := <-first
		require.ErrorIs(t, left.err, context.Canceled)
		require.ErrorIs(t, left.err, cause)
		assert.Equal(t, answer{value: "for starter"}, <-second)
		expect(t, "for starter", c, hangs)
	})
}

func TestALoadIsCancelledWhenAllLeaveAndANewcomerStartsAnother(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		var cancelled atomic.Bool
		slowToStop := func(ctx context.Context) (string, error) {
			<-ctx.Done()
			cancelled.Store(true)
			time.Sleep(time.Second)
			return "abandoned", nil
		}
		first, second := start(within(t, time.Second), c, slowToStop), start(within(t, 2*time.Second), c, hangs)
		require.ErrorIs(t, (<-first).err, context.DeadlineExceeded)
		synctest.Wait()
		assert.False(t, cancelled.Load())
		require.ErrorIs(t, (<-second).err, context.DeadlineExceeded)
		synctest.Wait()
		assert.True(t, cancelled.Load())

		expect(t, "new", c, gives("new"))
		time.Sleep(time.Minute)
		expect(t, "new", c, hangs)
	})
}

func TestOverlappingCallersDoNotKeepAHungLoadForEver(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		start(within(t, 10*time.Second), c, hangs)
		for range 10 {
			time.Sleep(5 * time.Second)
			start(within(t, 10*time.Second), c, gives("recovered"))
		}
		expect(t, "recovered", c, hangs)
	})
}

func TestAFailureIsNotKept(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		for _, err := range []error{errUnavailable, errNotFound, errors.New("other")} {
			assert.Equal(t, answer{err: err}, get(t.Context(), c, fails(err)))
		}
		expect(t, "value", c, gives("value"))
		assert.EqualValues(t, 3, c.Stats().LoadErrors)
	})
}

func TestEveryWaiterIsToldOfAPanic(t *testing.T) {
	for want, crash := range map[string]func(){"boom": func() { panic("boom") }, "Goexit": runtime.Goexit} {
		everywhere(t, func(t *testing.T, open opener) {
			c := open()
			load := func(context.Context) (string, error) {
				time.Sleep(time.Second)
				crash()
				return "", nil
			}
			for _, waiter := range []<-chan answer{start(t.Context(), c, load), start(t.Context(), c, load)} {
				err := (<-waiter).err
				require.ErrorIs(t, err, cache.ErrPanic)
				require.ErrorContains(t, err, want)
				require.ErrorContains(t, err, "cache_test.go")
			}
			expect(t, "value", c, gives("value"))
		})
	}
}

func TestRemembersNotFoundForTheStatedTime(t *testing.T) {
	r, err := retry.New(retry.Config{Classify: func(f policy.Failure) policy.Failure {
		if errors.Is(f.Err, fs.ErrNotExist) {
			f.Code = codes.NotFound
		}
		return f
	}})
	require.NoError(t, err)
	for _, missing := range []error{errNotFound, &policy.ResponseError{StatusCode: 404}, fs.ErrNotExist} {
		everywhere(t, func(t *testing.T, open opener) {
			c := open(cache.RememberNotFound(time.Minute), cache.ServeStale(time.Hour), cache.WithRetrier(r))
			require.ErrorIs(t, get(t.Context(), c, fails(missing)).err, missing)
			time.Sleep(time.Minute - 1)
			assert.Equal(t, codes.NotFound, r.Classify(get(t.Context(), c, gives("value")).err).Code)
			time.Sleep(time.Nanosecond)
			assert.Equal(t, answer{err: errUnavailable}, get(t.Context(), c, fails(errUnavailable)))
			expect(t, "value", c, gives("value"))
		})
	}
}

func TestDropForgetsTheValueAndItsStaleCopy(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open(cache.ServeStale(time.Hour))
		expect(t, "old", c, gives("old"))
		require.NoError(t, c.Drop(t.Context(), "key"))
		assert.Equal(t, answer{err: errUnavailable}, get(t.Context(), c, fails(errUnavailable)))
		expect(t, "new", c, gives("new"))
		expect(t, "new", c, hangs)
	})
}

func TestALoadInFlightDoesNotUndoADrop(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		early := start(t.Context(), c, givesAfter(time.Second, "old"))
		require.NoError(t, c.Drop(t.Context(), "key"))
		late := start(t.Context(), c, givesAfter(2*time.Second, "new"))
		assert.Equal(t, answer{value: "old"}, <-early)
		expect(t, "new", c, hangs)
		assert.Equal(t, answer{value: "new"}, <-late)
	})
}

func TestAGetAfterADropNeverSeesAnEarlierVersion(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		var version, dropped atomic.Int64
		load := func(context.Context) (string, error) {
			defer runtime.Gosched()
			return strconv.FormatInt(version.Load(), 10), nil
		}
		var workers sync.WaitGroup
		for range 8 {
			workers.Go(func() {
				for i := range 500 {
					if i%5 == 0 {
						written := version.Add(1)
						assert.NoError(t, c.Drop(t.Context(), "key")) //nolint:testifylint // This is not the test's goroutine.
						dropped.Store(written)
					}
					floor := dropped.Load()
					got, _ := strconv.ParseInt(get(t.Context(), c, load).value, 10, 64)
					assert.GreaterOrEqual(t, got, floor)
				}
			})
		}
		workers.Wait()
	})
}

func TestAnEndedContextStartsNoLoad(t *testing.T) {
	everywhere(t, func(t *testing.T, open opener) {
		c := open()
		require.ErrorIs(t, get(within(t, 0), c, gives("value")).err, context.DeadlineExceeded)
		assert.Zero(t, c.Stats().Loads)
	})
}

func TestKeyKeepsPartsApart(t *testing.T) {
	seen := make(map[string]bool)
	for _, parts := range [][]string{{}, {""}, {"", ""}, {"ab"}, {"a", "b"}, {"a1:b"}, {"1:a1:b"}, {"ab", ""}, {"", "ab"}} {
		assert.NotContains(t, seen, cache.Key(parts...))
		seen[cache.Key(parts...)] = true
	}
}

func TestABadOptionIsNamedByEveryCall(t *testing.T) {
	for want, option := range map[string]cache.Option{
		"ServeStale":                 cache.ServeStale(-1),
		"RememberNotFound":           cache.RememberNotFound(0),
		"MaxEntries":                 cache.MaxEntries(0),
		"MaxBytes":                   cache.MaxBytes(-1),
		"StoreTimeout":               cache.StoreTimeout(0),
		"needs a store":              cache.WithStore(nil, "docs"),
		"namespace":                  cache.WithStore(new(mapStore), ""),
		"WithSize needs a function,": cache.WithSize[string](nil),
		"function for string":        cache.WithSize(func(int) int64 { return 0 }),
		"two functions":              cache.WithCodec[string](nil, nil),
		"functions for string": cache.WithCodec(
			func(int) ([]byte, error) { return nil, nil }, func([]byte) (int, error) { return 0, nil }),
	} {
		c := cache.New[string](time.Hour, option)
		require.ErrorContains(t, get(t.Context(), c, gives("value")).err, want)
		require.ErrorContains(t, c.Drop(t.Context(), "key"), want)
	}
	require.ErrorContains(t, get(t.Context(), cache.New[string](0), gives("value")).err, "lifetime")
	require.ErrorContains(t, get(t.Context(), cache.New[string](time.Hour), nil).err, "load function")
}
