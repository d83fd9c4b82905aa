package retrytest_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/retrytest"
)

type (
	step    = retrytest.Step
	starter func(...retrytest.Option) *retrytest.Server
)

// onEachNetwork runs test in memory under synctest, and on loopback.
func onEachNetwork(t *testing.T, newServer func(retrytest.TB, ...retrytest.Option) *retrytest.Server,
	test func(*testing.T, starter), common ...retrytest.Option,
) {
	run := func(network retrytest.Option) func(*testing.T) {
		return func(t *testing.T) {
			test(t, func(opts ...retrytest.Option) *retrytest.Server {
				return newServer(t, append(append(opts, network), common...)...)
			})
		}
	}
	t.Run("memory", func(t *testing.T) { synctest.Test(t, run(retrytest.On(&retrytest.Network{}))) })
	t.Run("loopback", run(retrytest.Loopback()))
}

func onEachHTTP(t *testing.T, test func(*testing.T, starter)) {
	t.Run("HTTP1", func(t *testing.T) { onEachNetwork(t, retrytest.NewHTTP, test) })
	t.Run("HTTP2", func(t *testing.T) { onEachNetwork(t, retrytest.NewHTTP, test, retrytest.HTTP2()) })
}

func post(ctx context.Context, s *retrytest.Server, body string) (*http.Response, string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, s.URL+"/items?a=1", strings.NewReader(body))
	if err != nil {
		return nil, "", err
	}
	resp, err := s.Transport().RoundTrip(req)
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	text, err := io.ReadAll(resp.Body)
	return resp, string(text), err
}

func TestHTTPFollowsTheScriptAndRepeatsItsLastStep(t *testing.T) {
	onEachHTTP(t, func(t *testing.T, start starter) {
		s := start(step{Code: codes.ResourceExhausted, RetryAfter: 1500 * time.Millisecond},
			step{Status: 502, Body: "gateway", Header: http.Header{"a": {"1"}}, Trailer: http.Header{"b": {"2"}}}, step{})
		resp, body, err := post(t.Context(), s, "first")
		require.NoError(t, err)
		assert.Equal(t, 429, resp.StatusCode)
		assert.Equal(t, "2", resp.Header.Get("Retry-After"))
		assert.Equal(t, "1500", resp.Header.Get("Retry-After-Ms"))
		assert.JSONEq(t, `{"error":{"code":429,"message":"scripted failure","status":"RESOURCE_EXHAUSTED",
			"details":[{"@type":"type.googleapis.com/google.rpc.RetryInfo","retryDelay":"1.500s"}]}}`, body)

		resp, body, err = post(t.Context(), s, "")
		require.NoError(t, err)
		assert.Equal(t, []string{"502 Bad Gateway", "gateway", "1", "2"},
			[]string{resp.Status, body, resp.Header.Get("A"), resp.Trailer.Get("B")})
		for range 2 {
			_, body, err = post(t.Context(), s, "")
			require.NoError(t, err)
			assert.Equal(t, "ok", body)
		}
		r := s.Requests()[0]
		assert.Equal(t, []string{resp.Proto, "POST", "/items", "a=1", "first"},
			[]string{r.Proto, r.Method, r.Path, r.Query, string(r.Body)})
	})
}

func TestHTTPBreaksOff(t *testing.T) {
	onEachHTTP(t, func(t *testing.T, start starter) {
		s := start(step{Drop: true}, step{Drop: true, Unread: true}, step{Reset: true},
			step{Body: "ab", Drop: true}, step{Messages: []string{"a", "b"}, Code: codes.Unavailable})
		for _, want := range []string{"", "", "", "ab", "ab"} {
			_, body, err := post(t.Context(), s, "sent")
			require.Error(t, err)
			assert.Equal(t, want, body)
		}
		assert.Equal(t, "sent", string(s.Requests()[0].Body))
		assert.Empty(t, s.Requests()[1].Body)
	})
}

func TestHTTPAnswersBeforeALargeUploadIsRead(t *testing.T) {
	onEachHTTP(t, func(t *testing.T, start starter) {
		s := start(step{Status: 503, Unread: true})
		resp, _, err := post(t.Context(), s, strings.Repeat("x", 8<<20))
		require.NoError(t, err)
		assert.Equal(t, 503, resp.StatusCode)
		assert.Zero(t, s.Requests()[0].BodySize)
	})
}

func TestHTTPHandlerRunsOnlyWhenTheStepSaysSo(t *testing.T) {
	onEachHTTP(t, func(t *testing.T, start starter) {
		var runs atomic.Int32
		s := start(step{Status: 503}, step{Drop: true, AfterHandler: true}, step{},
			retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				runs.Add(1)
				_, _ = io.Copy(w, r.Body)
			})))
		for i, want := range []string{"", "", "mine"} {
			_, body, err := post(t.Context(), s, "mine")
			assert.Equal(t, i == 1, err != nil)
			assert.Equal(t, want, body)
			assert.EqualValues(t, i, runs.Load())
			assert.Equal(t, "mine", string(s.Requests()[i].Body))
		}
	})
}

func TestStoppedServerRefusesDials(t *testing.T) {
	onEachHTTP(t, func(t *testing.T, start starter) {
		s := start()
		s.Stop()
		_, _, err := post(t.Context(), s, "")
		var op *net.OpError
		require.ErrorAs(t, err, &op)
		assert.Equal(t, "dial", op.Op)
		require.NoError(t, s.Restart())
		_, _, err = post(t.Context(), s, "")
		require.NoError(t, err)
		assert.Equal(t, 1, s.Count())
		s.Close()
		require.ErrorContains(t, s.Restart(), "closed")
	})
}

func TestGapsShowDelaysAndStallsExactly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := retrytest.NewHTTP(t, step{Delay: time.Second}, step{Stall: true},
			step{Messages: []string{"a", "b", "c"}, Interval: time.Second}, step{Stall: true, Unread: true})
		for range 4 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			_, _, _ = post(ctx, s, "x")
			cancel()
		}
		assert.Equal(t, []time.Duration{time.Second, time.Minute, 2 * time.Second}, s.Gaps())
	})
}

func TestBadSetUpIsRefused(t *testing.T) {
	_, err := retrytest.StartHTTP(step{}, step{Status: 42})
	require.ErrorContains(t, err, "step 1: Status 42")
	_, err = retrytest.StartHTTP(step{Stall: true, Drop: true})
	require.ErrorContains(t, err, "Stall")
	_, err = retrytest.StartGRPC(retrytest.Handler(http.NotFoundHandler()))
	require.ErrorContains(t, err, "Handler")
}
