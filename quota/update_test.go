package quota_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func limited(limits ...quota.Limit) retry.Config { return retry.Config{Limits: limits} }

func TestUpdatedLimitsKeepWhatTheyHaveSpent(t *testing.T) {
	other := quota.Limit{Count: 1, Per: time.Minute, Key: "other"}
	for name, tc := range map[string]struct {
		from, to retry.Config
		used     []int64
	}{
		"unchanged":   {limited(quota.Limit{Count: 5, Per: time.Minute}), limited(quota.Limit{Count: 5, Per: time.Minute}), []int64{3}},
		"a new count": {limited(quota.Limit{Count: 5, Per: time.Minute}), limited(quota.Limit{Count: 2, Per: time.Minute}), []int64{3}},
		"a new span":  {limited(quota.Limit{Count: 5, Per: time.Minute}), limited(quota.Limit{Count: 50, Per: time.Hour}), []int64{3}},
		"renamed":     {limited(quota.Limit{Name: "a", Count: 5, Per: time.Minute}), limited(quota.Limit{Name: "b", Count: 5, Per: time.Minute}), []int64{3}},
		"moved":       {limited(quota.Limit{Count: 5, Per: time.Minute}, other), limited(other, quota.Limit{Count: 6, Per: time.Minute}), []int64{0, 3}},
		"new methods": {
			limited(quota.Limit{Name: "a", Count: 5, Per: time.Minute}),
			limited(quota.Limit{Name: "a", Count: 5, Per: time.Minute, Methods: []string{"sync"}}), []int64{3},
		},
		"more methods": {
			limited(quota.Limit{Count: 5, Per: time.Minute, Methods: []string{"a", "*"}}),
			limited(quota.Limit{Count: 5, Per: time.Minute, Methods: []string{"*", "b", "a"}}), []int64{3},
		},
		"told apart by span": {
			limited(quota.Limit{Count: 5, Per: sec}, quota.Limit{Count: 50, Per: time.Hour}),
			limited(quota.Limit{Count: 60, Per: time.Hour}, quota.Limit{Count: 6, Per: sec}), []int64{3, 0},
		},
		"beside a cap": {
			limited(quota.Limit{InFlight: 9}, quota.Limit{Count: 5, Per: time.Minute}),
			limited(quota.Limit{Count: 50, Per: time.Hour}, quota.Limit{InFlight: 8}), []int64{3, 0},
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRetrier(t, tc.from)
			together(3, func(int) { assert.NoError(t, r.Do(t.Context(), succeed)) })
			time.Sleep(2 * sec)
			r.Usage()
			require.NoError(t, r.Update(tc.to))
			var used []int64
			for _, l := range r.Usage().Limits {
				used = append(used, l.Used)
			}
			assert.Equal(t, tc.used, used)
		})
	}
}

func TestWaitingCallsHeedNewLimitsInTheirOrder(t *testing.T) {
	const minute = 61 * sec // With the limit's margin.
	for name, tc := range map[string]struct {
		to   retry.Config
		want []time.Duration
	}{
		"raised":  {limited(quota.Limit{Count: 4, Per: time.Minute}), []time.Duration{0, 0, 10 * sec, 10 * sec, minute, minute}},
		"lowered": {limited(quota.Limit{Count: 1, Per: time.Minute}), []time.Duration{0, 0, minute, 2 * minute, 3 * minute, 4 * minute}},
		"removed": {limited(), []time.Duration{0, 0, 10 * sec, 10 * sec, 10 * sec, 10 * sec}},
	} {
		inBubble(t, name, func(t *testing.T) {
			r, start := newRetrier(t, limited(quota.Limit{Count: 2, Per: time.Minute})), time.Now()
			sent := make([]time.Duration, 6)
			var calls sync.WaitGroup
			for i := range sent {
				calls.Go(func() {
					assert.NoError(t, r.Do(t.Context(), func(context.Context) error { sent[i] = time.Since(start); return nil }))
				})
				synctest.Wait()
			}
			time.Sleep(10 * sec)
			require.NoError(t, r.Update(tc.to))
			calls.Wait()
			assert.Equal(t, tc.want, sent)
		})
	}
}

func TestRetryHeedsALimitAddedDuringItsBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRetrier(t, retry.Config{}), time.Now()
		require.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
			if retry.Attempt(ctx) > 1 {
				return nil
			}
			require.NoError(t, r.Update(limited(quota.Limit{Count: 1, Per: time.Minute})))
			require.NoError(t, r.Do(t.Context(), succeed))
			return errUnavailable
		}))
		assert.Equal(t, 61*sec, time.Since(start))
	})
}

func TestNestedCallKeepsItsParentsPlaceAcrossAnUpdate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, limited(quota.Limit{InFlight: 1}))
		require.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
			require.NoError(t, r.Update(limited(quota.Limit{Count: 9, Per: sec}, quota.Limit{InFlight: 1})))
			assert.Equal(t, 1, r.Usage().Limits[1].InFlight)
			return r.Do(ctx, succeed)
		}))
		assert.Zero(t, r.Usage().Limits[1].InFlight)
	})
}

func TestUpdateKeepsHoldsAndHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var successes atomic.Int64
		r := newRetrier(t, retry.Config{OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventSuccess {
				successes.Add(1)
			}
		}})
		server := retrytest.NewHTTP(t, downFor(30*sec, retrytest.Step{Status: http.StatusServiceUnavailable}))
		get := getter(server, r)
		together(101, func(i int) {
			if i < 100 {
				assert.NoError(t, get(t.Context(), "/v1/things"))
				return
			}
			time.Sleep(10 * sec)
			before := r.Usage().Holds
			assert.NotEmpty(t, before)
			assert.NoError(t, r.Update(retry.Config{MaxAttempts: 1})) //nolint:testifylint // It is not the test's goroutine.
			assert.Equal(t, before, r.Usage().Holds)
		})
		require.NoError(t, get(t.Context(), "/v1/things"))
		assert.EqualValues(t, 101, successes.Load())
		assert.Equal(t, 1, asError(t, r.Do(t.Context(), func(context.Context) error { return errUnavailable })).Attempts)
	})
}

func TestBadUpdateChangesNothing(t *testing.T) {
	good := quota.Limit{Count: 7, Per: sec}
	for want, cfg := range map[string]retry.Config{
		"Config.Limits[1].Per":    {MaxAttempts: 5, Limits: []quota.Limit{good, {Count: 1}}},
		"Config.Rules[0].Methods": {MaxAttempts: 5, Limits: []quota.Limit{good}, Rules: []retry.Rule{{}}},
		"Config.Budget":           {MaxAttempts: 5, Limits: []quota.Limit{good}, Budget: quota.Budget{MaxTokens: 1}},
		"Config.Clock":            {MaxAttempts: 5, Limits: []quota.Limit{good}, Clock: retrytest.Config().Clock},
	} {
		inBubble(t, want, func(t *testing.T) {
			r := newRetrier(t, retry.Config{MaxAttempts: 2, Limits: []quota.Limit{{Count: 3, Per: time.Minute}}})
			require.ErrorContains(t, r.Update(cfg), want)
			assert.Equal(t, 2, asError(t, r.Do(t.Context(), func(context.Context) error { return errUnavailable })).Attempts)
			assert.Equal(t, []quota.LimitUsage{{Name: "3 per 1m0s", Declared: true, Count: 3, Per: time.Minute, Used: 2}}, r.Usage().Limits)
		})
	}
	assert.Error(t, (*retry.Retrier)(nil).Update(retry.Config{}))
}

func TestAThousandUpdatesLoseNoCallAndExceedNoLimit(t *testing.T) {
	const mostPerSecond, mostInFlight, workers = 100, 8, 40
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		config := func() retry.Config {
			cfg := limited(
				quota.Limit{Count: mostPerSecond - random.Int64N(50), Per: sec},
				quota.Limit{InFlight: mostInFlight - random.IntN(6)},
				quota.Limit{Count: 1 + random.Int64N(20), Per: sec, Key: "rare"})
			cfg.Limits, cfg.Hold = cfg.Limits[:2+random.IntN(2)], quota.HoldMode(2*random.IntN(2))
			random.Shuffle(len(cfg.Limits), func(i, j int) { cfg.Limits[i], cfg.Limits[j] = cfg.Limits[j], cfg.Limits[i] })
			return cfg
		}
		var (
			r       = newRetrier(t, config())
			sent    log[time.Time]
			running atomic.Int64
			done    atomic.Bool
		)
		attempt := func(ctx context.Context) error {
			sent.add(time.Now())
			defer running.Add(-1)
			assert.LessOrEqual(t, running.Add(1), int64(mostInFlight))
			time.Sleep(time.Duration(retry.Attempt(ctx)) * 20 * time.Millisecond)
			if retry.Attempt(ctx) == 1 && time.Now().UnixMilli()%70 == 0 {
				return errors.New("flaky")
			}
			return nil
		}
		together(workers+1, func(i int) {
			if i == workers {
				for range 1000 {
					time.Sleep(time.Duration(random.IntN(5)) * 20 * time.Millisecond)
					assert.NoError(t, r.Update(config())) //nolint:testifylint // It is not the test's goroutine.
				}
				done.Store(true)
			}
			for !done.Load() {
				assert.NoError(t, r.Do(t.Context(), attempt, retry.Key([]string{"common", "rare"}[i%2])))
			}
		})

		times := slices.SortedFunc(slices.Values(sent.all()), time.Time.Compare)
		require.Greater(t, len(times), 1500)
		for i := mostPerSecond; i < len(times); i++ {
			require.GreaterOrEqual(t, times[i].Sub(times[i-mostPerSecond]), sec)
		}
		for _, l := range r.Usage().Limits {
			assert.Zero(t, l.InFlight)
		}
	})
}

func TestUpdateNeitherEndsNorAnnouncesAgainTheCallsThatWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var waits atomic.Int64
		cfg := limited(quota.Limit{Count: 10, Per: time.Minute})
		cfg.OnEvent = func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventWait {
				waits.Add(1)
			}
		}
		r := newRetrier(t, cfg)
		cfg.MaxStatedWait, cfg.MaxWaiters = sec, 5
		time.AfterFunc(sec, func() { assert.NoError(t, r.Update(cfg)) })
		together(50, func(int) { assert.NoError(t, r.Do(t.Context(), succeed)) })
		assert.EqualValues(t, 40, waits.Load())
	})
}
