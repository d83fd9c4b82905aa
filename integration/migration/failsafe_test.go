package migration_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/ratelimiter"
	"github.com/failsafe-go/failsafe-go/timeout"
	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func failsafeBefore(base http.RoundTripper) (*http.Client, error) {
	transport := failsafehttp.NewRoundTripper(base,
		failsafehttp.NewRetryPolicyBuilder().WithMaxRetries(3).WithBackoff(time.Second, 10*time.Second).Build(),
		ratelimiter.NewBurstyBuilder[*http.Response](100, time.Minute).WithMaxWaitTime(time.Minute).Build(),
		timeout.New[*http.Response](2*time.Second))
	return &http.Client{Transport: transport}, nil
}

func failsafeAfter(base http.RoundTripper) (*http.Client, error) {
	r, err := retry.New(retry.Config{
		MaxAttempts:       4,
		Backoff:           backoff.Exponential{Initial: time.Second, Max: 10 * time.Second},
		Limits:            []quota.Limit{{Count: 100, Per: time.Minute}},
		AttemptTimeout:    2 * time.Second,
		MaxAttemptTimeout: 2 * time.Second, // Leave this out to let the timeout grow.
	})
	if err != nil {
		return nil, err
	}
	transport := httptransport.New(base, httptransport.WithRetrier(r))
	return &http.Client{Transport: transport}, nil
}

func failsafeDefaults(base http.RoundTripper) (*http.Client, error) {
	return &http.Client{Transport: failsafehttp.NewRoundTripper(base, failsafehttp.NewRetryPolicyBuilder().Build())}, nil
}

func TestFailsafeTranslationTimesOutAlike(t *testing.T) {
	stall := retrytest.Step{Stall: true}
	before, after := send(t, failsafeBefore, http.MethodGet, stall), send(t, failsafeAfter, http.MethodGet, stall)
	assert.Equal(t, []time.Duration{3 * time.Second, 4 * time.Second, 6 * time.Second}, before.waits)
	assert.InDeltaSlice(t, before.waits, after.waits, float64(time.Second))
	assert.Len(t, after.waits, len(before.waits))
}

func TestFailsafeDoesNotWaitByDefault(t *testing.T) {
	got := send(t, failsafeDefaults, http.MethodGet, retrytest.Step{Status: http.StatusServiceUnavailable})
	assert.Equal(t, []time.Duration{0, 0}, got.waits)
}
