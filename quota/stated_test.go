package quota_test

import (
	"context"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// limitedAPI is a server behind a transport. Its function answers one request at a
// time, and says how long the answer takes.
type limitedAPI struct {
	*http.Client
	url     string
	refused atomic.Int64
}

func serveLimited(t *testing.T, cfg retry.Config, answer func(*http.Request, http.Header) (status int, body string, delay time.Duration)) *limitedAPI {
	var (
		api limitedAPI
		mu  sync.Mutex
	)
	server := retrytest.NewHTTP(t, retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		status, body, delay := answer(r, w.Header())
		mu.Unlock()
		if status != http.StatusOK {
			api.refused.Add(1)
		}
		time.Sleep(delay)
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	})))
	api.url, api.Client = server.URL, &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(newRetrier(t, cfg)))}
	return &api
}

func (api *limitedAPI) send(ctx context.Context, method, path, token string) error {
	req, err := http.NewRequestWithContext(ctx, method, api.url+path, nil)
	if err != nil {
		return err
	}
	req.Header.Set("Authorization", "Bearer "+token)
	resp, err := api.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	return httptransport.CheckResponse(resp)
}

func (api *limitedAPI) complete(ctx context.Context, query string) error {
	return api.send(ctx, http.MethodPost, "/v1/chat/completions?"+query, "key")
}

func runJobs(t *testing.T, workers, jobs int, job func(i int) error) time.Duration {
	var (
		start = time.Now()
		errs  = make([]error, jobs)
		next  atomic.Int64
		group sync.WaitGroup
	)
	for range workers {
		group.Go(func() {
			for i := int(next.Add(1)); i <= jobs; i = int(next.Add(1)) {
				errs[i-1] = job(i - 1)
			}
		})
	}
	group.Wait()
	assert.Empty(t, slices.DeleteFunc(errs, func(err error) bool { return err == nil }))
	return time.Since(start)
}

// tokenLimit returns what is in use of 60,000 tokens a minute, when that will all be
// free, and how long a request of that cost must wait. If it need not, it is charged.
type tokenLimit func(cost float64) (used float64, reset, wait time.Duration)

const tokensPerMinute = 60_000

func steadyBucket() tokenLimit {
	used, at := 0.0, time.Now()
	return func(cost float64) (float64, time.Duration, time.Duration) {
		used, at = max(used-time.Since(at).Minutes()*tokensPerMinute, 0), time.Now()
		lack := max(used+cost-tokensPerMinute, 0)
		if lack == 0 {
			used += cost
		}
		return used, time.Duration(used) * time.Millisecond, time.Duration(math.Ceil(lack)) * time.Millisecond
	}
}

func fixedWindow() tokenLimit {
	used, end := 0.0, time.Now()
	return func(cost float64) (float64, time.Duration, time.Duration) {
		for !time.Now().Before(end) {
			used, end = 0, end.Add(time.Minute)
		}
		if used+cost > tokensPerMinute {
			return used, time.Until(end), time.Until(end)
		}
		used += cost
		return used, time.Until(end), 0
	}
}

func slidingWindow() tokenLimit {
	type charge struct {
		cost float64
		ends time.Time
	}
	var charges []charge
	return func(cost float64) (used float64, reset, wait time.Duration) {
		for len(charges) > 0 && !time.Now().Before(charges[0].ends) {
			charges = charges[1:]
		}
		for _, c := range slices.Backward(charges) {
			if used += c.cost; used+cost > tokensPerMinute && wait == 0 {
				wait = time.Until(c.ends)
			}
		}
		if wait == 0 {
			used, charges = used+cost, append(charges, charge{cost, time.Now().Add(time.Minute)})
		}
		return used, time.Until(charges[len(charges)-1].ends), wait
	}
}

func openAIHeaders(h http.Header, used float64, reset, wait time.Duration) {
	h.Set("X-Ratelimit-Limit-Tokens", strconv.Itoa(tokensPerMinute))
	h.Set("X-Ratelimit-Remaining-Tokens", strconv.Itoa(tokensPerMinute-int(used)))
	h.Set("X-Ratelimit-Reset-Tokens", reset.String())
	if wait > 0 {
		h.Set("Retry-After-Ms", strconv.FormatInt(wait.Milliseconds()+1, 10))
	}
}

