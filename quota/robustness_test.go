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
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

func TestBurstsInAHurryLoseLittleToAHold(t *testing.T) {
	blips := func() scenario.Server {
		return scenario.Failing(http.StatusServiceUnavailable, func(run *scenario.Run, _ scenario.Request) bool {
			return run.Now()%(4*sec) < 600*time.Millisecond && run.Now() > sec && run.Now() < 9*sec
		})
	}
	servers := map[string]func() scenario.Server{
		"blips":  blips,
		"bucket": func() scenario.Server { return scenario.Quota{Limiter: scenario.Bucket(40, 40)}.Server() },
		"window": func() scenario.Server { return scenario.Quota{Limiter: scenario.FixedWindow(40, sec, sec/2)}.Server() },
	}
	for name, server := range servers {
		for preset, cfg := range map[string]retry.Config{"default": {}, "interactive": retry.Interactive()} {
			t.Run(name+"/"+preset, func(t *testing.T) {
				success := func(cfg retry.Config) float64 {
					return simulate(t, func() *scenario.Result {
						cfg.Rand = scenario.Jitter(1)
						run := scenario.Start(1, server(), scenario.HTTP(cfg))
						for burst := range 60 {
							at := time.Duration(burst) * sec
							run.Arrivals(scenario.Stream{
								PerSecond: 6000, From: at, To: at + 10*time.Millisecond, Deadline: 300 * time.Millisecond,
								Shape: func(n int, req *scenario.Request) { req.Document = 100*burst + n },
							})
						}
						return run.Wait()
					}).Select(nil).Success()
				}
				held := success(cfg)
				cfg.Hold = quota.HoldOff
				assert.Greater(t, held, 0.9*success(cfg))
			})
		}
	}
}

func TestLayersThatShareAKeyShareOneHold(t *testing.T) {
	client := func(send scenario.Send) func(context.Context, scenario.Request) bool {
		r := newRetrier(t, retry.Config{})
		return func(ctx context.Context, req scenario.Request) bool {
			return r.Do(retry.With(ctx, retry.Key("api")), func(ctx context.Context) error {
				return r.Do(ctx, func(ctx context.Context) error {
					if reply, err := send(ctx, req); err != nil || reply.Status == http.StatusOK {
						return err
					}
					return &policy.ResponseError{StatusCode: http.StatusTooManyRequests}
				})
			}) == nil
		}
	}
	r := simulate(t, func() *scenario.Result {
		return scenario.Start(1, scenario.Quota{Limiter: scenario.FixedWindow(100, time.Minute, 0)}.Server(), client).Workers(50, 2000).Wait()
	})
	assert.Less(t, r.Refusals(), 185)
	assert.Zero(t, r.Select(nil).Failed)
}

func TestStatedLimitEndsWithItsHeaders(t *testing.T) {
	r := simulate(t, func() *scenario.Result {
		limited, free := scenario.Quota{Limiter: scenario.FixedWindow(100, time.Minute, 0), RateLimit: true}.Server(), failing(0, doomed)()
		server := func(ctx context.Context, run *scenario.Run, req scenario.Request) (scenario.Reply, error) {
			if run.Now() < 90*sec {
				return limited(ctx, run, req)
			}
			return free(ctx, run, req)
		}
		return scenario.Start(1, server, scenario.HTTP(retry.Config{})).Workers(300, 5000).Wait()
	})
	assert.Less(t, r.Took, 130*sec)
}

func TestLargeCallIsNotStarvedBySmallOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{
			{Count: 100, Per: time.Minute, Weighted: true},
			{Count: 100, Per: time.Minute, Methods: []string{"large"}},
		}})
		ctx, cancel := context.WithCancel(t.Context())
		go func() {
			for r.Do(ctx, succeed) == nil {
				time.Sleep(sec)
			}
		}()
		time.Sleep(2 * time.Minute)
		start := time.Now()
		require.NoError(t, r.Do(ctx, succeed, retry.Method("large"), retry.Cost(70)))
		assert.Less(t, time.Since(start), time.Minute)
		cancel()
		time.Sleep(sec)
	})
}

