package quota_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
)

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func heap() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestCallersTextIsNotKept(t *testing.T) {
	const mib, credentials = 1 << 20, 1000
	long := strings.Repeat("x", 8<<10)
	for name, tc := range map[string]struct {
		// The nth call of a credential is refused if n%every is 0.
		calls, every int
		path         string
		key          bool
		header       http.Header
	}{
		"queries":        {calls: 50, every: 50, path: "/v1/search?q="},
		"paths":          {calls: 5, every: 5, path: "/v1/documents/"},
		"held paths":     {calls: 20, every: 1, path: "/v1/documents/"},
		"keys":           {calls: 1, every: 1, path: "/?q=", key: true},
		"stated limits":  {calls: 2, every: 9, path: "/", header: http.Header{"Ratelimit": {`"reads";r=500;t=60`}}},
		"quota's header": {calls: 2, every: 9, path: "/?q=", header: http.Header{"Ratelimit": {`"reads";r=500;t=60;pk=`}}},
	} {
		inBubble(t, name, func(t *testing.T) {
			r := newRetrier(t, retry.Config{MaxAttempts: 1})
			transport := httptransport.New(roundTripFunc(func(req *http.Request) (*http.Response, error) {
				time.Sleep(time.Millisecond)
				resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{}, Body: http.NoBody, Request: req}
				for name, values := range tc.header {
					if resp.Header.Set(name, values[0]); strings.HasSuffix(values[0], "=") {
						resp.Header.Set(name, values[0]+long)
					}
				}
				if req.Header.Get("Refuse") != "" {
					resp.StatusCode = http.StatusTooManyRequests
				}
				return resp, nil
			}), httptransport.WithRetrier(r))
			before := heap()
			for credential := range credentials {
				together(tc.calls, func(n int) {
					ctx := t.Context()
					if tc.key {
						ctx = retry.With(ctx, retry.Key(fmt.Sprint(long, credential)))
					}
					time.Sleep(time.Duration(n) * time.Microsecond)
					req := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://api.test"+tc.path+long, nil)
					req.Header.Set("Authorization", fmt.Sprint("Bearer ", credential))
					if n%tc.every == 0 {
						req.Header.Set("Refuse", "1")
					}
					_, _ = transport.RoundTrip(req)
				})
			}
			busy := heap() - before
			time.Sleep(time.Hour)
			targets := int64(len(r.Usage().Targets))
			idle := heap() - before
			t.Logf("%d KiB kept, and %d KiB once idle", busy>>10, idle>>10)
			assert.Less(t, busy, int64(5*mib))
			assert.Less(t, idle, mib/2+targets*2500)
			runtime.KeepAlive(transport)
		})
	}
}

func TestLongKeysStayApart(t *testing.T) {
	r, long := newRetrier(t, retry.Config{}), strings.Repeat("x", 1000)
	for _, key := range []string{long + "a", long + "b", long + "a"} {
		require.NoError(t, r.Do(t.Context(), succeed, retry.Key(key)))
	}
	targets := r.Usage().Targets
	require.Len(t, targets, 2)
	assert.ElementsMatch(t, []int64{1, 2}, []int64{targets[0].Calls, targets[1].Calls})
}

// A scan of every credential's state would also end their holds, and report that.
func TestHedgeLooksOnlyAtItsOwnCredential(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var ended log[string]
		r := newRetrier(t, retry.Config{MaxAttempts: 2, HedgeAfter: 5 * sec, OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventHoldEnd {
				ended.add(e.Method)
			}
		}})
		transport := httptransport.New(roundTripFunc(func(req *http.Request) (*http.Response, error) {
			resp := &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{}, Body: http.NoBody, Request: req}
			if time.Sleep(time.Millisecond); req.URL.Path == "/slow" {
				time.Sleep(6 * sec)
				resp.StatusCode = http.StatusOK
			}
			return resp, nil
		}), httptransport.WithRetrier(r))
		get := func(ctx context.Context, token, path string) {
			req := httptest.NewRequestWithContext(ctx, http.MethodGet, "http://api.test"+path, nil)
			req.Header.Set("Authorization", token)
			_, _ = transport.RoundTrip(req)
		}
		brief, cancel := context.WithTimeout(t.Context(), sec/2)
		defer cancel()
		together(200, func(i int) { get(brief, fmt.Sprint(i%10), "/busy") })
		require.Equal(t, 10, holds(r))

		// Those holds fall idle between this call's start and its hedge.
		time.Sleep(58 * sec)
		get(t.Context(), "other", "/slow")
		assert.Empty(t, ended.all())
		assert.EqualValues(t, 202, r.Usage().Targets[0].Attempts, "the call was hedged")
	})
}
