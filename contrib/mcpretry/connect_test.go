package mcpretry_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
)

func TestEachStepOfConnectingIsRetried(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		steps := []string{"server/discover", "initialize", "notifications/initialized"}
		for _, step := range steps {
			s.inject(step, respond(429, "", "Retry-After", "20"), respond(503, ""), drop)
		}
		works(t, s.connect(), "read")
		if s.revision == revision2026 {
			steps = steps[:1]
			require.Empty(t, s.requests("initialize"))
		}
		for _, step := range steps {
			tries := s.requests(step)
			require.Len(t, tries, 4, step)
			require.InDelta(t, 20.5, tries[1].at.Sub(tries[0].at).Seconds(), 0.5)
		}
		s.requireFreshIDs()
	})
}

func TestPassingFailureNeverDowngrades(t *testing.T) {
	each(t, allModes[2:], func(t *testing.T, s *server) {
		for _, f := range []fault{respond(500, ""), respond(200, "<html>"), stall, respond(200, rpcError(`"code":-32000,"message":"Rate limit exceeded"`))} {
			s.inject("server/discover", f)
			s.connect()
		}
		s.inject("server/discover", slices.Repeat([]fault{respond(503, "")}, 7)...)
		_, err := mcpretry.Connect(t.Context(), newClient(nil), s.transport())
		var failed *retry.Error
		require.ErrorAs(t, err, &failed)
		require.Equal(t, 503, failed.HTTPStatus)
		require.Empty(t, s.requests("initialize"))
	})
}

func TestOldServersAreStillReached(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		start := time.Now()
		for _, f := range []fault{
			respond(404, "not found"), respond(500, "unknown method"), respond(200, rpcError(`"code":-32601,"message":"what?"`)),
			respond(400, `{"jsonrpc":"2.0","id":null,"error":{"code":-32000,"message":"Bad Request: Server not initialized"}}`),
			respond(400, `{"jsonrpc":"2.0","id":"server-error","error":{"code":-32600,"message":"Bad Request: Missing session ID"}}`),
		} {
			s.always(func(r seen) fault {
				return map[string]fault{"server/discover": f, http.MethodGet: respond(404, "")}[r.Method]
			})
			works(t, s.connect(), "read")
		}
		require.Zero(t, time.Since(start))
		time.Sleep(time.Hour)
		require.Len(t, s.requests(http.MethodGet), 5, "a stream that isn't offered is asked for once")
	})
}

func TestRevisionCanBeChosen(t *testing.T) {
	each(t, allModes[2:], func(t *testing.T, s *server) {
		s.revision = revision2025
		works(t, s.connect(mcpretry.WithSessionOptions(&mcp.ClientSessionOptions{ProtocolVersion: revision2025})), "read")
		require.Equal(t, revision2025, s.requests(callTool)[0].header.Get("Mcp-Protocol-Version"))
	})
}

func TestClientAndTransportAreLeftAlone(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		client, transport := newClient(nil), s.transport()
		var calls atomic.Int64
		client.AddSendingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
			return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
				if method == callTool {
					calls.Add(1)
				}
				return next(ctx, method, req)
			}
		})
		before, base := *transport, transport.HTTPClient.Transport
		for range 3 {
			session, err := mcpretry.Connect(t.Context(), client, transport)
			require.NoError(t, err)
			s.inject(callTool, respond(503, ""))
			_, err = session.ClientSession.CallTool(t.Context(), tool("read"))
			require.NoError(t, errors.Join(err, session.ClientSession.Close()))
		}
		require.Equal(t, before, *transport)
		require.Same(t, base, transport.HTTPClient.Transport)
		require.EqualValues(t, 3, calls.Load())

		bare, err := client.Connect(t.Context(), transport, nil)
		require.NoError(t, err)
		s.inject(callTool, respond(503, ""))
		_, err = bare.CallTool(t.Context(), tool("read"))
		require.Error(t, err)
		require.NoError(t, bare.Close())
	})
}

func TestBadArgumentsToConnect(t *testing.T) {
	good := &mcp.IOTransport{Reader: io.NopCloser(nil)}
	for want, connect := range map[string]func() (*mcpretry.Session, error){
		"client is nil":    func() (*mcpretry.Session, error) { return mcpretry.Connect(t.Context(), nil, good) },
		"transport is nil": func() (*mcpretry.Session, error) { return mcpretry.Connect(t.Context(), newClient(nil), nil) },
		"Endpoint is not a URL": func() (*mcpretry.Session, error) {
			return mcpretry.Connect(t.Context(), newClient(nil), &mcp.StreamableClientTransport{})
		},
		"WithProgressLimit is -1s": func() (*mcpretry.Session, error) {
			return mcpretry.Connect(t.Context(), newClient(nil), good, mcpretry.WithProgressLimit(-time.Second, "read"))
		},
	} {
		_, err := connect()
		require.ErrorContains(t, err, want)
	}
}
