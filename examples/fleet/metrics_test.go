package main

import (
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/otelretry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// metricNames returns the Prometheus names of the metrics and labels in text.
func metricNames(text string) []string {
	names := regexp.MustCompile(`\b(retry_[a-z_]+|error_type)\b`).FindAllString(text, -1)
	histogramPart := regexp.MustCompile(`_seconds_.*`)
	for i, name := range names {
		names[i] = histogramPart.ReplaceAllString(name, "_seconds")
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// A counter is served only once it has counted, so the worker meets one of
// everything. Virtual time makes the hold certain.
func TestDocsNameExactlyTheMetricsThatAreServed(t *testing.T) {
	page, err := os.ReadFile(filepath.Join("..", "..", "docs", "metrics.md"))
	require.NoError(t, err)

	synctest.Test(t, func(t *testing.T) {
		opens := time.Now().Add(20 * time.Second)
		api := retrytest.NewHTTP(t, retrytest.ScriptFunc(func(n int, r retrytest.Request) retrytest.Step {
			switch {
			case n == 0:
				return retrytest.Step{Status: http.StatusNotFound}
			case r.Time.Before(opens):
				return retrytest.Step{Status: http.StatusTooManyRequests, Delay: 10 * time.Millisecond}
			}
			return retrytest.Step{Delay: 10 * time.Millisecond}
		}))
		provider, metrics, err := newMetrics()
		require.NoError(t, err)
		// Nothing listens on this in-memory network. The stores go on without Redis.
		client := redis.NewClient(&redis.Options{Addr: "127.0.0.1:6379", Dialer: new(retrytest.Network).DialContext})
		defer func() {
			_ = client.Close()
			time.Sleep(time.Minute) // For go-redis to stop dialing.
		}()
		docs, err := newLibrary(settings{api: api.URL, limit: 1_000_000, per: time.Minute}, client, otelretry.WithMeterProvider(provider))
		require.NoError(t, err)
		docs.client.Transport = httptransport.New(api.Transport(), httptransport.WithRetrier(docs.retrier))

		_, err = docs.read(t.Context(), "missing")
		require.Error(t, err)
		read := func(n int) error {
			_, err := docs.read(t.Context(), strconv.Itoa(n))
			return err
		}
		var running sync.WaitGroup
		for reader := range readers {
			running.Go(func() { assert.NoError(t, read(reader)) })
		}
		running.Wait()
		// An hour of calls that succeed ends the hold.
		for n := range 360 {
			require.NoError(t, read(readers+n))
			time.Sleep(10 * time.Second)
		}

		served := httptest.NewRecorder()
		metrics.ServeHTTP(served, httptest.NewRequest(http.MethodGet, "/metrics", nil))
		runtime.KeepAlive(docs) // What has been collected is no longer reported.
		require.Equal(t, metricNames(string(page)), metricNames(served.Body.String()))
	})
}
