package quota_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

type charge struct {
	at   time.Time
	cost int64
}

// busiestWindow returns the most that any window of the given length holds.
func busiestWindow(charges []charge, length time.Duration) (most int64) {
	for _, first := range charges {
		var sum int64
		for _, c := range charges {
			if !c.at.Before(first.at) && c.at.Sub(first.at) <= length {
				sum += c.cost
			}
		}
		most = max(most, sum)
	}
	return most
}

func TestNoWindowExceedsAnyLimit(t *testing.T) {
	for seed := range uint64(30) {
		inBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			all := quota.Limit{Count: 1 + random.Int64N(30), Per: time.Duration(1+random.IntN(60)) * sec}
			tokens := quota.Limit{Count: 50 + random.Int64N(200), Per: time.Minute, Weighted: true, Methods: []string{"answer"}}
			r := newRetrier(t, retry.Config{Limits: []quota.Limit{all, tokens}})
			var attempts, answers log[charge]
			together(20, func(i int) {
				random := rand.New(rand.NewPCG(seed, uint64(i)))
				for range 8 {
					time.Sleep(time.Duration(random.Int64N(int64(10 * sec))))
					method, cost := []string{"search", "answer"}[random.IntN(2)], random.Int64N(50)
					ctx, cancel := context.WithCancel(t.Context())
					time.AfterFunc(time.Duration(random.Int64N(int64(5*time.Minute))), cancel)
					_ = r.Do(ctx, func(context.Context) error {
						attempts.add(charge{time.Now(), 1})
						if method == "answer" {
							answers.add(charge{time.Now(), cost})
						}
						return []error{nil, nil, errUnavailable}[random.IntN(3)]
					}, retry.Method(method), retry.Cost(cost))
				}
			})
			assert.NotEmpty(t, answers.all())
			assert.LessOrEqual(t, busiestWindow(attempts.all(), all.Per), all.Count)
			assert.LessOrEqual(t, busiestWindow(answers.all(), tokens.Per), tokens.Count)
			assert.Zero(t, r.Usage().Targets[0].Waiting)
		})
	}
}

func TestRetriesOverBothProtocolsCountAgainstOneLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{Count: 6, Per: time.Minute}}})
		everyOther := retrytest.ScriptFunc(func(n int, _ retrytest.Request) retrytest.Step {
			return []retrytest.Step{{Status: http.StatusServiceUnavailable}, {}, {}}[n%3]
		})
		web, rpc := retrytest.NewHTTP(t, everyOther), retrytest.NewGRPC(t, everyOther)
		conn, err := rpc.Dial(grpc.WithUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r))))
		require.NoError(t, err)
		get := getter(web, r)
		together(10, func(int) {
			assert.NoError(t, get(t.Context(), "/"))
			assert.NoError(t, conn.Invoke(t.Context(), retrytest.GetMethod, wrapperspb.String("a"), new(wrapperspb.StringValue)))
		})

		var arrivals []charge
		for _, req := range append(web.Requests(), rpc.Requests()...) {
			arrivals = append(arrivals, charge{req.Time, 1})
		}
		assert.Len(t, arrivals, 30)
		assert.EqualValues(t, 6, busiestWindow(arrivals, time.Minute))
	})
}

func TestLimitRefusesAtOnceWhatItCannotServeInTime(t *testing.T) {
	perMinute := quota.Limit{Name: "answers", Count: 2, Per: time.Minute}
	for name, tc := range map[string]struct {
		cfg      retry.Config
		queued   int
		deadline time.Duration
		cost     int64
		reason   retry.Reason
		wait     time.Duration
		text     string
	}{
		"deadline":       {deadline: 30 * sec, reason: retry.Limited, wait: 61 * sec, text: `"answers" has no room`},
		"behind a queue": {queued: 4, deadline: 3 * time.Minute, reason: retry.Limited, wait: 183 * sec},
		"MaxElapsed":     {cfg: retry.Config{MaxElapsed: sec}, reason: retry.Limited, wait: 61 * sec},
		"a day":          {cfg: retry.Config{Limits: []quota.Limit{{Count: 2, Per: 24 * time.Hour}}}, reason: retry.Limited, wait: 24*time.Hour + sec},
		"too costly":     {cfg: retry.Config{Limits: []quota.Limit{{Count: 9, Per: sec, Weighted: true}}}, cost: 10, reason: retry.Limited, text: "cost of 10"},
		"MaxWaiters":     {cfg: retry.Config{MaxWaiters: 2}, queued: 2, reason: retry.TooManyWaiters, wait: 122 * sec, text: "MaxWaiters"},
	} {
		inBubble(t, name, func(t *testing.T) {
			if tc.cfg.Limits == nil {
				tc.cfg.Limits = []quota.Limit{perMinute}
			}
			r, start := newRetrier(t, tc.cfg), time.Now()
			for range 2 + tc.queued {
				go r.Do(t.Context(), succeed) //nolint:errcheck // They only take up room.
			}
			synctest.Wait()
			ctx := t.Context()
			if tc.deadline > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, tc.deadline)
				defer cancel()
			}
			err := r.Do(ctx, succeed, retry.Cost(tc.cost))

			assert.Zero(t, time.Since(start))
			e := asError(t, err)
			assert.Equal(t, tc.reason, e.Reason)
			assert.Equal(t, tc.wait, e.Wait)
			assert.Equal(t, codes.ResourceExhausted, e.Code)
			assert.Zero(t, e.Attempts)
			require.ErrorContains(t, err, tc.text)
			require.ErrorAs(t, err, new(*quota.Refusal))
			assert.EqualValues(t, 2, r.Usage().Limits[0].Used)
		})
	}
}

func TestCancelledWaiterSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRetrier(t, retry.Config{Limits: []quota.Limit{{Count: 1, Per: time.Minute}}}), time.Now()
		require.NoError(t, r.Do(t.Context(), succeed))
		ctx, cancel := context.WithCancel(t.Context())
		time.AfterFunc(10*sec, cancel)
		go func() { assert.ErrorIs(t, r.Do(ctx, succeed), context.Canceled) }()
		synctest.Wait()

		require.NoError(t, r.Do(t.Context(), succeed))
		assert.Equal(t, 61*sec, time.Since(start))
	})
}

func TestLimitsApplyToTheirOwnCalls(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, start := newRetrier(t, retry.Config{Limits: []quota.Limit{
			{Name: "both", Count: 100, Per: time.Minute, Methods: []string{"search", "answer"}},
			{Name: "answers", Count: 1, Per: time.Minute, Methods: []string{"answer"}},
			{Name: "model", Count: 100, Per: time.Minute, Key: "large"},
		}}), time.Now()
		for range 3 {
			go r.Do(t.Context(), succeed, retry.Method("answer")) //nolint:errcheck // They only queue.
		}
		synctest.Wait()
		require.NoError(t, r.Do(t.Context(), succeed, retry.Method("search"), retry.Key("large")))
		require.NoError(t, r.Do(t.Context(), succeed, retry.Method("get")))

		assert.Zero(t, time.Since(start), "a queue for another limit was in the way")
		var used []int64
		for _, l := range r.Usage().Limits {
			used = append(used, l.Used)
		}
		assert.Equal(t, []int64{2, 1, 1}, used)
	})
}

func TestInFlightCap(t *testing.T) {
	capped := retry.Config{Limits: []quota.Limit{{InFlight: 3}}}
	inBubble(t, "holds, and nested calls pass", func(t *testing.T) {
		r, start := newRetrier(t, capped), time.Now()
		var flying atomic.Int64
		together(12, func(int) {
			assert.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
				assert.LessOrEqual(t, flying.Add(1), int64(3))
				defer flying.Add(-1)
				time.Sleep(sec)
				return r.Do(ctx, succeed)
			}))
		})
		assert.Equal(t, 4*sec, time.Since(start))
	})
	inBubble(t, "is freed by a panic and during a backoff", func(t *testing.T) {
		r := newRetrier(t, capped)
		assert.Panics(t, func() { _ = r.Do(t.Context(), func(context.Context) error { panic("boom") }) })
		go r.Do(t.Context(), func(context.Context) error { return errUnavailable }) //nolint:errcheck // It only backs off.
		synctest.Wait()
		assert.Zero(t, r.Usage().Limits[0].InFlight)
	})
}

type storeFunc func(claims []quota.Claim) ([]quota.Grant, error)

func (f storeFunc) Take(_ context.Context, claims []quota.Claim) ([]quota.Grant, error) {
	return f(claims)
}

func TestStoreHasTheLastWordUntilItFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type answer struct {
			grants []quota.Grant
			err    error
		}
		answers := []answer{
			{grants: []quota.Grant{{Wait: 20 * sec, Used: 3}}}, {grants: []quota.Grant{{Used: 3}}},
			{err: errors.New("down")}, {}, {grants: []quota.Grant{{Used: 2}}},
		}
		var kinds []retry.EventKind
		r := newRetrier(t, retry.Config{
			Limits: []quota.Limit{{Name: "reads", Count: 3, Per: time.Minute}},
			LimitStore: storeFunc(func(claims []quota.Claim) ([]quota.Grant, error) {
				assert.Equal(t, []quota.Claim{{Name: "reads", Count: 3, Cost: 1, Window: 61 * sec}}, claims)
				next := answers[0]
				answers = answers[1:]
				return next.grants, next.err
			}),
			OnEvent: func(_ context.Context, e retry.Event) {
				if e.Attempt == 0 && e.Kind != retry.EventWait && e.Kind != retry.EventWaited {
					kinds = append(kinds, e.Kind)
				}
			},
		})
		start := time.Now()
		for _, want := range []time.Duration{20 * sec, 20 * sec, 20 * sec, 81 * sec} {
			require.NoError(t, r.Do(t.Context(), succeed))
			assert.Equal(t, want, time.Since(start))
		}
		assert.Equal(t, []retry.EventKind{retry.EventStoreDown, retry.EventStoreUp}, kinds)
		assert.EqualValues(t, 2, r.Usage().Limits[0].Used)
	})
}

func TestBudgetStopsRetriesAndRefills(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Budget: quota.Budget{MaxTokens: 10, TokenRatio: 0.5}})
		fail := func() error { return r.Do(t.Context(), func(context.Context) error { return errUnavailable }) }

		assert.Equal(t, 5, asError(t, fail()).Attempts)
		err := fail()
		assert.Equal(t, 1, asError(t, err).Attempts)
		assert.Equal(t, retry.BudgetSpent, asError(t, err).Reason)
		require.ErrorContains(t, err, "local retry budget")
		require.ErrorIs(t, err, errUnavailable)
		assert.Equal(t, codes.Unavailable, status.Code(err))

		for range 100 {
			require.NoError(t, r.Do(t.Context(), succeed))
		}
		assert.Equal(t, 5, asError(t, fail()).Attempts)
	})
}
