package retry_test

import (
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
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

const hedgeAfter = 20 * time.Millisecond

// timed is an attempt that takes a while and then returns err.
type timed struct {
	takes time.Duration
	err   error
}

func TestHedgedFunction(t *testing.T) {
	const ms = time.Millisecond
	slow, quick := timed{takes: time.Second}, timed{takes: 10 * ms}
	twoHedges := []retry.Rule{{Methods: []string{"*"}, MaxHedges: 2}}
	oneAMinute := []quota.Limit{{Count: 1, Per: time.Minute}}
	for name, tc := range map[string]struct {
		cfg      retry.Config
		opt      retry.Option
		attempts []timed
		winner   int // 0 for a failure
		took     time.Duration
	}{
		"quick first":             {attempts: []timed{quick}, winner: 1, took: 10 * ms},
		"hedge wins":              {attempts: []timed{slow, quick}, winner: 2, took: 30 * ms},
		"first still wins":        {attempts: []timed{{takes: 25 * ms}, quick}, winner: 1, took: 25 * ms},
		"failed hedge is ignored": {attempts: []timed{slow, {ms, errFlaky}}, winner: 1, took: time.Second},
		"final failure ends both": {attempts: []timed{slow, {ms, retry.Permanent(errFlaky)}}, took: 21 * ms},
		"both fail, then a retry": {attempts: []timed{{40 * ms, errFlaky}, {ms, errFlaky}, quick}, winner: 3, took: 1050 * ms},
		"a stated wait is kept":   {attempts: []timed{{40 * ms, errFlaky}, {ms, retry.After(time.Minute, errFlaky)}, quick}, winner: 3, took: time.Minute + 31*ms},
		"the test preset":         {cfg: retrytest.Config(), attempts: []timed{quick}, winner: 1, took: 10 * ms},
		"second hedge":            {cfg: retry.Config{Rules: twoHedges}, attempts: []timed{slow, slow, quick}, winner: 3, took: 50 * ms},
		"never a write":           {opt: retry.AtMostOnce(), attempts: []timed{slow}, winner: 1, took: time.Second},
		"never past MaxAttempts":  {cfg: retry.Config{MaxAttempts: 1}, attempts: []timed{slow}, winner: 1, took: time.Second},
		"never past a limit":      {cfg: retry.Config{Limits: oneAMinute}, attempts: []timed{slow}, winner: 1, took: time.Second},
	} {
		inBubble(t, name, func(t *testing.T) {
			tc.cfg.HedgeAfter = hedgeAfter
			r, start := newRetrier(t, tc.cfg), time.Now()
			var began, running atomic.Int64
			winner, err := retry.DoHedged(t.Context(), func(ctx context.Context) (int, error) {
				began.Add(1)
				running.Add(1)
				defer running.Add(-1)
				n := retry.Attempt(ctx)
				if err := sleep(ctx, tc.attempts[n-1].takes); err != nil || tc.attempts[n-1].err != nil {
					return 0, cmp.Or(err, tc.attempts[n-1].err)
				}
				return n, nil
			}, retry.Using(r), tc.opt)

			assert.Equal(t, tc.winner, winner)
			assert.Equal(t, tc.winner == 0, err != nil)
			assert.Equal(t, tc.took, time.Since(start))
			synctest.Wait()
			assert.Zero(t, running.Load(), "a loser was not cancelled")
			assert.EqualValues(t, len(tc.attempts), began.Load())
			assert.Equal(t, began.Load(), r.Usage().Targets[0].Attempts)
		})
	}
}

func TestHedgedPanicReachesTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{HedgeAfter: hedgeAfter, Limits: []quota.Limit{{InFlight: 2}}})
		assert.PanicsWithValue(t, "boom", func() {
			_, _ = retry.DoHedged(t.Context(), func(context.Context) (int, error) { panic("boom") }, retry.Using(r))
		})
		assert.Zero(t, r.Usage().Limits[0].InFlight)
	})
}

// hedgeMany makes calls whose attempts are slow with the given chance.
func hedgeMany(t *testing.T, calls int, chance float64) (p999 time.Duration, extra float64) {
	r := newRetrier(t, retry.Config{HedgeAfter: hedgeAfter})
	random := rand.New(rand.NewPCG(1, 2))
	took := make([]time.Duration, calls)
	for i := range took {
		start, draws := time.Now(), [2]float64{random.Float64(), random.Float64()}
		_, err := retry.DoHedged(t.Context(), func(ctx context.Context) (bool, error) {
			if draws[retry.Attempt(ctx)-1] < chance {
				return true, sleep(ctx, time.Second)
			}
			return true, sleep(ctx, 10*time.Millisecond)
		}, retry.Using(r))
		require.NoError(t, err)
		took[i] = time.Since(start)
	}
	slices.Sort(took)
	p999, extra = took[calls*999/1000], float64(r.Usage().Targets[0].Attempts)/float64(calls)-1
	t.Logf("p99.9 %v for %.1f%% more attempts", p999, 100*extra)
	return p999, extra
}

func TestHedgingCutsTheTailCheaply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p999, extra := hedgeMany(t, 10_000, 0.01)
		assert.Less(t, p999, 50*time.Millisecond)
		assert.LessOrEqual(t, extra, 0.03)

		_, extra = hedgeMany(t, 1000, 1)
		assert.LessOrEqual(t, extra, 0.10)
	})
}

func TestHedgingStopsWhileTheTargetStruggles(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		r := newRetrier(t, retry.Config{HedgeAfter: hedgeAfter, OnEvent: log.add})
		ctx := retry.With(t.Context(), retry.Using(r), retry.Key("api"))
		slowCall := func() {
			_, err := retry.DoHedged(ctx, func(ctx context.Context) (bool, error) { return true, sleep(ctx, time.Second) })
			require.NoError(t, err)
		}
		for range 5 {
			require.NoError(t, retry.Do(ctx, failing(errUnavailable, nil).run))
		}
		slowCall()
		assert.NotContains(t, log.kinds(), retry.EventHedge)

		time.Sleep(time.Minute)
		slowCall()
		assert.Contains(t, log.kinds(), retry.EventHedge)
	})
}
