package quota_test

import (
	"context"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// keepProbing makes new calls until the test ends, so that no other call has to probe.
func keepProbing(t *testing.T, get func(context.Context, string) error) {
	go func() {
		for t.Context().Err() == nil {
			go get(t.Context(), "/newer") //nolint:errcheck // They only probe.
			select {
			case <-time.After(sec / 20):
			case <-t.Context().Done():
			}
		}
	}()
	time.Sleep(sec + time.Millisecond)
}

func arrivals(server *retrytest.Server, path string) (times []time.Time) {
	for _, req := range server.Requests() {
		if req.Path == path {
			times = append(times, req.Time)
		}
	}
	return times
}

func TestHoldLeavesACallItsOwnTime(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg            retry.Config
		deadline, held time.Duration
	}{
		"all of 10 s":           {deadline: 10 * sec},
		"the last 10 s of 15":   {deadline: 15 * sec, held: 5 * sec},
		"half of a minute":      {deadline: time.Minute, held: 30 * sec},
		"half of MaxElapsed":    {cfg: retry.Config{MaxElapsed: 40 * sec}, deadline: time.Hour, held: 20 * sec},
		"all under Interactive": {cfg: retry.Interactive(), deadline: time.Hour},
	} {
		for _, step := range []retrytest.Step{down, throttled} {
			inBubble(t, fmt.Sprint(name, " ", step.Status), func(t *testing.T) {
				server, r := retrytest.NewHTTP(t, step), newRetrier(t, tc.cfg)
				get := getter(server, r)
				crowdOn(t, get, "/")
				keepProbing(t, get)
				time.Sleep(sec)
				require.Equal(t, 1, holds(r))

				ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
				defer cancel()
				start := time.Now()
				require.Error(t, get(ctx, "/mine"))
				assert.Equal(t, tc.held, arrivals(server, "/mine")[0].Sub(start))
			})
		}
	}
}

func TestRetriesInTheirOwnTimeGoAtTheFirstSuccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		server := retrytest.NewHTTP(t, downFor(6*sec, down))
		get := getter(server, newRetrier(t, retry.Config{}))
		together(500, func(i int) {
			time.Sleep(time.Duration(i) * 6 * time.Millisecond)
			ctx, cancel := context.WithTimeout(t.Context(), 10*sec)
			defer cancel()
			_ = get(ctx, fmt.Sprint("/", i))
		})
		var failed, prompt int
		for _, req := range server.Requests() {
			if at := req.Time.Sub(start); at < 6*sec {
				failed++
			} else if at < 6*sec+300*time.Millisecond {
				prompt++
			}
		}
		assert.Less(t, failed, 530, "first attempts, and a retry every 250 ms")
		assert.Greater(t, prompt, 480)
	})
}

func TestUnavailableStartsNoHoldWhileCallsSucceed(t *testing.T) {
	for name, tc := range map[string]struct {
		perSecond float64
		down      func(now time.Duration, req scenario.Request) bool
	}{
		"900 ms in each second": {500, func(now time.Duration, _ scenario.Request) bool { return now%sec > sec/10 }},
		"all but one in 30":     {20, func(now time.Duration, req scenario.Request) bool { return req.Document%min(2+int(now/sec), 30) != 0 }},
	} {
		t.Run(name, func(t *testing.T) {
			client := scenario.HTTP(retry.Config{MaxAttempts: 2, OnEvent: func(_ context.Context, e retry.Event) {
				assert.NotEqual(t, retry.EventHoldStart, e.Kind)
			}})
			simulate(t, func() *scenario.Result {
				return scenario.Start(1, scenario.Down(scenario.Latency, tc.down), client).Arrivals(scenario.Stream{PerSecond: tc.perSecond, To: time.Minute}).Wait()
			})
		})
	}
}

