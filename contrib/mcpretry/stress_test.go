package mcpretry_test

import (
	"context"
	"errors"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/quota"
)

func TestCallsThatFailTogetherShareOneListing(t *testing.T) {
	for name, tc := range map[string]struct {
		tool     string
		first    fault
		listings int
	}{
		"the first listing failed":  {"read", respond(400, ""), 2},
		"the first listing stalled": {"read", stall, 2},
		"the tool is not listed":    {"unlisted", nil, 1},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, allModes, func(t *testing.T, s *server) {
				session := s.connect()
				s.always(func(r seen) fault {
					const listed = `{"jsonrpc":"2.0","id":$ID,"result":{"tools":[{"name":"read","annotations":{"readOnlyHint":true}}]}}`
					return map[string]fault{"tools/list": after(time.Second, respond(200, listed)), callTool: respond(200, okReply)}[r.Method]
				})
				if tc.first != nil {
					s.inject("tools/list", tc.first)
				}
				for range 200 {
					s.inject(callTool, after(time.Second, respond(502, "")))
				}
				together(200, func(int) {
					_, err := session.CallTool(t.Context(), tool(tc.tool))
					assert.Equal(t, tc.tool == "read", err == nil, "%v", err)
				})
				require.Len(t, s.requests("tools/list"), tc.listings)
			})
		})
	}
}

func after(d time.Duration, f fault) fault {
	return func(w http.ResponseWriter, r *http.Request, next http.Handler) {
		time.Sleep(d)
		f(w, r, next)
	}
}

func TestListingAfterAFailureIsNotQueuedBehindTheCall(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect(with(t, retry.Config{Limits: []quota.Limit{{InFlight: 1}}}))
		s.inject("tools/list", respond(400, ""))
		s.inject(callTool, drop)
		works(t, session, "read")
	})
}

func TestReplyThatIsWholeWhenTheTimeoutFiresIsKept(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			respond(200, okReply)(w, r, next)
			_ = http.NewResponseController(w).Flush()
			stall(w, r, next)
		})
		works(t, session, "write")
	})
}

// strictLogin gives up when its context ends, as a real one does.
type strictLogin struct{ login }

func (l *strictLogin) Authorize(ctx context.Context, req *http.Request, resp *http.Response) error {
	return errors.Join(ctx.Err(), l.login.Authorize(ctx, req, resp))
}

func TestSlowBodyOfA401DoesNotEndTheLogin(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		transport := s.transport()
		transport.OAuthHandler = new(strictLogin)
		session := s.connectWith(nil, transport)
		s.inject(callTool, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			w.WriteHeader(http.StatusUnauthorized)
			_ = http.NewResponseController(w).Flush()
			stall(w, r, next)
		})
		works(t, session, "write")
	})
}

func TestKeyInTheEndpointsPathIsNeverPrinted(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		transport := s.transport()
		transport.Endpoint += "/SECRET/mcp?key=SECRET"
		s.always(func(seen) fault { return drop })
		for _, transport := range []mcp.Transport{transport, &mcp.SSEClientTransport{Endpoint: transport.Endpoint, HTTPClient: transport.HTTPClient}} {
			_, err := mcpretry.Connect(t.Context(), newClient(nil), transport)
			require.ErrorContains(t, err, s.URL)
			require.NotContains(t, err.Error(), "SECRET")
		}
	})
}

func TestPanicInAHookLosesNothing(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		var panicOn atomic.Value
		hook := with(t, retry.Config{Limits: []quota.Limit{{InFlight: 1}}, OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventAttempt && panicOn.CompareAndSwap(e.Method, "") {
				panic("the hook broke")
			}
		}})
		panicOn.Store("/notifications/initialized")
		require.Panics(t, func() { s.connect(hook) })
		synctest.Wait()
		require.Len(t, s.requests(http.MethodDelete), 1)

		session := s.connect(hook)
		panicOn.Store("/ping")
		require.Panics(t, func() { _ = session.Ping(t.Context(), nil) })
		panicOn.Store("/tools/list")
		works(t, session, "read")

		panicOn.Store("/initialize")
		s.forgetSessions()
		require.ErrorContains(t, session.Ping(t.Context(), nil), "the hook broke")
		works(t, session, "read")

		start := time.Now()
		require.NoError(t, session.Close())
		require.Zero(t, time.Since(start), "no call is left open")
	})
}

func TestNilOptionDoesNothing(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) { works(t, s.connect(nil), "read") })
}
