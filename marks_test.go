package retry_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func TestDoObeysItsUserShortOfRepeatingAWrite(t *testing.T) {
	type step = retrytest.Step
	var (
		after     = func(err error) error { return retry.After(time.Second, err) }
		noRetry   = step{Status: 503, Header: http.Header{"X-Should-Retry": {"false"}}}
		noCredit  = step{Status: 429, Body: `{"error":{"code":"insufficient_quota"}}`}
		retryOn   = func(code codes.Code) retry.Option { return retry.On(code, policy.Retry) }
		stopOn    = func(code codes.Code) retry.Option { return retry.On(code, policy.Stop) }
		get, post = http.MethodGet, http.MethodPost
	)
	for name, c := range map[string]struct {
		method   string
		answer   step
		option   retry.Option
		wrap     func(error) error
		detached bool // The request does not get the function's context.
		requests int
	}{
		"a 404":                             {method: get, answer: step{Status: 404}, requests: 1},
		"After around a 404":                {method: get, answer: step{Status: 404}, wrap: after, requests: 7},
		"After around a spent quota":        {method: get, answer: noCredit, wrap: after, requests: 7},
		"After around a read that is final": {method: get, answer: noRetry, wrap: after, requests: 7},
		"After around a rejected write":     {method: post, answer: step{Status: 404}, wrap: after, requests: 7},
		"After around a write in doubt":     {method: post, answer: step{Status: 502}, wrap: after, requests: 1},
		"After around a final write":        {method: post, answer: noRetry, wrap: after, requests: 1},
		"After around a detached write":     {method: post, answer: noRetry, wrap: after, detached: true, requests: 1},
		"After around Permanent":            {method: get, answer: step{Status: 404}, wrap: func(err error) error { return after(retry.Permanent(err)) }, requests: 1},
		"On retries":                        {method: get, answer: step{Status: 404}, option: retryOn(codes.NotFound), requests: 7},
		"On retries a 500 to the end":       {method: get, answer: step{Status: 500}, option: retryOn(codes.Internal), requests: 7},
		"On leaves a final failure":         {method: get, answer: noCredit, option: retryOn(codes.ResourceExhausted), requests: 1},
		"On leaves a write in doubt":        {method: post, answer: step{Status: 505}, option: retryOn(codes.Internal), requests: 1},
		"On leaves a detached write":        {method: post, answer: step{Status: 505}, option: retryOn(codes.Internal), detached: true, requests: 1},
		"On stops the transport too":        {method: get, answer: step{Status: 503}, option: stopOn(codes.Unavailable), requests: 1},
		"On stops an error of no known kind": {
			method: get, answer: step{Status: 404}, option: stopOn(codes.Unknown), wrap: func(error) error { return errors.New("odd") }, requests: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := retrytest.NewHTTP(t, c.answer)
				client := &http.Client{Transport: httptransport.New(server.Transport())}
				require.Error(t, retry.Do(t.Context(), func(ctx context.Context) error {
					if c.detached {
						ctx = t.Context()
					}
					req, err := http.NewRequestWithContext(ctx, c.method, server.URL, strings.NewReader(""))
					require.NoError(t, err)
					resp, err := client.Do(req)
					require.NoError(t, err)
					defer func() { _ = resp.Body.Close() }()
					if err = httptransport.CheckResponse(resp); c.wrap != nil {
						return c.wrap(err)
					}
					return err
				}, c.option))
				assert.Equal(t, c.requests, server.Count())
			})
		})
	}
}

func TestPollingStartsNoHold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const interval = 40 * time.Second // Longer than any backoff.
		r, err := retry.New(retry.Config{})
		require.NoError(t, err)
		var jobs sync.WaitGroup
		for i := range 50 {
			jobs.Go(func() {
				ready := time.Now().Add(time.Duration(60+3*i) * time.Second)
				err := r.Do(t.Context(), func(context.Context) error {
					if time.Now().Before(ready) {
						return retry.After(interval, errors.New("not ready"))
					}
					return nil
				}, retry.Method("poll"))
				assert.LessOrEqual(t, time.Since(ready), interval+time.Second)
				assert.NoError(t, err)
			})
		}
		time.Sleep(50 * time.Second)
		usage := r.Usage().Targets[0]
		assert.Empty(t, usage.Holds)
		assert.Zero(t, usage.Failures[codes.ResourceExhausted])
		jobs.Wait()
	})
}
