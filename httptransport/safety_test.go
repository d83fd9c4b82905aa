package httptransport_test

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

// dialInTurn connects to each address once, and then keeps to the last.
func dialInTurn(network *retrytest.Network, addresses ...string) func(context.Context, string, string) (net.Conn, error) {
	var dials atomic.Int64
	return func(ctx context.Context, kind, _ string) (net.Conn, error) {
		return network.DialContext(ctx, kind, addresses[min(int(dials.Add(1)), len(addresses))-1])
	}
}

// outcome is the error of a call, whether or not it has a response.
func outcome(client *http.Client, req *http.Request) error {
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	return httptransport.CheckResponse(resp)
}

func TestUnknownFateIsRepeatedOnlyIfIdempotent(t *testing.T) {
	for name, fault := range map[string]step{
		"drop": {Drop: true}, "reset": {Reset: true}, "timeout": {Stall: true}, "502": {Status: 502}, "504": {Status: 504},
		"503": {Status: 503}, "408": {Status: 408}, "passed on": {Status: 429, Header: header(policy.PassedOnHeader, "1")},
		"proxy": {Status: 503, Body: "upstream connect error or disconnect/reset before headers. reset reason: connection termination"},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				for _, c := range []struct {
					method   string
					header   http.Header
					mark     retry.Option
					repeated bool
				}{
					{"POST", nil, nil, false},
					{"PATCH", nil, nil, false},
					{"POST", header("Idempotency-Key", ""), nil, false},
					{"PUT", nil, retry.AtMostOnce(), false},
					{"POST", header("Idempotency-Key", "7"), nil, true},
					{"POST", http.Header{"x-idempotency-key": {"7"}}, nil, true},
					{"POST", nil, retry.Idempotent(), true},
					{"GET", nil, nil, true},
					{"PUT", nil, nil, true},
					{"DELETE", nil, nil, true},
					{"QUERY", nil, nil, true},
				} {
					server := serve(fault, step{})
					req := post(t, server.URL, c.mark)
					req.Method, req.Header = c.method, c.header
					err := outcome(newClient(t, server.Transport(), retry.Config{AttemptTimeout: time.Second}), req)
					if c.repeated {
						require.NoError(t, err, c)
						continue
					}
					require.Equal(t, retry.Unsafe, stopped(t, err).Reason, c)
					require.ErrorContains(t, err, "fate is unknown")
					require.Equal(t, c.mark == nil, strings.Contains(err.Error(), "retry.Idempotent"), err)
					require.Equal(t, 1, server.Count(), c)
				}
			})
		})
	}
}

func TestWriteIsRepeatedWhenRefusedOrNeverSent(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 429}, step{Status: 503, Header: header("Retry-After", "0")}, step{Status: 529}, step{Status: 421}, step{})
		server.Stop()
		time.AfterFunc(2*time.Second, func() { _ = server.Restart() })
		require.NoError(t, outcome(clientOf(t, server), post(t, server.URL)))
		require.Equal(t, 5, server.Count())
		require.Equal(t, "order", string(lastBody(server)))
	})
}

func TestWriteIsRepeatedWhenItTimesOutBeforeConnecting(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve()
		base := server.Transport()
		base.DialContext = func(ctx context.Context, kind, address string) (net.Conn, error) {
			time.Sleep(time.Until(bubbleStart.Add(20 * time.Second)))
			return server.DialContext(ctx, kind, address)
		}
		var asked, connected atomic.Int64
		req := post(t, server.URL, retry.AtMostOnce())
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
			GetConn: func(string) { asked.Add(1) },
			GotConn: func(httptrace.GotConnInfo) { connected.Add(1) },
		}))
		require.NoError(t, outcome(newClient(t, base, retry.Config{AttemptTimeout: time.Second}), req))
		require.Equal(t, 1, server.Count())
		require.GreaterOrEqual(t, asked.Load(), int64(3), "the caller's own trace sees every attempt")
		require.EqualValues(t, 1, connected.Load())
	})
}

func TestDialErrorAfterSendingIsNoProof(t *testing.T) {
	over(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Drop: true})
		plain := server.Transport()
		failover := baseFunc(func(req *http.Request) (*http.Response, error) {
			_, _ = plain.RoundTrip(req)
			server.Stop()
			return plain.RoundTrip(req)
		})
		err := outcome(newClient(t, failover, retry.Config{}), newRequest(t.Context(), t, http.MethodPost, server.URL, nil))
		require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
		require.Equal(t, 1, stopped(t, err).Attempts)
	})
}

