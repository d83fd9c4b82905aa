//go:build long

package quota_test

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
)

func TestOutageScenariosReachTheirTargets(t *testing.T) { reachTargets(t, scenario.OutageRows()) }

// healthyFrom checks that calls that can succeed do, and at once.
func healthyFrom(from time.Duration) func(*testing.T, *scenario.Result) {
	return func(t *testing.T, r *scenario.Result) {
		t.Helper()
		s := r.Select(func(c scenario.Call) bool { return !c.Doomed && c.Start >= from })
		assert.Zero(t, s.Failed)
		assert.LessOrEqual(t, s.P99, 50*time.Millisecond)
	}
}

func TestHealthyCallsPassBesideDoomedOnes(t *testing.T) {
	type shape = func(int, *scenario.Request)
	hidden := func(_ int, r *scenario.Request) { r.Doomed = true }
	for _, status := range []int{http.StatusTooManyRequests, http.StatusServiceUnavailable} {
		for name, tc := range map[string]struct {
			doomed, healthy float64
			begin, grace    time.Duration
			doom            shape
		}{
			"path":               {100, 100, 0, 0, func(_ int, r *scenario.Request) { r.Doomed, r.Search = true, true }},
			"three documents":    {100, 2, 10 * sec, 0, func(n int, r *scenario.Request) { r.Doomed, r.Document = true, -1-n%3 }},
			"tenant":             {100, 2, 10 * sec, 0, func(_ int, r *scenario.Request) { r.Doomed, r.Token = true, "hot" }},
			"three tenants":      {100, 2, 10 * sec, 0, func(n int, r *scenario.Request) { r.Doomed, r.Token = true, strconv.Itoa(n%3) }},
			"hidden, long alone": {5, 50, 200 * sec, 10 * sec, hidden},
			"hidden, a fifth":    {20, 80, 10 * sec, 10 * sec, hidden},
			"hidden, slow":       {1, 5, 30 * sec, 10 * sec, hidden},
			"hidden, half":       {50, 50, 10 * sec, 20 * sec, hidden},
			"hidden, most":       {80, 20, 10 * sec, 30 * sec, hidden},
			"hidden, at once":    {50, 50, 0, 10 * sec, hidden},
		} {
			eachSeed(t, fmt.Sprint(name, " ", status), failing(status, doomed), func(run *scenario.Run) {
				end := tc.begin + time.Minute
				run.Arrivals(scenario.Stream{PerSecond: tc.doomed, To: end, Deadline: time.Minute, Shape: tc.doom})
				run.Arrivals(scenario.Stream{PerSecond: tc.healthy, From: tc.begin, To: end, Deadline: time.Minute})
			}, healthyFrom(tc.begin+tc.grace))
		}
	}
}

func TestRecoveryFromOtherOutages(t *testing.T) {
	for _, tc := range []struct {
		perSecond, capacity, reduced float64
		timeout, lasts               time.Duration
	}{
		{50, 70, 0, sec, 20 * sec},
		{500, 1500, 0, 300 * time.Millisecond, 10 * sec},
		{100, 200, 0, 5 * sec, 40 * sec},
		{100, 150, 10, 2 * sec, 20 * sec},
		{100, 130, 60, 500 * time.Millisecond, 30 * sec},
		{100, 150, 30, 300 * time.Millisecond, 15 * sec},
	} {
		const from = 5 * sec
		server := func() scenario.Server {
			return scenario.Queueing(tc.timeout, func(now time.Duration) float64 {
				if from <= now && now < from+tc.lasts {
					return tc.reduced
				}
				return tc.capacity
			})
		}
		// With a minute, the backlog of a 503 outage reaches its own time and comes
		// back at once, which may slow new calls too.
		for _, deadline := range []time.Duration{time.Minute, 5 * time.Minute} {
			eachSeed(t, fmt.Sprint(tc, deadline), server, func(run *scenario.Run) {
				run.Arrivals(scenario.Stream{PerSecond: tc.perSecond, To: from + 3*tc.lasts + 10*sec, Deadline: deadline})
			}, func(t *testing.T, r *scenario.Result) {
				after := r.Select(func(c scenario.Call) bool { return c.Start >= from+tc.lasts+10*sec })
				assert.GreaterOrEqual(t, r.Select(nil).Success(), 0.97)
				assert.GreaterOrEqual(t, after.Success(), 0.999)
				if tc.reduced > 0 || deadline > time.Minute {
					assert.Less(t, after.P99, 2*sec)
				}
			})
		}
	}
}

