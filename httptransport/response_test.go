package httptransport_test

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func TestRetriesThatTheServerInvitedShareOneConnection(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 503, Body: "busy", RetryAfter: time.Second}, step{Status: 503, Body: strings.Repeat("x", 60<<10), RetryAfter: time.Second}, step{})
		base := server.Transport()
		base.MaxConnsPerHost = 1
		require.Equal(t, "ok", text(t, get(t, newClient(t, base, retry.Config{}), server.URL)))
		require.Equal(t, server.Requests()[0].RemoteAddr, server.Requests()[2].RemoteAddr)
	})
}

func TestEndlessErrorBodyIsInspectedWithinBounds(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 503, Body: "{", Stall: true}, step{Status: 503, Body: strings.Repeat("x", mebibyte), Stall: true}, step{})
		plain := server.Transport()
		plain.MaxConnsPerHost = 1
		var bodies []*source
		base := baseFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := plain.RoundTrip(req)
			if err == nil {
				bodies = append(bodies, &source{Reader: resp.Body})
				resp.Body = bodies[len(bodies)-1]
			}
			return resp, err
		})
		require.Equal(t, "ok", text(t, get(t, newClient(t, base, retry.Config{}), server.URL)))
		require.Equal(t, []time.Duration{(2 + 1) * time.Second, 2 * time.Second}, server.Gaps())
		require.EqualValues(t, 64<<10, bodies[1].read.Load())
		for _, body := range bodies {
			requireClosedOnce(t, body)
		}
	})
}

func TestLastResponseArrivesWhole(t *testing.T) {
	for name, answer := range map[string]step{
		"empty":        {},
		"small":        {Body: "slow down"},
		"at the limit": {Body: string(noise(64 << 10))},
		"large":        {Body: string(noise(300_000))},
		"slow":         {Messages: []string{"one ", "two ", "three"}, Interval: time.Minute},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				answer.Status, answer.Trailer = 429, header("Checksum", "abc")
				server := serve(answer)
				base, open := countOpen(server.Transport())
				resp := get(t, newClient(t, base, retry.Config{AttemptTimeout: time.Second}), server.URL)
				e := verdict(t, resp)
				require.Equal(t, retry.AttemptsSpent, e.Reason)
				require.Equal(t, 7, e.Attempts)
				require.Equal(t, strings.Join(answer.Messages, "")+answer.Body, text(t, resp))
				require.Equal(t, "abc", resp.Trailer.Get("Checksum"))
				require.Zero(t, open.Load())
			})
		})
	}
}

func TestLastResponseKeepsItsBreak(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 429, Body: "half", Drop: true})
		body, err := io.ReadAll(get(t, newClient(t, server.Transport(), retry.Config{MaxAttempts: 2}), server.URL).Body)
		require.Equal(t, "half", string(body))
		require.ErrorIs(t, err, io.ErrUnexpectedEOF)
	})
}

func TestRetryStoppedByALimit(t *testing.T) {
	oneAnHour := retry.Config{Limits: []quota.Limit{{Count: 1, Per: time.Hour}}}
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 503, Body: "busy"}, step{Status: 503, Body: string(noise(100_000))})
		client := newClient(t, server.Transport(), oneAnHour)
		resp := get(t, client, server.URL)
		require.Equal(t, retry.Limited, verdict(t, resp).Reason)
		require.Equal(t, "busy", text(t, resp))

		_, err := client.Get(server.URL)
		require.Zero(t, stopped(t, err).Attempts, "nothing was sent, so there is no response")

		_, err = newClient(t, server.Transport(), oneAnHour).Get(server.URL)
		require.Equal(t, retry.Limited, stopped(t, err).Reason)
		require.Equal(t, 503, stopped(t, err).HTTPStatus, "only the start of the response was kept")
	})
}

func TestEventStreamOutlivesTheAttemptTimeout(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		events := slices.Repeat([]string{"data: tick\n"}, 5)
		server := serve(step{Status: 503}, step{Header: header("Content-Type", "text/event-stream"), Messages: events, Interval: time.Minute})
		client := newClient(t, server.Transport(), retry.Config{AttemptTimeout: time.Second, HedgeAfter: time.Second / 2})
		lines := bufio.NewScanner(get(t, client, server.URL).Body)
		start := time.Now()
		for i := range events {
			require.True(t, lines.Scan())
			require.Equal(t, time.Duration(i)*time.Minute, time.Since(start))
		}
		require.False(t, lines.Scan())
		require.NoError(t, lines.Err())
	})
}

func TestRuleTimeoutCoversTheBody(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Body: "start", Stall: true})
		client := newClient(t, server.Transport(), retry.Config{Rules: []retry.Rule{{Methods: []string{"*"}, Timeout: time.Minute}}})
		body, err := io.ReadAll(get(t, client, server.URL).Body)
		require.Equal(t, "start", string(body))
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.Equal(t, time.Minute, time.Since(bubbleStart))
	})
}

func TestContextsAreReleasedWithTheBody(t *testing.T) {
	resumable := header("Accept-Ranges", "bytes", "ETag", `"1"`)
	for name, answer := range map[string]step{"plain": {}, "resumable": {Header: resumable}, "failure": {Status: 403, Body: "no"}} {
		t.Run(name, func(t *testing.T) {
			over(t, func(t *testing.T, serve serveFunc) {
				server := serve(answer)
				var attempt context.Context
				client := newClient(t, baseFunc(func(req *http.Request) (*http.Response, error) {
					attempt = req.Context()
					return server.Transport().RoundTrip(req)
				}), retry.Config{AttemptTimeout: time.Second})
				for _, finish := range []func(io.ReadCloser) error{io.ReadCloser.Close, func(r io.ReadCloser) error { _, err := io.ReadAll(r); return err }} {
					resp := get(t, client, server.URL)
					require.NoError(t, attempt.Err())
					require.NoError(t, finish(resp.Body))
					require.Error(t, attempt.Err())
					require.NoError(t, resp.Request.Context().Err())
				}
			})
		})
	}
}