func TestLimitsInTokensAreKeptWithoutKnowingTheCosts(t *testing.T) {
	dialects := map[string]func(h http.Header, used float64, reset, wait time.Duration){
		"OpenAI":         openAIHeaders,
		"no stated wait": func(h http.Header, used float64, reset, _ time.Duration) { openAIHeaders(h, used, reset, 0) },
		"Anthropic": func(h http.Header, used float64, reset, wait time.Duration) {
			h.Set("Anthropic-Ratelimit-Input-Tokens-Limit", strconv.Itoa(tokensPerMinute))
			h.Set("Anthropic-Ratelimit-Input-Tokens-Remaining", strconv.Itoa(1000*int(math.Round((tokensPerMinute-used)/1000))))
			h.Set("Anthropic-Ratelimit-Input-Tokens-Reset", time.Now().Add(reset+time.Second-1).UTC().Format(time.RFC3339))
			h.Set("Date", time.Now().UTC().Format(http.TimeFormat))
			if wait > 0 {
				h.Set("Retry-After", strconv.Itoa(int(math.Ceil(wait.Seconds()))))
			}
		},
	}
	for name, shape := range map[string]struct {
		newLimit func() tokenLimit
		refusals int64
		slowdown float64
	}{
		"bucket": {steadyBucket, 150, 1.1}, "fixed window": {fixedWindow, 150, 1.15},
		// Its headers say only when the last tokens come back.
		"sliding window": {slidingWindow, 300, 1.5},
	} {
		for dialect, describe := range dialects {
			for _, latency := range []time.Duration{100 * time.Millisecond, 3 * sec, 30 * sec} {
				inBubble(t, fmt.Sprint(name, "/", dialect, "/", latency), func(t *testing.T) {
					random, limit := rand.New(rand.NewPCG(1, 2)), shape.newLimit()
					costs, total := make([]int, 600), 0
					for i := range costs {
						costs[i] = 200 + random.IntN(5801)
						total += costs[i]
					}
					api := serveLimited(t, retry.Config{}, func(r *http.Request, h http.Header) (int, string, time.Duration) {
						cost, _ := strconv.ParseFloat(r.URL.RawQuery, 64)
						used, reset, wait := limit(cost)
						if describe(h, used, reset, wait); wait > 0 {
							return http.StatusTooManyRequests, "", 50 * time.Millisecond
						}
						return http.StatusOK, "", latency/4 + time.Duration(random.Int64N(int64(latency)*3/4))
					})
					took := runJobs(t, 40, len(costs), func(i int) error { return api.complete(t.Context(), strconv.Itoa(costs[i])) })
					ideal := float64(total-tokensPerMinute) / tokensPerMinute
					t.Logf("%d refused, %.2f times the ideal time", api.refused.Load(), took.Minutes()/ideal)
					assert.Less(t, api.refused.Load(), shape.refusals)
					assert.Less(t, took.Minutes(), shape.slowdown*ideal)
				})
			}
		}
	}
}

func TestProcessesShareABucket(t *testing.T) {
	for _, unit := range []string{"Tokens", "Requests"} {
		inBubble(t, unit, func(t *testing.T) {
			const cost, jobs = 1000, 600
			limit, scale := steadyBucket(), map[string]int{"Tokens": 1, "Requests": cost}[unit]
			var mu sync.Mutex
			answer := func(_ *http.Request, h http.Header) (int, string, time.Duration) {
				mu.Lock()
				defer mu.Unlock()
				used, reset, wait := limit(cost)
				h.Set("X-Ratelimit-Limit-"+unit, strconv.Itoa(tokensPerMinute/scale))
				h.Set("X-Ratelimit-Remaining-"+unit, strconv.Itoa(int(tokensPerMinute-used)/scale))
				h.Set("X-Ratelimit-Reset-"+unit, reset.String())
				if wait > 0 {
					h.Set("Retry-After-Ms", strconv.FormatInt(wait.Milliseconds()+1, 10))
					return http.StatusTooManyRequests, "", 50 * time.Millisecond
				}
				return http.StatusOK, "", sec
			}
			var refused atomic.Int64
			took := runJobs(t, 4, 4, func(int) error {
				api := serveLimited(t, retry.Config{}, answer)
				runJobs(t, 20, jobs/4, func(int) error { return api.complete(t.Context(), "") })
				refused.Add(api.refused.Load())
				return nil
			})
			t.Logf("%d refused in %v", refused.Load(), took)
			assert.Less(t, refused.Load(), int64(jobs/4))
			assert.Less(t, took, 10*time.Minute)
		})
	}
}

func TestSpentBucketDelaysOnlyCallsThatCanWaitForIt(t *testing.T) {
	for name, c := range map[string]struct {
		unit, nextLimit string
		deadline        time.Duration
		want            []time.Duration
	}{
		"requests":           {"Requests", "3", time.Hour, []time.Duration{90 * sec, 90 * sec}},
		"tokens":             {"Tokens", "3", time.Hour, []time.Duration{90 * sec, 90 * sec}},
		"half of a deadline": {"Requests", "3", 170 * sec, []time.Duration{0, 0}},
		"two models":         {"Requests", "5", time.Hour, []time.Duration{90 * sec, 0}},
		"no longer stated":   {"Requests", "", time.Hour, []time.Duration{90 * sec, 0}},
	} {
		inBubble(t, name, func(t *testing.T) {
			limit := "3"
			api := serveLimited(t, retry.Config{}, func(_ *http.Request, h http.Header) (int, string, time.Duration) {
				if limit != "" {
					h.Set("X-Ratelimit-Limit-"+c.unit, limit)
					h.Set("X-Ratelimit-Remaining-"+c.unit, "0")
					h.Set("X-Ratelimit-Reset-"+c.unit, "1m30s")
				}
				limit = c.nextLimit
				return http.StatusOK, "", 0
			})
			require.NoError(t, api.complete(t.Context(), ""))
			for _, want := range c.want {
				ctx, cancel := context.WithTimeout(t.Context(), c.deadline)
				assert.Equal(t, want, runJobs(t, 1, 1, func(int) error { return api.complete(ctx, "") }))
				cancel()
			}
		})
	}
}