func TestSilentTraceIsNoProof(t *testing.T) {
	base := baseFunc(func(*http.Request) (*http.Response, error) { return nil, io.ErrUnexpectedEOF })
	err := outcome(newClient(t, base, retrytest.Config()), post(t, "http://api.test"))
	require.Equal(t, retry.Unsafe, stopped(t, err).Reason)
}

func TestAtMostOnceHoldsOnAReusedConnection(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		for _, c := range []struct{ method, key, body string }{
			{"GET", "", ""}, {"HEAD", "", ""}, {"GET", "", "query"}, {"POST", "7", ""}, {"POST", "7", "order"},
		} {
			server := serve(step{}, step{Drop: true}, step{})
			client := clientOf(t, server)
			text(t, get(t, client, server.URL))

			req := newRequest(retry.With(t.Context(), retry.AtMostOnce()), t, c.method, server.URL, strings.NewReader(c.body))
			if c.key != "" {
				req.Header.Set("Idempotency-Key", c.key)
			}
			require.Equal(t, retry.Unsafe, stopped(t, outcome(client, req)).Reason, c)
			require.Equal(t, 2, server.Count(), c)
			got := server.Requests()[1]
			require.Equal(t, c.body, string(got.Body), c)
			require.Equal(t, c.key, got.Header.Get("Idempotency-Key"), c)
			require.Equal(t, c.key, req.Header.Get("Idempotency-Key"), c)
		}
	})
}

func TestMisconfigurationGetsOneAttempt(t *testing.T) {
	untrusted := httptest.NewUnstartedServer(http.NotFoundHandler())
	untrusted.Config.ErrorLog = log.New(io.Discard, "", 0)
	untrusted.StartTLS()
	defer untrusted.Close()
	plain := retrytest.NewHTTP(t, retrytest.Loopback())
	client := newClient(t, &http.Transport{}, retrytest.Config())

	for name, c := range map[string]struct{ url, header string }{
		"certificate": {untrusted.URL, "ok"},
		"no TLS":      {"https://" + plain.Addr, "ok"},
		"scheme":      {"gopher://" + plain.Addr, "ok"},
		"header":      {plain.URL, "line\nbreak"},
	} {
		req := newRequest(t.Context(), t, http.MethodGet, c.url, nil)
		req.Header.Set("Note", c.header)
		e := stopped(t, outcome(client, req))
		require.Equal(t, 1, e.Attempts, name)
		require.Equal(t, policy.NotSent, e.Fate, name)
	}
}

func TestNameLookupIsRetriedUnlessTheHostIsUnknown(t *testing.T) {
	for lookup, attempts := range map[*net.DNSError]int{{IsNotFound: true}: 1, {IsTimeout: true}: 7} {
		base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Net: "tcp", Err: lookup}
		}}
		err := outcome(newClient(t, base, retrytest.Config()), post(t, "http://api.test"))
		require.Equal(t, attempts, stopped(t, err).Attempts)
	}
}

func TestSecretsAreNeverEmitted(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Status: 503, Body: "SECRET"}, step{Drop: true}, step{Status: 429, Body: "SECRET"})
		var emitted bytes.Buffer
		r, err := retry.New(retry.Config{
			MaxAttempts: 3,
			Logger:      slog.New(slog.NewTextHandler(&emitted, &slog.HandlerOptions{Level: slog.LevelDebug})),
			OnEvent:     func(_ context.Context, e retry.Event) { fmt.Fprintf(&emitted, "%+v\n", e) },
		})
		require.NoError(t, err)
		transport := httptransport.New(server.Transport(), httptransport.WithRetrier(r))
		req := newRequest(t.Context(), t, http.MethodPut, "http://me:SECRET@"+server.Addr+"/docs?key=SECRET", nil)
		req.Header.Set("Authorization", "Bearer SECRET")

		fmt.Fprintln(&emitted, outcome(&http.Client{Transport: transport}, req))
		server.Stop()
		_, err = transport.RoundTrip(req)
		fmt.Fprintf(&emitted, "%v %+v", err, r.Usage())
		require.Contains(t, emitted.String(), "/docs")
		require.NotContains(t, emitted.String(), "SECRET")
	})
}
