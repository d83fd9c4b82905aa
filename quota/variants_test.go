package quota_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
)

const sec = time.Second

// eachSeed runs a load on a server through the HTTP transport's defaults.
func eachSeed(t *testing.T, name string, server func() scenario.Server, load func(*scenario.Run), check func(*testing.T, *scenario.Result)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		for seed := range *seeds {
			check(t, simulate(t, func() *scenario.Result {
				run := scenario.Start(seed, server(), scenario.HTTP(retry.Config{Rand: scenario.Jitter(seed)}))
				load(run)
				return run.Wait()
			}))
		}
	})
}

func failing(status int, fails func(*scenario.Run, scenario.Request) bool) func() scenario.Server {
	return func() scenario.Server { return scenario.Failing(status, fails) }
}

func doomed(_ *scenario.Run, req scenario.Request) bool { return req.Doomed }

func TestRandomFailuresDelayNoFirstAttempt(t *testing.T) {
	for _, tc := range []struct {
		status int
		share  float64
		outage time.Duration
	}{
		{http.StatusServiceUnavailable, 0.4, 0},
		{http.StatusTooManyRequests, 0.3, 0},
		{http.StatusServiceUnavailable, 0.3, 10 * sec},
		{http.StatusTooManyRequests, 0.2, 10 * sec},
	} {
		server := failing(tc.status, func(run *scenario.Run, _ scenario.Request) bool {
			return run.Now() < tc.outage || run.Float64() < tc.share
		})
		eachSeed(t, fmt.Sprint(tc), server, func(run *scenario.Run) {
			run.Arrivals(scenario.Stream{PerSecond: 100, To: time.Minute, Deadline: 2 * time.Minute})
		}, func(t *testing.T, r *scenario.Result) {
			assert.GreaterOrEqual(t, r.Select(nil).Success(), 0.99)
			// The hold from an outage may linger, but not so that a caller would notice.
			assert.LessOrEqual(t, r.Select(func(c scenario.Call) bool { return c.Start >= 3*tc.outage }).MaxDelay, min(tc.outage, scenario.Latency))
		})
	}
}

func TestWorkersKeepTheirSpeedUnderRandomFailuresAfterAnOutage(t *testing.T) {
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		for _, share := range []float64{0.1, 0.3, 0.5} {
			t.Run(fmt.Sprint(status, " ", share), func(t *testing.T) {
				for seed := range *seeds {
					// The last job's luck would swamp the time that they all take.
					mostDoneAt := func(hold quota.HoldMode) time.Duration {
						server := scenario.Failing(status, func(run *scenario.Run, _ scenario.Request) bool {
							return run.Now() < 10*sec || run.Float64() < share
						})
						client := scenario.HTTP(retry.Config{Hold: hold, Rand: scenario.Jitter(seed)})
						return simulate(t, func() *scenario.Result {
							return scenario.Start(seed, server, client).Workers(40, 5000).Wait()
						}).Calls[4900].Start
					}
					assert.Less(t, mostDoneAt(quota.HoldWait), mostDoneAt(quota.HoldOff)*125/100)
				}
			})
		}
	}
}

func TestOtherQuotas(t *testing.T) {
	type q = scenario.Quota
	for name, tc := range map[string]struct {
		quota         func() q
		workers, jobs int
		ideal         time.Duration
		refusals      int
	}{
		"sliding":              {func() q { return q{Limiter: scenario.SlidingWindow(100, time.Minute)} }, 50, 2000, 1140 * sec, 220},
		"short window":         {func() q { return q{Limiter: scenario.FixedWindow(300, 10*sec, 3*sec)} }, 200, 6000, 187 * sec, 400},
		"many workers":         {func() q { return q{Limiter: scenario.FixedWindow(500, time.Minute, 0)} }, 1000, 5000, 540 * sec, 1300},
		"few workers":          {func() q { return q{Limiter: scenario.FixedWindow(60, time.Minute, 0)} }, 12, 1200, 1140 * sec, 185},
		"lifted mid-window":    {func() q { return q{Limiter: scenario.FixedWindow(100, time.Minute, 0).Until(275 * sec)} }, 50, 2000, 275 * sec, 140},
		"fast bucket":          {func() q { return q{Limiter: scenario.Bucket(500, 100)} }, 200, 20_000, 40 * sec, 500},
		"slow bucket":          {func() q { return q{Limiter: scenario.Bucket(1, 10)} }, 50, 600, 590 * sec, 150},
		"lifted bucket":        {func() q { return q{Limiter: scenario.Bucket(20, 20).Until(100 * sec)} }, 50, 6000, 102 * sec, 150},
		"quick 429s, no burst": {func() q { return q{Limiter: scenario.Bucket(50, 1), Refusal: time.Millisecond} }, 50, 2000, 44 * sec, 150},
		"RateLimit headers":    {func() q { return q{Limiter: scenario.FixedWindow(100, time.Minute, 0), RateLimit: true} }, 50, 2000, 1140 * sec, 5},
		"the same, alone":      {func() q { return q{Limiter: scenario.FixedWindow(20, 10*sec, 0), RateLimit: true} }, 1, 200, 90 * sec, 0},
		"the same, sliding":    {func() q { return q{Limiter: scenario.SlidingWindow(100, time.Minute), RateLimit: true} }, 50, 1000, 540 * sec, 150},
		"the same, bucket":     {func() q { return q{Limiter: scenario.Bucket(50, 50), RateLimit: true} }, 50, 2000, 39 * sec, 150},
	} {
		eachSeed(t, name, func() scenario.Server { return tc.quota().Server() }, func(run *scenario.Run) {
			run.Workers(tc.workers, tc.jobs)
		}, func(t *testing.T, r *scenario.Result) {
			t.Logf("%d refusals in %.2f of the ideal time", r.Refusals(), float64(r.Took)/float64(tc.ideal))
			assert.Zero(t, r.Select(nil).Failed)
			assert.LessOrEqual(t, r.Refusals(), tc.refusals)
			assert.LessOrEqual(t, r.Took, tc.ideal*115/100)
		})
	}
}

func TestSmallPoolSharesToo(t *testing.T) {
	for seed := range *seeds {
		run := func(hold quota.HoldMode) *scenario.Result {
			return simulate(t, func() *scenario.Result {
				server := scenario.Quota{Limiter: scenario.FixedWindow(60, time.Minute, 0)}.Server()
				return scenario.Start(seed, server, scenario.HTTP(retry.Config{Hold: hold, Rand: scenario.Jitter(seed)})).Workers(6, 1200).Wait()
			})
		}
		ours, alone := run(quota.HoldWait), run(quota.HoldOff)
		assert.Less(t, ours.Refusals(), alone.Refusals()/4)
		assert.Less(t, ours.Select(nil).Failed, alone.Select(nil).Failed/4)
	}
}