func TestUpgradedConnectionStaysAWriter(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 503}, step{Delay: time.Second / 2}, retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			conn, buffered, err := http.NewResponseController(w).Hijack()
			if assert.NoError(t, err) {
				_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
				_, _ = io.CopyN(conn, buffered, 4)
				_ = conn.Close()
			}
		})))
		req := newRequest(t.Context(), t, http.MethodGet, server.URL, nil)
		req.Header = header("Connection", "Upgrade", "Upgrade", "echo")
		resp := do(t, newClient(t, server.Transport(), retry.Config{AttemptTimeout: time.Second, HedgeAfter: time.Millisecond}), req)
		time.Sleep(time.Hour)
		require.Implements(t, (*io.Writer)(nil), resp.Body)
		_, err := io.WriteString(resp.Body.(io.Writer), "ping")
		require.NoError(t, err)
		require.Equal(t, "ping", text(t, resp))
		require.Equal(t, 2, server.Count())
	})
}

func TestHeadIsRetried(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 503, Body: "busy"}, step{Header: header("Accept-Ranges", "bytes", "ETag", `"1"`), Body: "12345"})
		resp := do(t, clientOf(t, server), newRequest(t.Context(), t, http.MethodHead, server.URL, nil))
		require.EqualValues(t, 5, resp.ContentLength)
		require.Empty(t, text(t, resp))
		require.Equal(t, []time.Duration{time.Second}, server.Gaps())
	})
}

func TestCheckResponse(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		for name, wrap := range map[string]func(http.RoundTripper) http.RoundTripper{
			"ours":    func(base http.RoundTripper) http.RoundTripper { return httptransport.New(base) },
			"another": func(base http.RoundTripper) http.RoundTripper { return base },
		} {
			server := serve(step{}, step{Status: 304}, step{Code: codes.FailedPrecondition, Message: "private"})
			client := &http.Client{Transport: wrap(server.Transport())}
			require.NoError(t, httptransport.CheckResponse(get(t, client, server.URL)), name)
			require.NoError(t, httptransport.CheckResponse(get(t, client, server.URL)), name)

			resp := get(t, client, server.URL)
			require.Error(t, httptransport.CheckResponse(resp)) // Asking twice changes nothing.
			e := verdict(t, resp)
			require.Equal(t, codes.FailedPrecondition, e.Code, name)
			require.Equal(t, policy.Lookup(codes.FailedPrecondition).Advice, e.Advice, name)
			require.Equal(t, retry.NotRetryable, e.Reason, name)
			require.Equal(t, 1, e.Attempts, name)
			require.NotContains(t, e.Error(), "private", name)
			var answer *policy.ResponseError
			require.ErrorAs(t, e, &answer)
			require.Contains(t, string(answer.Body), "private", name)
			require.Equal(t, string(answer.Body), text(t, resp), name)
		}
	})
	require.ErrorContains(t, httptransport.CheckResponse(nil), "no response")
	require.Equal(t, codes.Unavailable, verdict(t, &http.Response{StatusCode: http.StatusServiceUnavailable}).Code)
}

func TestReusedRequestLeavesItsVerdictBehind(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 404}, step{Status: 503}, step{})
		client := clientOf(t, server)
		require.Equal(t, "ok", text(t, do(t, client, get(t, client, server.URL).Request)))
	})
}

func TestLayersDoNotMultiply(t *testing.T) {
	fetch := func(client *http.Client, method, url string) func(context.Context) error {
		return func(ctx context.Context) error {
			resp, err := client.Do(newRequest(ctx, t, method, url, nil))
			if err != nil {
				return err
			}
			defer func() { _ = resp.Body.Close() }()
			return httptransport.CheckResponse(resp)
		}
	}
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 503})
		require.Equal(t, 7, stopped(t, retry.Do(t.Context(), fetch(clientOf(t, server), http.MethodGet, server.URL))).Attempts)
		require.Equal(t, 7, server.Count(), "a loop around the transport")

		server = serve(step{Status: 503})
		require.Equal(t, 7, verdict(t, get(t, newClient(t, clientOf(t, server).Transport, retry.Config{}), server.URL)).Attempts)
		require.Equal(t, 7, server.Count(), "a transport around the transport")

		server = serve(step{Status: 503})
		hidden := fetch(clientOf(t, server), http.MethodGet, server.URL)
		require.Error(t, retry.Do(t.Context(), func(ctx context.Context) error { _ = hidden(ctx); return assert.AnError }))
		require.LessOrEqual(t, server.Count(), 14, "a loop that hides the error")

		server = serve(step{Status: 502})
		require.Equal(t, retry.Unsafe, stopped(t, retry.Do(t.Context(), fetch(clientOf(t, server), http.MethodPost, server.URL))).Reason)
		require.Equal(t, 1, server.Count(), "a write whose fate is unknown")

		server = serve(step{Status: 429, RetryAfter: 9 * time.Second}, step{})
		require.NoError(t, retry.Do(t.Context(), fetch(&http.Client{Transport: server.Transport()}, http.MethodGet, server.URL)))
		require.GreaterOrEqual(t, server.Gaps()[0], 9*time.Second, "a loop around another transport")
	})
}
