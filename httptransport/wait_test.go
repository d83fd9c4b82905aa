package httptransport_test

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

// bubbleStart is where synctest's clock begins.
var bubbleStart = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

func httpDate(offset time.Duration) string { return bubbleStart.Add(offset).Format(http.TimeFormat) }

func retryInfo(delay string) string {
	return `{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"` + delay + `"}`
}

func quotaFailure(id, value string) string {
	return `{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[{"quotaId":"` + id + `","quotaValue":"` + value + `"}]}`
}

func exhausted(details string) string {
	return `{"error":{"code":429,"status":"RESOURCE_EXHAUSTED","message":"Check your plan and billing details.","details":[` + details + `]}}`
}

func gzipped(plain string) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write([]byte(plain))
	_ = w.Close()
	return packed.String()
}

func TestWaitsAsLongAsTheServerSays(t *testing.T) {
	const formula = time.Second
	after := func(value string) step { return step{Status: 429, Header: header("Retry-After", value)} }
	for name, c := range map[string]struct {
		first step
		wait  time.Duration
	}{
		"seconds":      {after("10"), 10 * time.Second},
		"fraction":     {after("1.5"), 1500 * time.Millisecond},
		"date":         {after(httpDate(20 * time.Second)), 20 * time.Second},
		"past date":    {after(httpDate(-time.Hour)), formula},
		"negative":     {after("-5"), formula},
		"zero":         {after("0"), formula},
		"junk":         {after("soon"), formula},
		"milliseconds": {step{Status: 429, Header: header("retry-after-ms", "2500")}, 2500 * time.Millisecond},
		"RetryInfo":    {step{Status: 429, Body: exhausted(retryInfo("53s"))}, 53 * time.Second},
		"date on a clock that is off": {
			step{Status: 503, Header: header("Date", httpDate(time.Minute), "Retry-After", httpDate(65*time.Second))}, 5 * time.Second,
		},
		"reset on a clock that is off": {step{Status: 403, Header: header("Date", httpDate(-time.Minute), "X-RateLimit-Remaining", "0",
			"X-RateLimit-Reset", strconv.FormatInt(bubbleStart.Unix()-55, 10))}, 5 * time.Second},
		"minute quota that mentions billing": {step{Status: 429, Body: exhausted(quotaFailure("ReadsPerMinute", "100") + "," + retryInfo("7s"))}, 7 * time.Second},
		"403 that is a rate limit":           {step{Status: 403, Body: `{"error":{"errors":[{"reason":"userRateLimitExceeded"}]}}`}, formula},
		"error in an array":                  {step{Status: 429, Body: "[" + exhausted(retryInfo("9s")) + "]"}, 9 * time.Second},
		"unknown detail":                     {step{Status: 429, Body: exhausted(`{"@type":"example.com/New"},` + retryInfo("9s"))}, 9 * time.Second},
		"HTML":                               {step{Status: 503, Body: "<h1>Back soon</h1>"}, formula},
		"cut body":                           {step{Status: 429, Body: `{"error":{"code":42`, Drop: true}, formula + 20*time.Millisecond},
		"gzip":                               {step{Status: 429, Header: header("Content-Encoding", "gzip"), Body: gzipped(exhausted(retryInfo("9s")))}, 9 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(c.first, step{})
				require.Equal(t, "ok", text(t, get(t, clientOf(t, server), server.URL)))
				require.Len(t, server.Gaps(), 1)
				require.InDelta(t, c.wait, server.Gaps()[0], float64(time.Millisecond))
			})
		})
	}
}

func TestReturnsAtOnceWhenARetryCannotHelp(t *testing.T) {
	for name, c := range map[string]struct {
		answer step
		reason retry.Reason
		quota  string
	}{
		"wait of an hour":     {step{Status: 429, Header: header("Retry-After", "3600")}, retry.WaitTooLong, ""},
		"wait that overflows": {step{Status: 429, Header: header("Retry-After", "9223372037")}, retry.WaitTooLong, ""},
		"daily quota":         {step{Status: 429, Body: exhausted(quotaFailure("ReadsPerDay", "50") + "," + retryInfo("5s"))}, retry.NotRetryable, "ReadsPerDay"},
		"quota of zero":       {step{Status: 429, Body: exhausted(quotaFailure("ReadsPerMinute", "0"))}, retry.NotRetryable, "ReadsPerMinute"},
		"no credit":           {step{Status: 429, Body: `{"error":{"code":"insufficient_quota"}}`}, retry.NotRetryable, ""},
		"plain 403":           {step{Status: 403, Body: "forbidden"}, retry.NotRetryable, ""},
		"400":                 {step{Status: 400, Body: "bad"}, retry.NotRetryable, ""},
		"an RPC's INTERNAL":   {step{Status: 500, Body: `{"code":"internal"}`}, retry.NotRetryable, ""},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(c.answer)
				resp := get(t, clientOf(t, server), server.URL)
				e := verdict(t, resp)
				require.Equal(t, c.reason, e.Reason)
				if c.quota != "" {
					require.ErrorContains(t, e, c.quota)
				}
				require.Equal(t, c.answer.Status, resp.StatusCode)
				require.Equal(t, c.answer.Body, text(t, resp))
				require.Equal(t, 1, server.Count())
				require.Zero(t, time.Since(bubbleStart))
			})
		})
	}
}