func TestFirstSuccessAfterAnOutageFreesNewCalls(t *testing.T) {
	r := simulate(t, func() *scenario.Result {
		server := scenario.Down(sec, func(now time.Duration, _ scenario.Request) bool { return now < 20*sec })
		return scenario.Start(1, server, scenario.HTTP(retry.Config{})).Arrivals(scenario.Stream{PerSecond: 200, To: 30 * sec}).Wait()
	})
	assert.Zero(t, r.Select(func(c scenario.Call) bool { return c.Start > 22*sec }).MaxDelay)
	assert.Less(t, r.Load(20*sec, 22*sec), 1.0, "the backlog of 4,000 comes back gradually")
}

func TestLoneCallerIsNeverHeld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		get := getter(retrytest.NewHTTP(t, down), r)
		for range 5 {
			e := asError(t, get(t.Context(), "/"))
			assert.Equal(t, retry.AttemptsSpent, e.Reason)
			assert.Equal(t, 7, e.Attempts)
		}
	})
}

func TestProbingMakesNoJobGiveUp(t *testing.T) {
	for seed := range uint64(10) {
		r := simulate(t, func() *scenario.Result {
			server := scenario.Quota{Limiter: scenario.FixedWindow(100, time.Minute, time.Duration(seed)*sec)}.Server()
			return scenario.Start(seed, server, scenario.HTTP(retry.Config{Rand: scenario.Jitter(seed)})).Workers(4, 1000).Wait()
		})
		assert.Zero(t, r.Select(nil).Failed, "seed %d", seed)
	}
}

func TestLargeCallsGetTheirTurnUnderAQuotaOfTokens(t *testing.T) {
	for _, stated := range []bool{true, false} {
		run := func(hold quota.HoldMode) *scenario.Result {
			return simulate(t, func() *scenario.Result {
				tokens := scenario.Tokens(1000, 60_000)
				server := scenario.Guarded(sec, func(run *scenario.Run, req scenario.Request) scenario.Reply {
					reply := tokens(run, req)
					if !stated {
						reply.Header = nil
					}
					return reply
				})
				return scenario.Start(1, server, scenario.HTTP(retry.Config{Hold: hold, Rand: scenario.Jitter(1)})).
					Pool(scenario.Pool{Workers: 30, Jobs: 3000, Shape: func(n int, req *scenario.Request) {
						if req.Cost = 200; n%100 == 99 {
							req.Cost = 12_000
						}
					}}).Wait()
			})
		}
		large := func(c scenario.Call) bool { return c.Cost > 200 }
		ours, independent := run(quota.HoldWait).Select(large).Failed, run(quota.HoldOff).Select(large).Failed
		assert.Greater(t, independent, 20)
		if stated {
			assert.Zero(t, ours)
		} else {
			assert.Less(t, ours, independent/4, "how long to save up is a guess")
		}
	}
}

func TestDoomedCallsDoNotStallAQuota(t *testing.T) {
	r := simulate(t, func() *scenario.Result {
		bucket := scenario.Bucket(20, 20)
		server := scenario.Guarded(scenario.Latency, func(run *scenario.Run, req scenario.Request) (reply scenario.Reply) {
			if req.Document%200 == 199 {
				reply.Status = http.StatusTooManyRequests
			} else if remaining, _ := bucket(run.Now()); remaining < 0 {
				reply.Status = http.StatusTooManyRequests
			}
			return reply
		})
		return scenario.Start(1, server, scenario.HTTP(retry.Config{Rand: scenario.Jitter(1)})).Pool(scenario.Pool{Workers: 40, To: 10 * time.Minute}).Wait()
	})
	assert.Greater(t, r.Done(10*time.Minute, nil), 20*600*3/4)
}

// Without holds these jobs take about 45 s. A pace that was kept would take hours.
func TestPaceThatRandomRefusalsWearDownIsGivenUp(t *testing.T) {
	for seed := range uint64(12) {
		r := simulate(t, func() *scenario.Result {
			server := scenario.Failing(http.StatusTooManyRequests, func(run *scenario.Run, _ scenario.Request) bool {
				return run.Now() < 10*sec || run.Float64() < 0.1
			})
			return scenario.Start(seed, server, scenario.HTTP(retry.Config{Rand: scenario.Jitter(seed)})).Workers(40, 5000).Wait()
		})
		assert.Less(t, r.Calls[4900].Start, 4*time.Minute, "seed %d", seed)
	}
}

