package main

import (
	"context"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

const testKeyEnv = "AGENT_TEST_KEY"

func TestFallsBackToSearchWhenTheDailyQuotaIsSpent(t *testing.T) {
	var (
		out     strings.Builder
		retries int
		givenUp []string
	)
	cfg := retrytest.Config()
	cfg.OnEvent = func(_ context.Context, e retry.Event) {
		switch e.Kind {
		case retry.EventRetry:
			retries++
		case retry.EventGiveUp:
			givenUp = append(givenUp, e.Failure.Quota.Name)
		}
	}
	require.NoError(t, run(t.Context(), &out, cfg, "", testKeyEnv, nil))
	require.Equal(t, `Q: What is backoff?
A: Backoff is a wait that grows after each failure.
Q: Why add jitter?
A: Jitter keeps clients from all coming back at once.
Q: When does a quota refill?
A: (no answers left; from documents/quota) A quota refills when its window ends.
Q: What is a deadline?
A: (no answers left; from documents/deadline) A deadline bounds a call and all of its retries.
`, out.String())
	require.Positive(t, retries)
	require.Equal(t, []string{"AnswerQueryRequestsPerDay"}, givenUp)
}

func TestEndpointTakesItsKeyFromTheEnvironment(t *testing.T) {
	server := httptest.NewServer(newStandIn())
	defer server.Close()
	var out strings.Builder
	ask := func(key string) error {
		t.Setenv(testKeyEnv, key)
		return run(t.Context(), &out, retrytest.Config(), server.URL, testKeyEnv, []string{"Jitter?"})
	}
	require.ErrorContains(t, ask(""), "set "+testKeyEnv)
	require.ErrorContains(t, ask("wrong"), "HTTP 401")
	require.NoError(t, ask(standInKey))
	require.Contains(t, out.String(), "Jitter keeps")
}