func TestNestedCallKeepsToACapThatItsParentIsNotUnder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRetrier(t, retry.Config{Limits: []quota.Limit{
			{InFlight: 10, Methods: []string{"job"}},
			{InFlight: 1, Methods: []string{"query"}},
		}}), time.Now()
		together(10, func(int) {
			assert.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
				return r.Do(ctx, func(context.Context) error { time.Sleep(sec); return nil }, retry.Method("query"))
			}, retry.Method("job")))
		})
		assert.Equal(t, 10*sec, time.Since(start))
	})
}

func TestOuterLayerWaitsForALimitThatItsAttemptCouldNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		inner := newRetrier(t, retry.Config{Limits: []quota.Limit{{Count: 1, Per: time.Minute}}})
		outer := newRetrier(t, retry.Config{AttemptTimeout: sec})
		for range 2 {
			require.NoError(t, outer.Do(t.Context(), func(ctx context.Context) error { return inner.Do(ctx, succeed) }))
		}
	})
}

func TestStoreIsAskedSparinglyAndInParallel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var asked atomic.Int64
		opens := time.Now().Add(30 * sec)
		r := newRetrier(t, retry.Config{
			Limits: []quota.Limit{{Count: 10_000, Per: time.Minute, InFlight: 5000}},
			LimitStore: storeFunc(func([]quota.Claim) ([]quota.Grant, error) {
				asked.Add(1)
				time.Sleep(10 * time.Millisecond)
				return []quota.Grant{{Wait: max(time.Until(opens), 0)}}, nil
			}),
		})
		together(1000, func(i int) {
			time.Sleep(time.Duration(i) * 20 * time.Millisecond)
			assert.NoError(t, r.Do(t.Context(), succeed))
		})
		assert.Less(t, time.Since(opens), 200*time.Millisecond)
		assert.Less(t, asked.Load(), int64(1010))
	})
}

func TestPanicInUsersCodeLeavesTheRetrierUsable(t *testing.T) {
	inBubble(t, "store", func(t *testing.T) {
		broken := true
		r := newRetrier(t, retry.Config{
			Limits: []quota.Limit{{Count: 1, Per: time.Hour, InFlight: 1}},
			LimitStore: storeFunc(func([]quota.Claim) ([]quota.Grant, error) {
				if broken {
					panic("boom")
				}
				return []quota.Grant{{}}, nil
			}),
		})
		assert.Panics(t, func() { _ = r.Do(t.Context(), succeed) })
		broken = false
		assert.NoError(t, r.Do(t.Context(), succeed))
	})
	inBubble(t, "event hook", func(t *testing.T) {
		var panics atomic.Int64
		r := newRetrier(t, retry.Config{OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventHoldStart || e.Kind == retry.EventHoldEnd {
				panic("boom")
			}
		}})
		up := time.Now().Add(5 * sec)
		together(300, func(i int) {
			defer func() {
				if recover() != nil {
					panics.Add(1)
				}
			}()
			time.Sleep(time.Duration(i) * 50 * time.Millisecond)
			assert.NoError(t, r.Do(t.Context(), func(context.Context) error {
				if time.Now().Before(up) {
					return errUnavailable
				}
				return nil
			}, retry.Key("api")))
		})
		assert.EqualValues(t, 2, panics.Load())
		assert.Zero(t, r.Usage().Targets[0].Waiting)
	})
}

func TestTargetsPastTheBoundShareNoBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{MaxTargets: 1, MaxAttempts: 2, Budget: quota.Budget{MaxTokens: 4, TokenRatio: 0.1}})
		for i := range 4 {
			err := r.Do(t.Context(), func(context.Context) error { return errUnavailable }, retry.Key(fmt.Sprint(i)))
			assert.Equal(t, retry.AttemptsSpent, asError(t, err).Reason)
		}
	})
}