func TestHeldCallMakesAsManyAttemptsAsItWouldHave(t *testing.T) {
	attempts := func(hold quota.HoldMode) (n int) {
		synctest.Test(t, func(t *testing.T) {
			up := time.Now().Add(26 * sec)
			server := retrytest.NewHTTP(t, retrytest.ScriptFunc(func(_ int, req retrytest.Request) retrytest.Step {
				if req.Time.Before(up) || req.Path == "/mine" {
					return down
				}
				return retrytest.Step{}
			}))
			get := getter(server, newRetrier(t, retry.Config{Hold: hold}))
			crowdOn(t, get, "/")
			keepProbing(t, get)
			ctx, cancel := context.WithTimeout(t.Context(), 46*sec)
			defer cancel()
			require.Error(t, get(ctx, "/mine"))
			n = len(arrivals(server, "/mine"))
		})
		return n
	}
	assert.Equal(t, 6, attempts(quota.HoldOff))
	assert.Equal(t, 6, attempts(quota.HoldWait), "although it is held for half of its time")
}

func TestInteractiveCallsAreNotDelayedWhileOthersSucceed(t *testing.T) {
	cfg := retry.Interactive()
	cfg.Rand, cfg.Budget = scenario.Jitter(1), quota.Budget{}
	var holds, waits atomic.Int64
	cfg.OnEvent = func(_ context.Context, e retry.Event) {
		if e.Kind == retry.EventHoldStart {
			holds.Add(1)
		}
		if e.Kind == retry.EventWaited {
			waits.Add(1)
		}
	}
	simulate(t, func() *scenario.Result {
		server := scenario.Limited(200*time.Millisecond, scenario.Bucket(10, 2))
		return scenario.Start(1, server, scenario.HTTP(cfg)).Pool(scenario.Pool{Workers: 10, To: time.Minute}).Wait()
	})
	assert.Positive(t, holds.Load())
	assert.Zero(t, waits.Load())
}

// A server that refuses at random states a wait to one call, and goes on serving the others.
// A hold that took each such wait for everyone's would be ten to fifty times slower.
func TestWaitsStatedAtRandomDoNotStopEveryone(t *testing.T) {
	for _, tc := range []struct {
		workers int
		share   float64
		wait    string
	}{{40, 0.15, "10"}, {20, 0.3, "3"}, {40, 0.12, "6"}, {16, 0.2, "8"}} {
		mostDoneAt := func(hold quota.HoldMode) time.Duration {
			return simulate(t, func() *scenario.Result {
				server := scenario.Guarded(100*time.Millisecond, func(run *scenario.Run, _ scenario.Request) (reply scenario.Reply) {
					if run.Float64() < tc.share {
						reply = scenario.Reply{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {tc.wait}}}
					}
					return reply
				})
				client := scenario.HTTP(retry.Config{Hold: hold, Rand: scenario.Jitter(1)})
				return scenario.Start(1, server, client).Pool(scenario.Pool{Workers: tc.workers, Jobs: 3000}).Wait()
			}).Calls[2900].Start
		}
		ours, independent := mostDoneAt(quota.HoldWait), mostDoneAt(quota.HoldOff)
		t.Log(ours, "against", independent)
		assert.Less(t, ours, 3*independent+time.Minute, tc)
	}
}

func TestCallThatCanNeverFitDoesNotStopTheOthers(t *testing.T) {
	r := simulate(t, func() *scenario.Result {
		server := scenario.Guarded(sec/2, scenario.Tokens(1000, 10_000))
		return scenario.Start(1, server, scenario.HTTP(retry.Config{Rand: scenario.Jitter(1)})).
			Pool(scenario.Pool{Workers: 32, To: 5 * time.Minute, Shape: func(n int, req *scenario.Request) {
				if req.Cost = 100; n%300 == 50 {
					req.Cost = 50_000
				}
			}}).Wait()
	})
	assert.Greater(t, r.Done(5*time.Minute, nil), 3000*3/4)
}
