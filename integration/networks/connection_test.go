package networks_test

import (
	"context"
	"io"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func TestSilentHTTP2ConnectionIsLeftBehind(t *testing.T) {
	for name, wrap := range map[string]func(http.RoundTripper) http.RoundTripper{
		"plain": func(base http.RoundTripper) http.RoundTripper { return base },
		"wrapped": func(base http.RoundTripper) http.RoundTripper {
			return &oauth2.Transport{Base: base, Source: oauth2.StaticTokenSource(&oauth2.Token{AccessToken: "dummy"})}
		},
	} {
		// Behind a wrapper, it takes one more real request to retire the connection.
		extra := map[string]int{"wrapped": 1}[name]
		bubble(t, name+" retry", func(t *testing.T) {
			var hole blackHole
			server := retrytest.NewHTTP(t, retrytest.HTTP2())
			client := newClient(t, wrap(hole.transport(server)), retry.Config{AttemptTimeout: time.Second, MaxAttempts: 2 + extra})
			require.NoError(t, send(t.Context(), client, "GET", server.URL))
			hole.swallow()
			var calls sync.WaitGroup
			for range 8 {
				calls.Go(func() { assert.NoError(t, send(t.Context(), client, "GET", server.URL)) })
			}
			calls.Wait()
			require.Equal(t, 9, server.Count(), "nothing else reached the server")
			require.LessOrEqual(t, hole.dials(), 2+2*extra)
		})
		bubble(t, name+" next call", func(t *testing.T) {
			for _, verb := range []string{"GET", "POST"} {
				var hole blackHole
				server := retrytest.NewHTTP(t, retrytest.HTTP2())
				client := newClient(t, wrap(hole.transport(server)), retry.Config{})
				client.Timeout = time.Second
				require.NoError(t, send(t.Context(), client, verb, server.URL))
				hole.swallow()
				for range 1 + extra {
					require.Error(t, send(t.Context(), client, verb, server.URL))
				}
				require.NoError(t, send(t.Context(), client, verb, server.URL))
			}
		})
	}
}

func TestOtherStreamsOutliveARetiredConnection(t *testing.T) {
	for name, fault := range map[string]step{"timeout": {Stall: true}, "refusals": {Status: 503}} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewHTTP(t, retrytest.HTTP2(), step{Messages: []string{"1", "2"}, Interval: time.Hour}, fault, fault, step{})
			client := newClient(t, server.Transport(), retry.Config{AttemptTimeout: time.Second})
			stream, err := client.Get(server.URL)
			require.NoError(t, err)
			require.NoError(t, send(t.Context(), client, "GET", server.URL))
			sent := server.Requests()
			require.NotEqual(t, sent[0].RemoteAddr, sent[3].RemoteAddr)
			got, err := io.ReadAll(stream.Body)
			require.NoError(t, err)
			require.Equal(t, "12", string(got))
		})
	}
}

func TestMCPLeavesASilentConnectionBehind(t *testing.T) {
	bubble(t, "HTTP/2", func(t *testing.T) {
		sdk := mcp.NewServer(&mcp.Implementation{Name: "server"}, nil)
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return sdk }, &mcp.StreamableHTTPOptions{Stateless: true})
		var hole blackHole
		server := retrytest.NewHTTP(t, retrytest.HTTP2(), retrytest.Handler(handler))
		session, err := mcpretry.Connect(t.Context(), mcp.NewClient(&mcp.Implementation{Name: "client"}, nil),
			&mcp.StreamableClientTransport{Endpoint: server.URL, HTTPClient: &http.Client{Transport: hole.transport(server)}})
		require.NoError(t, err)
		defer func() { _ = session.Close() }()
		hole.swallow()
		_, err = session.ListTools(t.Context(), nil)
		require.NoError(t, err)
	})
}

func TestRetryLeavesABackendThatKeepsRefusing(t *testing.T) {
	for protocol, opts := range map[string][]retrytest.Option{"HTTP/1": nil, "HTTP/2": {retrytest.HTTP2()}} {
		for _, status := range []int{503, 429} {
			for preset, cfg := range map[string]retry.Config{"default": {}, "interactive": retry.Interactive()} {
				bubble(t, protocol+" "+http.StatusText(status)+" "+preset, func(t *testing.T) {
					var bad string
					server := retrytest.NewHTTP(t, append(opts, retrytest.ScriptFunc(func(n int, r retrytest.Request) step {
						if n == 0 || r.RemoteAddr == bad {
							bad = r.RemoteAddr
							return step{Status: status, Body: "draining"}
						}
						return step{}
					}))...)
					require.NoError(t, send(t.Context(), newClient(t, server.Transport(), cfg), "GET", server.URL))
					require.Equal(t, 3, server.Count())
				})
			}
		}
	}
}

func TestAnOutageCostsFewConnections(t *testing.T) {
	bubble(t, "HTTP/2", func(t *testing.T) {
		var hole blackHole
		server := retrytest.NewHTTP(t, retrytest.HTTP2(), step{}, step{Status: 503})
		client := newClient(t, hole.transport(server), retry.Config{Hold: quota.HoldOff})
		require.NoError(t, send(t.Context(), client, "GET", server.URL))
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		var calls sync.WaitGroup
		for range 50 {
			calls.Go(func() { _ = send(ctx, client, "GET", server.URL) })
		}
		calls.Wait()
		require.LessOrEqual(t, hole.dials(), 11)
	})
}
