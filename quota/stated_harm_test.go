package quota_test

import (
	"context"
	"maps"
	"net/http"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// roomyWindow allows size requests in each period, of which others take some at once.
func roomyWindow(size, others int, period, latency time.Duration) func(*http.Request, http.Header) (int, string, time.Duration) {
	left, end := 0, time.Now()
	return func(_ *http.Request, h http.Header) (int, string, time.Duration) {
		for !time.Now().Before(end) {
			left, end = size-others, end.Add(period)
		}
		left--
		h.Set("X-Ratelimit-Limit", strconv.Itoa(size))
		h.Set("X-Ratelimit-Remaining", strconv.Itoa(max(left, 0)))
		h.Set("X-Ratelimit-Reset", strconv.Itoa(int((time.Until(end)+sec-1)/sec)))
		if left < 0 {
			return http.StatusTooManyRequests, "", 0
		}
		return http.StatusOK, "", latency
	}
}

func TestLimitWithRoomDelaysNobody(t *testing.T) {
	for name, c := range map[string]struct {
		size, others    int
		period, latency time.Duration
	}{
		"answers slower than the window": {100, 0, sec, 1500 * time.Millisecond},
		"shared with others":             {1000, 100, sec, 300 * time.Millisecond},
	} {
		inBubble(t, name, func(t *testing.T) {
			const workers, rounds = 20, 30
			api := serveLimited(t, retry.Config{}, roomyWindow(c.size, c.others, c.period, c.latency))
			took := runJobs(t, workers, workers*rounds, func(int) error { return api.send(t.Context(), http.MethodGet, "/items", "key") })
			assert.Equal(t, rounds*c.latency, took)
		})
	}
}

func TestSpentLimitIsUsedInFullThoughAnswersAreSlow(t *testing.T) {
	inBubble(t, "", func(t *testing.T) {
		api := serveLimited(t, retry.Config{}, roomyWindow(10, 0, sec, 2500*time.Millisecond))
		runJobs(t, 10, 10, func(int) error { return api.send(t.Context(), http.MethodGet, "/items", "key") })
		took := runJobs(t, 50, 600, func(int) error { return api.send(t.Context(), http.MethodGet, "/items", "key") })
		t.Logf("%d refused in %v", api.refused.Load(), took)
		assert.Less(t, took, 70*sec)
		assert.LessOrEqual(t, api.refused.Load(), int64(5))
	})
}

func TestSuccessUnderALimitOfZeroDelaysNobody(t *testing.T) {
	for name, header := range map[string]http.Header{
		"separate": {"X-Ratelimit-Limit": {"0"}, "X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {"60"}},
		"combined": {"Ratelimit": {"limit=0, remaining=0, reset=60"}},
		"bucket":   {"X-Ratelimit-Limit-Tokens": {"0"}, "X-Ratelimit-Remaining-Tokens": {"0"}, "X-Ratelimit-Reset-Tokens": {"60s"}},
		"negative": {"X-Ratelimit-Limit": {"-1"}, "X-Ratelimit-Remaining": {"0"}, "X-Ratelimit-Reset": {"60"}},
	} {
		inBubble(t, name, func(t *testing.T) {
			api := serveLimited(t, retry.Config{}, func(_ *http.Request, h http.Header) (int, string, time.Duration) {
				maps.Copy(h, header)
				return http.StatusOK, "", 0
			})
			assert.Zero(t, runJobs(t, 1, 5, func(int) error { return api.complete(t.Context(), "") }))
		})
	}
}

func TestOnlyTheServersOwnSecondaryLimitStopsOtherCalls(t *testing.T) {
	for name, c := range map[string]struct{ passedOn, body string }{
		"passed on":     {"1", `{"message":"You have exceeded a secondary rate limit."}`},
		"an echoed URL": {"", `<p>You don't have permission to access /docs/secondary-rate-limits on this server.</p>`},
		"echoed input":  {"", `{"message":"You may not edit the page 'secondary rate limit'."}`},
	} {
		inBubble(t, name, func(t *testing.T) {
			api := serveLimited(t, retry.Config{}, func(r *http.Request, h http.Header) (int, string, time.Duration) {
				if r.URL.Path == "/healthy" {
					return http.StatusOK, "", 0
				}
				if c.passedOn != "" {
					h.Set(policy.PassedOnHeader, c.passedOn)
				}
				return http.StatusForbidden, c.body, 0
			})
			ctx, cancel := context.WithTimeout(t.Context(), 5*sec)
			defer cancel()
			require.Error(t, api.send(ctx, http.MethodGet, "/failing", "key"))
			assert.Zero(t, runJobs(t, 1, 1, func(int) error { return api.send(ctx, http.MethodGet, "/healthy", "key") }))
		})
	}
}

func TestGuessAtALimitLeavesACallTimeForItsAnswer(t *testing.T) {
	withDeadline := func(t *testing.T, api *limitedAPI, d time.Duration) func(int) error {
		return func(int) error {
			ctx, cancel := context.WithTimeout(t.Context(), d)
			defer cancel()
			return api.complete(ctx, "")
		}
	}
	inBubble(t, "a window that has refilled", func(t *testing.T) {
		api := serveLimited(t, retry.Config{}, roomyWindow(10, 0, 10*sec, sec))
		runJobs(t, 10, 10, withDeadline(t, api, time.Hour))
		time.Sleep(15 * sec)
		assert.Equal(t, sec, runJobs(t, 5, 5, withDeadline(t, api, 1500*time.Millisecond)))
	})
	inBubble(t, "another model's bucket", func(t *testing.T) {
		api := serveLimited(t, retry.Config{}, func(_ *http.Request, h http.Header) (int, string, time.Duration) {
			openAIHeaders(h, tokensPerMinute, 4*sec, 0)
			return http.StatusOK, "", 7 * sec
		})
		assert.Equal(t, 14*sec, runJobs(t, 1, 2, withDeadline(t, api, 10*sec)))
	})
}
