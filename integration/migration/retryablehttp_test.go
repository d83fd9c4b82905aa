package migration_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func retryableBefore(base http.RoundTripper) (*http.Client, error) {
	c := retryablehttp.NewClient()
	c.HTTPClient.Transport = base
	c.RetryMax = 3
	c.RetryWaitMin, c.RetryWaitMax = 200*time.Millisecond, 5*time.Second
	client := c.StandardClient()
	c.Logger = nil
	return client, nil
}

func retryableAfter(base http.RoundTripper) (*http.Client, error) {
	r, err := retry.New(retry.Config{
		MaxAttempts: 4,
		Backoff:     backoff.Exponential{Initial: 200 * time.Millisecond, Max: 5 * time.Second},
	})
	if err != nil {
		return nil, err
	}
	client := &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}
	return client, nil
}

func retryableDefaults(base http.RoundTripper) (*http.Client, error) {
	c := retryablehttp.NewClient()
	c.HTTPClient.Transport, c.Logger = base, nil
	return c.StandardClient(), nil
}

func oldBehavior(base http.RoundTripper) (*http.Client, error) {
	cfg := retry.Config{
		Actions: map[codes.Code]policy.Action{codes.Internal: policy.Retry},
		Rules:   []retry.Rule{{Methods: []string{"*"}, Idempotent: true}},
		Hold:    quota.HoldOff,
	}
	r, err := retry.New(cfg)
	return &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}, err
}

func TestRetryableHTTPTranslationAddsOnlyJitter(t *testing.T) {
	down := retrytest.Step{Status: http.StatusServiceUnavailable}
	before, after := send(t, retryableBefore, http.MethodGet, down), send(t, retryableAfter, http.MethodGet, down)
	assert.Equal(t, []time.Duration{200 * ms, 400 * ms, 800 * ms}, before.waits)
	assert.InDeltaSlice(t, before.waits, after.waits, float64(200*ms))
	assert.Len(t, after.waits, len(before.waits))
}

func TestHTTPDefaultsDiffer(t *testing.T) {
	for _, tt := range []struct {
		name, method string
		step         retrytest.Step
		// The attempts that each set-up makes.
		retryable, failsafe, ours, old int
	}{
		{"503", http.MethodGet, retrytest.Step{Status: 503}, 5, 3, 7, 7},
		{"500", http.MethodGet, retrytest.Step{Status: 500}, 5, 3, 3, 7},
		{"520", http.MethodGet, retrytest.Step{Status: 520}, 5, 3, 7, 7},
		{"501", http.MethodGet, retrytest.Step{Status: 501}, 1, 1, 1, 1},
		{"408", http.MethodGet, retrytest.Step{Status: 408}, 1, 1, 7, 7},
		{"418", http.MethodGet, retrytest.Step{Status: 418}, 1, 1, 1, 1},
		{"403 with a wait", http.MethodGet, retrytest.Step{Status: 403, RetryAfter: time.Second}, 1, 1, 7, 7},
		{"an hour's wait", http.MethodGet, retrytest.Step{Status: 429, RetryAfter: time.Hour}, 5, 3, 1, 1},
		{"refused write", http.MethodPost, retrytest.Step{Status: 429}, 5, 3, 7, 7},
		{"write through a failed gateway", http.MethodPost, retrytest.Step{Status: 502}, 5, 3, 1, 7},
		{"write with a lost answer", http.MethodPost, retrytest.Step{Drop: true}, 5, 3, 1, 7},
	} {
		t.Run(tt.name, func(t *testing.T) {
			var got []int
			for _, setUp := range []newClient{retryableDefaults, failsafeDefaults, ourDefaults, oldBehavior} {
				got = append(got, len(send(t, setUp, tt.method, tt.step).waits)+1)
			}
			assert.Equal(t, []int{tt.retryable, tt.failsafe, tt.ours, tt.old}, got)
		})
	}
}

func TestOnlyThisLibraryReturnsTheLastResponse(t *testing.T) {
	down := retrytest.Step{Status: http.StatusServiceUnavailable}
	assert.Zero(t, send(t, retryableDefaults, http.MethodGet, down).status)
	assert.Zero(t, send(t, failsafeDefaults, http.MethodGet, down).status)
	assert.Equal(t, down.Status, send(t, ourDefaults, http.MethodGet, down).status)
}