func TestOverloadedQuotaStillServesItsFullRate(t *testing.T) {
	const perSecond, lasts = 20, 3 * time.Minute
	server := func() scenario.Server { return scenario.Quota{Limiter: scenario.Bucket(perSecond, 20)}.Server() }
	for _, deadline := range []time.Duration{10 * sec, 0} {
		eachSeed(t, fmt.Sprint("five times too many calls, deadline ", deadline), server, func(run *scenario.Run) {
			run.Arrivals(scenario.Stream{PerSecond: 5 * perSecond, To: lasts, Deadline: deadline})
		}, func(t *testing.T, r *scenario.Result) {
			served := r.Select(func(c scenario.Call) bool { return c.OK && c.Start+c.Took <= lasts })
			assert.Greater(t, float64(served.Count), 0.9*perSecond*lasts.Seconds())
			if deadline == 0 { // Calls with 10 s have no time to spare.
				assert.Less(t, r.Refusals(), len(r.Calls)/20)
			}
		})
	}
}

func TestRivalThatComesLaterDoesNotTakeTheQuota(t *testing.T) {
	const end = 10 * time.Minute
	for _, eager := range []bool{false, true} {
		done := func(hold quota.HoldMode) int {
			return simulate(t, func() *scenario.Result {
				server := scenario.Limited(50*time.Millisecond, scenario.Bucket(50, 50))
				run := scenario.Start(1, server, scenario.HTTP(retry.Config{Hold: hold, Rand: scenario.Jitter(1)})).Pool(scenario.Pool{Workers: 32, To: end})
				time.Sleep(2 * time.Minute)
				return run.Process(scenario.Rival(1, eager)).Pool(scenario.Pool{Workers: 32, To: end}).Wait()
			}).Done(end, func(c scenario.Call) bool { return c.Process == 0 && c.Start > 2*time.Minute })
		}
		assert.Greater(t, done(quota.HoldWait), done(quota.HoldOff)*7/10, "eager: %t", eager)
	}
}

func TestHealthyServerWithSlowCallsIsNotHeldAfterAnOutage(t *testing.T) {
	for _, typical := range []time.Duration{300 * time.Millisecond, 4 * sec} {
		for seed := range uint64(5) {
			server := func(ctx context.Context, run *scenario.Run, req scenario.Request) (scenario.Reply, error) {
				// Latency has a long tail, so about one call in a hundred times out.
				service := time.Duration(float64(typical) * math.Exp(0.8*math.Sqrt2*math.Erfinv(2*run.Float64()-1)))
				return scenario.Down(service, func(now time.Duration, _ scenario.Request) bool { return now < 30*sec })(ctx, run, req)
			}
			r := simulate(t, func() *scenario.Result {
				client := scenario.HTTP(retry.Config{AttemptTimeout: 7 * typical, Rand: scenario.Jitter(seed)})
				calls := scenario.Stream{PerSecond: 20, To: 4 * time.Minute, Deadline: 35 * typical, Poisson: true}
				return scenario.Start(seed, server, client).Arrivals(calls).Wait()
			})
			assert.Greater(t, r.Select(func(c scenario.Call) bool { return c.Start > time.Minute }).Success(), 0.99, "%v, seed %d", typical, seed)
		}
	}
}
