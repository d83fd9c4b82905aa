package statuspage_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func TestSaysWhyItIsEmpty(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idle := newRetrier(t, retry.Config{})
		assert.Contains(t, visible(idle, ""), "No calls yet")
		assert.Contains(t, visible(nil, ""), "nil Retrier")
		for _, r := range []*retry.Retrier{nil, idle} {
			assert.JSONEq(t, `{"time": "2000-01-01T00:00:00Z", "waits": [], "holds": [], "quotas": [], "targets": [],
				"totals": {"calls": 0, "attempts": 0, "failedAttempts": 0, "waiting": 0}}`, get(r, "?format=json"))
		}

		limited := newRetrier(t, retry.Config{Limits: []quota.Limit{{Name: "daily", Count: 1_000_000, Per: 24 * time.Hour}}})
		assert.Regexp(t, "No calls yet.*daily declared 0% 0 of 1,000,000 per 24h$", visible(limited, ""))
	})
}

func TestCountsCallsAndFailuresByCode(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{})
		fetch := fetcher(t, r, retrytest.NewHTTP(t, retrytest.Script{
			{Status: http.StatusServiceUnavailable}, {Status: http.StatusServiceUnavailable}, {Status: http.StatusOK}, {Status: http.StatusNotFound},
		}))
		fetch("http://api.test/a")
		fetch("http://api.test/b")
		call(t.Context(), r, "", codes.OK)

		assert.JSONEq(t, `[
			{"name": "api.test", "calls": 2, "attempts": 4, "failedAttempts": 3, "failures": {"NOT_FOUND": 1, "UNAVAILABLE": 2},
			 "waiting": 0, "waited": "3s", "holds": 0},
			{"name": "", "calls": 1, "attempts": 1, "failedAttempts": 0, "failures": {}, "waiting": 0, "waited": "0s", "holds": 0}
		]`, list(t, r, "targets"))
		assert.JSONEq(t, `{"calls": 3, "attempts": 5, "failedAttempts": 3, "waiting": 0}`, list(t, r, "totals"))
		assert.Contains(t, visible(r, ""), "api.test NOT_FOUND 1 UNAVAILABLE 2 2 4 3s functions without a key none 1 1 0s")
	})
}

func TestDrawsEachQuotaAsABar(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{
			{Name: "reads", Count: 100, Per: time.Minute, InFlight: 4},
			{Name: "slow", Key: "slow", InFlight: 2},
		}})
		fetcher(t, r, retrytest.NewHTTP(t, retrytest.Script{{Header: http.Header{
			"Ratelimit-Policy": {`"search";q=1000;w=3600`}, "Ratelimit": {`"search";r=1;t=30`},
		}}}))("http://api.test/")
		leaveWaiting(t, 2, func() {
			_ = r.Do(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return nil }, retry.Key("slow"))
		})

		assert.JSONEq(t, `[
			{"name": "slow", "declared": true, "inFlight": {"used": 2, "limit": 2}},
			{"name": "search", "declared": false, "target": "api.test", "per": "1h", "window": {"used": 999, "limit": 1000}},
			{"name": "reads", "declared": true, "per": "1m", "window": {"used": 3, "limit": 100}, "inFlight": {"used": 2, "limit": 4}}
		]`, list(t, r, "quotas"))
		assert.Contains(t, visible(r, ""), "Quotas full 1 ")
		assert.Contains(t, visible(r, ""), "slow declared 100% 2 of 2 in flight search stated by api.test 99% 999 of 1,000 per 1h "+
			"reads declared 3% 3 of 100 per 1m 50% 2 of 4 in flight")
		for _, bar := range []string{`"bad" value="2" max="2"`, `"warn" value="999" max="1000"`, `"good" value="3" max="100"`} {
			assert.Contains(t, get(r, ""), "<meter class="+bar)
		}
	})
}

func TestSaysWhoWaitsForWhatAndHowLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Hold: quota.HoldOff, Limits: []quota.Limit{{Name: "reads", Key: "limited", Count: 3, Per: 20 * time.Second}}})
		leaveWaiting(t, 6, func() { call(t.Context(), r, "limited", codes.OK) })
		leaveWaiting(t, 1, func() { call(t.Context(), r, "flaky", codes.Unavailable) })
		leaveWaiting(t, 2, func() {
			_ = r.Do(t.Context(), func(context.Context) error {
				return retry.After(4*time.Minute, status.Error(codes.ResourceExhausted, "later"))
			}, retry.Key("throttled"))
		})
		pass(250 * time.Millisecond)

		assert.JSONEq(t, `[
			{"target": "limited", "calls": 3, "reason": "limit", "name": "reads", "left": "20s"},
			{"target": "throttled", "calls": 2, "reason": "stated", "left": "4m"},
			{"target": "flaky", "calls": 1, "reason": "backoff", "left": "750ms"}
		]`, list(t, r, "waits"))
		assert.Contains(t, visible(r, ""), "Calls waiting 6 ")
		assert.Contains(t, visible(r, ""), "limited Room under a limit: reads 3 20s throttled The time that the server stated 2 4m "+
			"flaky Backoff after a failure 1 750ms")
	})
}

func TestShowsAHoldUntilItEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, back := newRetrier(t, retry.Config{}), time.Now().Add(20*time.Second)
		fetch := fetcher(t, r, retrytest.NewHTTP(t, retrytest.ScriptFunc(func(_ int, req retrytest.Request) retrytest.Step {
			if req.Time.Before(back) {
				return retrytest.Step{Status: http.StatusServiceUnavailable}
			}
			return retrytest.Step{}
		})))
		leaveWaiting(t, 30, func() { fetch("http://api.test/v1/items") })
		pass(15 * time.Second)
		assert.Regexp(t, `"target": "api.test",[^}]*"code": "UNAVAILABLE",\s*"httpStatus": 503,\s*"lasted": "1\ds"`, list(t, r, "holds"))
		assert.Regexp(t, `Holds on 1 .*api.test A turn in a hold.*UNAVAILABLE HTTP 503 1\ds .*api.test held 30 waiting`, visible(r, ""))

		pass(10 * time.Minute)
		assert.Equal(t, "[]", list(t, r, "holds"))
		assert.Contains(t, visible(r, ""), "Calls waiting 0 Holds on 0 ")
	})
}

func TestWhatNeedsAttentionComesFirstAmongAThousandTargets(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{Key: "y-waiting", Count: 1, Per: time.Minute}}})
		for i := range 996 {
			call(t.Context(), r, fmt.Sprintf("tenant-%03d", i), codes.OK)
		}
		leaveWaiting(t, 2, func() { call(t.Context(), r, "w-busy", codes.OK) })
		call(t.Context(), r, "x-failed", codes.NotFound)
		leaveWaiting(t, 2, func() { call(t.Context(), r, "y-waiting", codes.OK) })
		leaveWaiting(t, 30, func() { call(t.Context(), r, "z-held", codes.Unavailable) })
		pass(5 * time.Second)

		targets := names(t, r, "targets")
		assert.Len(t, targets, 1000)
		assert.Equal(t, []string{"z-held", "y-waiting", "x-failed", "w-busy", "tenant-000"}, targets[:5])
		assert.Regexp(t, "Targets .*z-held.*y-waiting.*x-failed.*w-busy.*The first 20 of 1,000", visible(r, ""))
		assert.Equal(t, 16, strings.Count(visible(r, ""), "tenant-"))
		assert.Equal(t, 996, strings.Count(visible(r, "?all"), "tenant-"))
	})
}