func TestRetryAfterOnASuccessIsNoFailure(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{RetryAfter: 5 * time.Second})
		require.Equal(t, "ok", text(t, get(t, clientOf(t, server), server.URL)))
		require.Equal(t, 1, server.Count())
	})
}

func TestWaitPastTheDeadlineReturnsTheResponse(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 429, RetryAfter: 30 * time.Second, Body: "later"})
		client := clientOf(t, server)
		client.Timeout = 2 * time.Second
		resp := get(t, client, server.URL)
		require.Equal(t, retry.OutOfTime, verdict(t, resp).Reason)
		require.Equal(t, 30*time.Second, verdict(t, resp).Wait)
		require.Equal(t, "later", text(t, resp))
		require.Zero(t, time.Since(bubbleStart))
	})
}

func TestCancelEndsAWaitOrAnInspection(t *testing.T) {
	for name, answer := range map[string]step{
		"wait":       {Status: 429, RetryAfter: 30 * time.Second},
		"inspection": {Status: 429, Body: "{", Stall: true},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(answer)
				base, open := countOpen(server.Transport())
				ctx, cancel := context.WithCancelCause(t.Context())
				cause := errors.New("shutting down")
				time.AfterFunc(time.Second, func() { cancel(cause) })

				_, err := newClient(t, base, retry.Config{}).Do(newRequest(ctx, t, http.MethodGet, server.URL, nil))
				require.ErrorIs(t, err, context.Canceled)
				require.ErrorIs(t, err, cause)
				require.Equal(t, 429, stopped(t, err).HTTPStatus)
				require.Equal(t, time.Second, time.Since(bubbleStart))
				require.Zero(t, open.Load())
			})
		})
	}
}

func TestGzipThatTheCallerAskedForIsReadAndLeftPacked(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		packed := gzipped(exhausted(retryInfo("9s")))
		server := serve(step{Status: 429, Header: header("Content-Encoding", "gzip"), Body: packed})
		req := newRequest(t.Context(), t, http.MethodGet, server.URL, nil)
		req.Header.Set("Accept-Encoding", "gzip")
		resp := do(t, newClient(t, server.Transport(), retry.Config{MaxAttempts: 2}), req)
		require.Equal(t, packed, text(t, resp))
		require.Equal(t, []time.Duration{9 * time.Second}, server.Gaps())
	})
}

func TestOverriddenCodeIsReadFromTheBody(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Code: codes.FailedPrecondition}, step{Code: codes.InvalidArgument})
		resp := do(t, clientOf(t, server), post(t, server.URL, retry.Idempotent(), retry.On(codes.FailedPrecondition, policy.Retry)))
		require.Equal(t, codes.InvalidArgument, verdict(t, resp).Code)
		require.Equal(t, 2, server.Count())
	})
}

func TestSpentAllowanceDelaysTheNextRequest(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Header: header("RateLimit", `"reads";r=0;t=3`)}, step{})
		client := clientOf(t, server)
		text(t, get(t, client, server.URL))
		text(t, get(t, client, server.URL))
		require.GreaterOrEqual(t, server.Gaps()[0], 3*time.Second)
	})
}

func TestAttemptTimeoutGrows(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(retrytest.Script{{Stall: true}, {Stall: true}, {Delay: 3 * time.Second}})
		client := newClient(t, server.Transport(), retry.Config{AttemptTimeout: time.Second})
		require.Equal(t, "ok", text(t, get(t, client, server.URL)))
		require.Equal(t, []time.Duration{2 * time.Second, 4 * time.Second}, server.Gaps())
	})
}

func TestALaterResetHoldsThoughAHurriedCallOverdrewTheWindow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var sentAt []time.Duration
		client := newClient(t, baseFunc(func(req *http.Request) (*http.Response, error) {
			reset := "60"
			if sentAt = append(sentAt, time.Since(bubbleStart)); len(sentAt) == 1 {
				reset = "5"
			}
			spent := header("X-Ratelimit-Limit", "10", "X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", reset)
			return &http.Response{StatusCode: http.StatusOK, Header: spent, Body: http.NoBody, Request: req}, nil
		}), retry.Config{})
		hurried, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()

		for _, ctx := range []context.Context{t.Context(), hurried, t.Context()} {
			text(t, do(t, client, newRequest(ctx, t, http.MethodGet, "http://api.test/", nil)))
		}
		require.Equal(t, []time.Duration{0, 0, time.Minute}, sentAt)
	})
}
