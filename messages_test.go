package retry_test

import (
	"context"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// answering is a base transport that always gives this status.
type answering int

func (status answering) RoundTrip(req *http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: int(status), Body: http.NoBody, Request: req}, nil
}

// sendFailing makes a request that gets status, and returns how it ended.
func sendFailing(ctx context.Context, t *testing.T, r *retry.Retrier, verb string, status int) *retry.Error {
	t.Helper()
	req, err := http.NewRequestWithContext(ctx, verb, "http://api.test/pay", nil)
	require.NoError(t, err)
	resp, err := httptransport.New(answering(status), httptransport.WithRetrier(r)).RoundTrip(req)
	if err == nil {
		defer func() { _ = resp.Body.Close() }()
		err = httptransport.CheckResponse(resp)
	}
	return asError(t, err)
}

func TestABareVerbMatchesRequests(t *testing.T) {
	post, remove := []string{"POST"}, []string{"DELETE"}
	for name, c := range map[string]struct {
		rules    []retry.Rule
		verb     string
		attempts int
	}{
		"with that verb":        {[]retry.Rule{{Methods: remove, MaxAttempts: 2}, {Methods: []string{"*"}}}, "DELETE", 2},
		"and no other":          {[]retry.Rule{{Methods: remove, MaxAttempts: 2}}, "GET", 7},
		"only in upper case":    {[]retry.Rule{{Methods: []string{"delete"}, MaxAttempts: 2}}, "DELETE", 7},
		"unless for functions":  {[]retry.Rule{{Methods: post, Protocol: retry.Func, Idempotent: true}}, "POST", 1},
		"to mark them":          {[]retry.Rule{{Methods: post, Protocol: retry.HTTP, Idempotent: true}}, "POST", 7},
		"but keeps a later ban": {[]retry.Rule{{Methods: remove, MaxAttempts: 2}, {Methods: []string{"/pay"}, AtMostOnce: true}}, "DELETE", 1},
		"by a bare verb too":    {[]retry.Rule{{Methods: []string{"PUT", "DELETE"}, MaxAttempts: 2}, {Methods: remove, AtMostOnce: true}}, "DELETE", 1},
	} {
		inBubble(t, name, func(t *testing.T) {
			assert.Equal(t, c.attempts, sendFailing(t.Context(), t, newRetrier(t, retry.Config{Rules: c.rules}), c.verb, 503).Attempts)
		})
	}
	inBubble(t, "and still a function", func(t *testing.T) {
		r := newRetrier(t, retry.Config{Rules: []retry.Rule{{Methods: remove, MaxAttempts: 2}}})
		assert.Equal(t, 2, asError(t, r.Do(retry.With(t.Context(), retry.Method("DELETE")), failing(errFlaky).run)).Attempts)
	})
	inBubble(t, "in a limit", func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{Methods: post, Count: 1, Per: time.Hour}}})
		assert.Equal(t, retry.NotRetryable, sendFailing(t.Context(), t, r, "POST", 404).Reason)
		assert.Equal(t, retry.NotRetryable, sendFailing(t.Context(), t, r, "GET", 404).Reason)
		assert.Equal(t, retry.Limited, sendFailing(t.Context(), t, r, "POST", 404).Reason)
	})
	t.Run("but does not make writes repeat on a guess", func(t *testing.T) {
		_, err := retry.New(retry.Config{Rules: []retry.Rule{{Methods: post, Idempotent: true}}})
		require.ErrorContains(t, err, `write "POST *"`)
	})
}

func TestAnErrorDoesNotContradictAtMostOnce(t *testing.T) {
	inBubble(t, "after a refusal", func(t *testing.T) {
		require.EqualError(t, sendFailing(retry.With(t.Context(), retry.AtMostOnce()), t, nil, "POST", 429),
			"retry: HTTP 429 Too Many Requests; stopped after 1 attempt: not repeated, as it is marked at-most-once. Slow down, cache or batch calls, or raise the quota")
	})
	inBubble(t, "of a nested call", func(t *testing.T) {
		err := newRetrier(t, retry.Config{}).Do(t.Context(), func(ctx context.Context) error {
			return sendFailing(retry.With(ctx, retry.AtMostOnce()), t, nil, "POST", 503)
		})
		assert.Equal(t, "Read the resource to see whether the call took effect", asError(t, err).Advice)
	})
}

func TestALimitsRefusalSaysWhatWouldHelp(t *testing.T) {
	inBubble(t, "", func(t *testing.T) {
		r := newRetrier(t, retry.Config{MaxStatedWait: time.Second, Limits: []quota.Limit{{Count: 1, Per: time.Minute, Weighted: true}}})
		require.NoError(t, r.Do(t.Context(), failing(nil).run))
		time.Sleep(59 * time.Microsecond)

		err := r.Do(t.Context(), failing(nil).run)
		assert.Regexp(t, `try again in 1m\ds;.*Raise MaxStatedWait`, err.Error())

		hurried, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		assert.NotContains(t, r.Do(hurried, failing(nil).run).Error(), "MaxStatedWait")

		err = r.Do(retry.With(t.Context(), retry.Cost(2)), failing(nil).run)
		assert.Equal(t, "Split the call, or raise the limit's Count", asError(t, err).Advice)
	})
}

func TestAServersOwnAnswerIsNotBlamedOnTheNetwork(t *testing.T) {
	var log eventLog
	r := newRetrier(t, retry.Config{OnEvent: log.add})
	assert.Equal(t, "The server could not take the call", sendFailing(t.Context(), t, r, "POST", 503).Cause)
	assert.Equal(t, "The server could not take the call", log.all()[1].Failure.Cause)
}

func TestAnUnknownHostHasItsOwnField(t *testing.T) {
	assert.True(t, policy.FromError(&net.DNSError{IsNotFound: true}).NoSuchHost)
	assert.False(t, policy.FromError(&net.DNSError{IsTimeout: true}).NoSuchHost)
}