func TestRetryAfterComesBeforeAReset(t *testing.T) {
	for name, header := range map[string]http.Header{
		"window": {"Ratelimit": {`"p";r=0;t=60`}},
		"bucket": {"X-Ratelimit-Limit-Requests": {"3"}, "X-Ratelimit-Remaining-Requests": {"0"}, "X-Ratelimit-Reset-Requests": {"60s"}},
	} {
		inBubble(t, name, func(t *testing.T) {
			server := retrytest.NewHTTP(t, retrytest.Script{{Status: 429, RetryAfter: sec, Header: header}, {}})
			require.NoError(t, getter(server, newRetrier(t, retry.Config{}))(t.Context(), "/"))
			assert.LessOrEqual(t, server.Gaps()[0], 2*sec)
		})
	}
}

func TestLimitThatRefillsOnlyInPart(t *testing.T) {
	for _, latency := range []time.Duration{20 * time.Millisecond, 2 * sec} {
		inBubble(t, latency.String(), func(t *testing.T) {
			const size, refill, every, jobs = 100, 10, 10 * sec, 300
			left, next := size, time.Now().Add(every)
			api := serveLimited(t, retry.Config{}, func(_ *http.Request, h http.Header) (int, string, time.Duration) {
				for ; !time.Now().Before(next); next = next.Add(every) {
					left = min(left+refill, size)
				}
				status := http.StatusTooManyRequests
				if left > 0 {
					left, status = left-1, http.StatusOK
				}
				h.Set("Ratelimit-Policy", fmt.Sprintf(`"p";q=%d;w=100`, size))
				h.Set("Ratelimit", fmt.Sprintf(`"p";r=%d;t=%.0f`, left, math.Ceil(time.Until(next).Seconds())))
				return status, "", latency
			})
			took := runJobs(t, 50, jobs, func(int) error { return api.send(t.Context(), http.MethodGet, "/items", "key") })
			t.Logf("%d refused in %v", api.refused.Load(), took)
			assert.LessOrEqual(t, api.refused.Load(), int64(5))
			assert.Less(t, took, (jobs-size)/refill*every+2*every)
		})
	}
}

func TestNothingGoesOutDuringAWaitForTheWholeCredential(t *testing.T) {
	const secondary = `{"message":"You have exceeded a secondary rate limit."}`
	for name, c := range map[string]struct {
		retryAfter string
		wait       time.Duration
		cfg        retry.Config
	}{
		"stated":                  {"30", 30 * sec, retry.Config{}},
		"not stated":              {"", time.Minute, retry.Config{}},
		"behind a declared limit": {"30", 30 * sec, retry.Config{Limits: []quota.Limit{{Count: 2, Per: sec}}}},
	} {
		inBubble(t, name, func(t *testing.T) {
			var (
				until    time.Time
				requests int
			)
			api := serveLimited(t, c.cfg, func(r *http.Request, h http.Header) (int, string, time.Duration) {
				if strings.HasSuffix(r.Header.Get("Authorization"), "other") {
					return http.StatusOK, "", 0
				}
				if requests++; requests == 5 {
					until = time.Now().Add(c.wait)
				}
				if time.Now().Before(until) && (requests == 5 || time.Until(until) < c.wait) {
					h.Set("Retry-After", c.retryAfter)
					return http.StatusForbidden, secondary, 0
				}
				return http.StatusOK, "", 0
			})
			start := time.Now()
			runJobs(t, 102, 102, func(i int) error {
				switch i {
				case 100:
					time.Sleep(10 * sec)
					defer func() { assert.Less(t, time.Since(start), 25*sec, "another token's call") }()
					return api.send(t.Context(), http.MethodGet, "/user", "other")
				case 101:
					time.Sleep(10 * sec)
					ctx, cancel := context.WithTimeout(t.Context(), 5*sec)
					defer cancel()
					var stopped *retry.Error
					if assert.ErrorAs(t, api.send(ctx, http.MethodGet, "/user", "token"), &stopped) {
						assert.Equal(t, retry.Limited, stopped.Reason)
						assert.Greater(t, stopped.Wait, 15*sec)
					}
					return nil
				}
				time.Sleep(time.Duration(i) * 200 * time.Millisecond)
				return api.send(t.Context(), []string{http.MethodGet, http.MethodPost}[i%2], fmt.Sprintf("/%d/issues", i), "token")
			})
			assert.EqualValues(t, 1, api.refused.Load())
		})
	}
}
