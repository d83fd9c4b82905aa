package quota_test

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func TestAWaitIsReportedWhenItStartsAndCountedWhileItLasts(t *testing.T) {
	const path = "/hooks/SECRET/send"
	for name, tc := range map[string]struct {
		cfg  retry.Config
		step retrytest.Step
		// before is how many calls go first.
		before int
		want   quota.Wait
	}{
		"backoff": {step: retrytest.Step{Status: 503}, want: quota.Wait{Reason: quota.WaitBackoff, Left: sec}},
		"Retry-After": {
			step: retrytest.Step{Status: 429, Header: http.Header{"Retry-After": {"240"}}},
			want: quota.Wait{Reason: quota.WaitStated, Left: 4 * time.Minute},
		},
		"a stated limit": {
			step:   retrytest.Step{Header: http.Header{"Ratelimit-Policy": {`"burst";q=100;w=60`}, "Ratelimit": {`"burst";r=0;t=30`}}},
			before: 1, want: quota.Wait{Reason: quota.WaitStated, Name: "burst", Left: 30 * sec},
		},
		"a declared limit": {
			cfg:    limited(quota.Limit{Count: 9, Per: sec}, quota.Limit{Count: 1, Per: time.Minute, Methods: []string{path}}),
			before: 1, want: quota.Wait{Reason: quota.WaitLimit, Name: "1 per 1m0s /hooks/…/…", Left: 61 * sec},
		},
		"a refresh": {
			cfg:  retry.Config{Refresh: func(context.Context) error { time.Sleep(sec); return nil }},
			step: retrytest.Step{Status: 401}, want: quota.Wait{Reason: quota.WaitRefresh},
		},
	} {
		inBubble(t, name, func(t *testing.T) {
			var waits log[quota.Wait]
			tc.cfg.Rand = func() float64 { return 0 }
			tc.cfg.OnEvent = func(_ context.Context, e retry.Event) {
				if e.For.Reason != "" {
					assert.Equal(t, e.For.Left, e.Wait)
					assert.NotContains(t, fmt.Sprint(e), "SECRET")
					waits.add(e.For)
				}
			}
			r := newRetrier(t, tc.cfg)
			get := getter(retrytest.NewHTTP(t, tc.step, retrytest.Step{}), r)
			for range tc.before {
				require.NoError(t, get(t.Context(), path))
			}
			var call sync.WaitGroup
			call.Go(func() { assert.NoError(t, get(t.Context(), path)) })
			synctest.Wait()
			assert.Equal(t, []quota.Wait{tc.want}, waits.all())

			time.Sleep(sec / 2)
			tc.want.Left = max(tc.want.Left-sec/2, 0)
			assert.Equal(t, []quota.WaitUsage{{Wait: tc.want, Calls: 1}}, r.Usage().Targets[0].Waits)
			assert.Equal(t, 1, r.Usage().Targets[0].Waiting)
			call.Wait()
			assert.Empty(t, r.Usage().Targets[0].Waits)
		})
	}
}

func TestUsageNamesAHoldAndCountsEveryCallThatItDelays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			r     *retry.Retrier
			named log[string]
		)
		r = newRetrier(t, retry.Config{OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventWait {
				r.Usage() // No lock is held.
				named.add(string(e.For.Reason) + " " + e.For.Name)
			}
		}})
		get := getter(retrytest.NewHTTP(t, downFor(30*sec, retrytest.Step{Status: 503})), r)
		var calls sync.WaitGroup
		for range 100 {
			calls.Go(func() { assert.NoError(t, get(t.Context(), "/hooks/SECRET")) })
		}
		time.Sleep(10 * sec)
		synctest.Wait()
		u := r.Usage()
		require.Len(t, u.Holds, 1)
		assert.Equal(t, "GET /hooks/…", u.Holds[0].Name)
		assert.Equal(t, 503, u.Holds[0].Last.HTTPStatus)
		assert.Greater(t, u.Holds[0].Lasted, 5*sec)
		assert.Equal(t, 100, u.Targets[0].Waiting)
		assert.Contains(t, named.all(), "hold GET /hooks/…")
		assert.NotContains(t, fmt.Sprint(u), "SECRET")
		calls.Wait()
	})
}

func TestDeclaredLimitStillHoldsWhenAPauseEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sent log[time.Time]
		server := retrytest.NewHTTP(t, retrytest.ScriptFunc(func(n int, r retrytest.Request) retrytest.Step {
			if sent.add(r.Time); n == 4 {
				return retrytest.Step{Status: 403, Header: http.Header{"Retry-After": {"30"}}, Body: `{"message":"You have exceeded a secondary rate limit."}`}
			}
			return retrytest.Step{}
		}))
		get := getter(server, newRetrier(t, limited(quota.Limit{Count: 2, Per: sec})))
		together(40, func(int) { assert.NoError(t, get(t.Context(), "/user")) })
		times := sent.all()
		require.Len(t, times, 41)
		for i := 2; i < len(times); i++ {
			require.GreaterOrEqual(t, times[i].Sub(times[i-2]), sec)
		}
	})
}

func TestWaitsOfUnknownLengthAreLoggedButDoNotFlood(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		cfg := limited(quota.Limit{Name: "db", InFlight: 1})
		cfg.Logger = slog.New(slog.NewTextHandler(&out, nil))
		r := newRetrier(t, cfg)
		together(20, func(int) {
			assert.NoError(t, r.Do(t.Context(), func(context.Context) error { time.Sleep(time.Minute); return nil }))
		})
		assert.Equal(t, 1, strings.Count(out.String(), `msg="retry: wait" for="limit db"`))
	})
}
