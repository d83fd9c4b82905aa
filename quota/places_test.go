package quota_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

func TestCallsThatOutliveTheirParentKeepToTheCap(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{InFlight: 2}}})
		var background context.Context
		require.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
			background = context.WithoutCancel(ctx)
			return nil
		}))
		start := time.Now()
		together(10, func(int) {
			assert.NoError(t, r.Do(background, func(context.Context) error { time.Sleep(sec); return nil }))
		})
		assert.Equal(t, 5*sec, time.Since(start))
	})
}

func TestFanOutIsNotTakenForADeadlock(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{InFlight: 2, Methods: []string{"a"}}, {InFlight: 1, Methods: []string{"b"}}}})
		// The second call under a nests nothing, so its end frees the others.
		calls := []struct {
			outer, inner string
			takes        time.Duration
			nested       int
		}{{"a", "b", sec, 5}, {"a", "", time.Minute, 0}, {"b", "a", sec, 1}}
		together(len(calls), func(i int) {
			call := calls[i]
			assert.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
				time.Sleep(call.takes)
				together(call.nested, func(int) {
					assert.NoError(t, r.Do(ctx, func(context.Context) error {
						for _, limit := range r.Usage().Limits {
							assert.LessOrEqual(t, limit.InFlight, limit.MaxInFlight, limit.Name)
						}
						return nil
					}, retry.Method(call.inner)))
				})
				return nil
			}, retry.Method(call.outer)))
		})
	})
}

func TestStoreThatStallsAndFailsLetsNoBurstPastTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const count = 10
		failsAt := time.Now().Add(5 * sec)
		r := newRetrier(t, retry.Config{
			Limits: []quota.Limit{{Count: count, Per: sec}},
			LimitStore: storeFunc(func([]quota.Claim) ([]quota.Grant, error) {
				time.Sleep(time.Until(failsAt))
				return nil, assert.AnError
			}),
		})
		var sent log[time.Time]
		together(50, func(i int) {
			time.Sleep(time.Duration(i) * 110 * time.Millisecond)
			assert.NoError(t, r.Do(t.Context(), func(context.Context) error { sent.add(time.Now()); return nil }))
		})
		times := sent.all()
		for i := range times[count:] {
			require.GreaterOrEqual(t, times[i+count].Sub(times[i]), sec)
		}
	})
}

func TestPanicAfterARetryHasItsPlaceLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{InFlight: 1}}})
		begin := func(call *retry.Call, mayPanic func()) {
			call.Begin(t.Context(), r, &retry.Target{Host: "api", Method: "a", Request: brokenRequest{mayPanic}})
			_, err := call.Next()
			require.NoError(t, err)
		}
		var broken, other retry.Call
		begin(&broken, func() { panic(boom) })
		require.NoError(t, broken.Fail(policy.Failure{Err: assert.AnError, Code: codes.Internal, Transient: true}))
		// While the retry waits for its place, the server states a limit, so its credential is needed.
		begin(&other, func() {})
		time.AfterFunc(10*sec, func() {
			other.Learn(policy.Allowance{Remaining: 5, Reset: time.Minute})
			other.Succeed()
			other.End()
		})
		assert.PanicsWithValue(t, boom, func() {
			defer broken.End()
			_, _ = broken.Next()
		})
		time.Sleep(time.Hour)
		assertIdle(t, r)
	})
}

func TestSlowCallsToForgottenTargetsUseUpNoHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys, crowd = 1024, 8
		var started atomic.Int64
		r := newRetrier(t, retry.Config{MaxTargets: keys, MaxAttempts: 1, OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventHoldStart && e.Target == "last" {
				started.Add(1)
			}
		}})
		fail := func(key string, after time.Duration) {
			_ = r.Do(t.Context(), func(context.Context) error { time.Sleep(after); return errUnavailable }, retry.Key(key))
		}
		outage := func(key string, after time.Duration) {
			together(crowd, func(i int) { fail(key, after+time.Duration(i)*sec) })
		}
		// Failures past the bound make room, at the cost of the targets whose calls are still running.
		time.AfterFunc(sec, func() { together(2, func(i int) { fail("extra", time.Duration(i)*20*sec) }) })
		together(keys, func(i int) { outage(fmt.Sprint(i), time.Minute) })
		time.Sleep(time.Hour)

		var failures int64
		for _, target := range r.Usage().Targets {
			failures += target.Failures[codes.Unavailable]
		}
		assert.EqualValues(t, keys*crowd+2, failures)
		outage("last", sec)
		assert.EqualValues(t, 1, started.Load())
	})
}
