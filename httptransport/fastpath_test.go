package httptransport_test

import (
	"context"
	"io"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// A hook takes a call off the fast path, and must change nothing else.
func TestAFailureEndsTheSameWithAndWithoutAHook(t *testing.T) {
	lines := [][]string{
		{"Server", "nginx"}, {"Server", "Varnish"}, {"Server", "istio-envoy"}, {"Content-Type", "application/json"},
		{"Retry-After", "2"}, {"Retry-After-Ms", "20"}, {"X-Amz-Retry-After", "20"}, {policy.PassedOnHeader, "1"},
		{"X-Should-Retry", "true"}, {"Stripe-Should-Retry", "false"}, {"Idempotent-Replayed", "true"}, {"Openai-Version", "1"},
		{"X-Amzn-Errortype", "AlreadyExists"}, {"X-Ms-Error-Code", "TransactionInProgressException"}, {"Proxy-Status", "a; error=dns_error"},
		{"Ratelimit", `"a";r=0;t=5`}, {"X-Ratelimit-Remaining", "0", "X-Ratelimit-Reset", "5"},
		{"X-Ratelimit-Remaining-Tokens", "0", "X-Ratelimit-Limit-Tokens", "9", "X-Ratelimit-Reset-Tokens", "5s"},
	}
	configs := []retry.Config{
		{}, {MaxAttempts: 1}, {Budget: quota.Budget{MaxTokens: 4, TokenRatio: 1}},
		{Refresh: func(context.Context) error { return nil }},
		{Rules: []retry.Rule{{Methods: []string{"*"}, Actions: map[codes.Code]policy.Action{codes.NotFound: policy.Retry}}}},
		{Classify: func(f policy.Failure) policy.Failure { f.Transient = true; return f }},
	}
	random := rand.New(rand.NewPCG(1, 2))
	for status := 400; status <= 600; status++ {
		rounds := 2
		if http.StatusText(status) != "" {
			rounds = 30
		}
		for range rounds {
			answer, cfg := http.Header{}, configs[random.IntN(len(configs))*random.IntN(2)]
			for range random.IntN(3) {
				maps.Copy(answer, header(lines[random.IntN(len(lines))]...))
			}
			body, layered := []string{"", "gone", `{"error":{"status":"ALREADY_EXISTS"},"retry_after":3}`}[random.IntN(3)], random.IntN(4) == 0
			cfg.Rand = func() float64 { return 0 }
			fast := observeFailure(t, cfg, status, answer, body, layered)
			cfg.OnEvent = func(context.Context, retry.Event) {}
			require.Equal(t, observeFailure(t, cfg, status, answer, body, layered), fast, "%d %v", status, answer)
		}
	}
}

// observeFailure returns all that a user can see of a GET that fails on a host that has answered before.
func observeFailure(t *testing.T, cfg retry.Config, status int, answer http.Header, body string, layered bool) (seen []any) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r, err := retry.New(cfg)
		require.NoError(t, err)
		sent := 0
		transport := httptransport.New(baseFunc(func(req *http.Request) (*http.Response, error) {
			if sent++; sent != 2 {
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody, Request: req}, nil
			}
			return &http.Response{StatusCode: status, Header: answer, Body: io.NopCloser(strings.NewReader(body)), Request: req}, nil
		}), httptransport.WithRetrier(r))
		if layered {
			transport = httptransport.New(transport, httptransport.WithRetrier(r))
		}
		for range 2 {
			resp := get(t, &http.Client{Transport: transport}, "http://api.test/a")
			seen = append(seen, httptransport.CheckResponse(resp), resp.StatusCode, text(t, resp), sent, r.Usage())
		}
	})
	return seen
}
