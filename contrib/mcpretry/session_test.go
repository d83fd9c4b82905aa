package mcpretry_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"golang.org/x/oauth2"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

const resourceURI = "file:///note"

func (s *server) addResource() {
	s.sdk.AddResource(&mcp.Resource{URI: resourceURI, Name: "note"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: "hello"}}}, nil
	})
}

func together(n int, f func(i int)) {
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { f(i) })
	}
	wg.Wait()
}

func TestLostSessionIsRebuiltOnceForAll(t *testing.T) {
	for name, cfg := range map[string]retry.Config{
		"by default":         {},
		"one call at a time": {Limits: []quota.Limit{{Name: "one", InFlight: 1}}},
	} {
		t.Run(name, func(t *testing.T) {
			each(t, sessionModes, func(t *testing.T, s *server) {
				session := s.connect(with(t, cfg))
				works(t, session, "write")
				id, start := session.ID(), time.Now()
				s.forgetSessions()
				together(10, func(int) { works(t, session, "write") })
				require.Zero(t, time.Since(start))
				require.Len(t, s.requests("initialize"), 2)
				require.EqualValues(t, 11, s.runs.Load())
				require.NotEqual(t, id, session.ID())
				works(t, session, "write")
				s.requireFreshIDs()
			})
		})
	}
}

func TestLostSessionAsOtherServersReportIt(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		for i, f := range []fault{
			respond(404, ""),
			respond(404, `{"jsonrpc":"2.0","id":null,"error":{"code":-32001,"message":"Session not found"}}`),
			respond(400, rpcError(`"code":-32000,"message":"Bad Request: No valid session ID provided"`)),
			respond(400, "Invalid session ID"),
		} {
			dead := session.ID()
			s.always(func(r seen) fault { return map[string]fault{dead: f}[r.header.Get("Mcp-Session-Id")] })
			works(t, session, "write")
			require.Len(t, s.requests("initialize"), i+2)
		}
	})
}

func TestServerThatKeepsLosingSessionsGetsBoundedHandshakes(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, slices.Repeat([]fault{respond(404, "")}, 9)...)
		failed := fails(t.Context(), t, session, "read")
		require.ErrorIs(t, failed, mcp.ErrSessionMissing)
		require.Equal(t, retry.AttemptsSpent, failed.Reason)
		works(t, session, "read")
	})
}

func TestAtMostOnceCallIsNotSentToTheNewSession(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.forgetSessions()
		require.Equal(t, retry.Unsafe, fails(retry.With(t.Context(), retry.AtMostOnce()), t, session, "write").Reason)
		works(t, session, "write")
	})
}

func TestFailedRebuildIsTriedAgainByTheNextCall(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		works(t, session, "write")
		s.forgetSessions()
		s.inject("initialize", respond(401, ""))
		failed := fails(t.Context(), t, session, "write")
		require.Equal(t, codes.Unauthenticated, failed.Code)
		require.Equal(t, policy.NotSent, failed.Fate)
		works(t, session, "write")
	})
}

func TestRebuildOutlivesTheCallerThatStartedIt(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		works(t, session, "read")
		s.forgetSessions()
		s.inject("initialize", respond(503, "", "Retry-After", "10"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, fails(ctx, t, session, "read"), context.DeadlineExceeded)
		works(t, session, "read")
		require.Len(t, s.requests("initialize"), 3)
	})
}

func TestCallersWaitTogetherThroughARestart(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		var holds atomic.Int64
		session := s.connect(with(t, retry.Config{OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventHoldStart {
				holds.Add(1)
			}
		}}))
		works(t, session, "read")
		s.always(func(seen) fault {
			return func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
				time.Sleep(10 * time.Millisecond)
				w.Header().Set("Retry-After", "0")
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		time.AfterFunc(20*time.Second, func() {
			s.forgetSessions()
			s.always(nil)
		})
		together(50, func(i int) { works(t, session, []string{"read", "write"}[i%2]) })
		require.Positive(t, holds.Load())
		require.EqualValues(t, 51, s.runs.Load())
		require.LessOrEqual(t, len(s.requests("initialize")), 2)
	})
}

func TestSubscriptionsHaveNoTimeoutAndSurviveARestart(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		s.addResource()
		var updates atomic.Int64
		transport := s.transport()
		transport.HTTPClient.Timeout = time.Minute
		session := s.connectWith(&mcp.ClientOptions{
			ResourceUpdatedHandler: func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { updates.Add(1) },
		}, transport)
		expect := func(want int64) {
			t.Helper()
			time.Sleep(time.Hour)
			require.NoError(t, s.sdk.ResourceUpdated(t.Context(), &mcp.ResourceUpdatedNotificationParams{URI: resourceURI}))
			synctest.Wait()
			require.Equal(t, want, updates.Load())
		}
		require.NoError(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: resourceURI}))
		expect(1)
		require.Len(t, append(s.requests(http.MethodGet), s.requests("subscriptions/listen")...), 1)

		for _, method := range []string{http.MethodGet, "subscriptions/listen"} {
			s.inject(method, respond(429, ""), respond(503, ""), respond(500, ""))
		}
		s.restart(10 * time.Minute)
		expect(2)
		works(t, session, "read")

		require.NoError(t, session.Unsubscribe(t.Context(), &mcp.UnsubscribeParams{URI: resourceURI}))
		s.restart(time.Second)
		expect(2)
	})
}

func TestBrokenStreamIsResumedWithoutRunningAgain(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		s.events = mcp.NewMemoryEventStore(nil)
		s.forgetSessions()
		s.reportProgress(40 * time.Second)
		transport := s.transport()
		transport.DisableStandaloneSSE = true
		session := s.connectWith(nil, transport)
		s.inject(http.MethodGet, respond(429, ""), respond(503, ""))
		time.AfterFunc(25*time.Second, s.DropConnections)
		works(t, session, "write")
		require.Len(t, s.requests(callTool), 1)
		require.Len(t, s.requests(http.MethodGet), 3)
		works(t, session, "write")
	})
}

func TestRefusedResumptionDoesNotRepeatAWrite(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		session := s.connect()
		for _, status := range []int{404, 429} {
			s.always(func(r seen) fault { return map[string]fault{http.MethodGet: respond(status, "")}[r.Method] })
			s.inject(callTool, runThen(stream("id: 1\nretry: 10\ndata:\n\n")))
			before := s.runs.Load()
			require.Equal(t, policy.FateUnknown, fails(t.Context(), t, session, "write").Fate)
			require.Equal(t, before+1, s.runs.Load())
			works(t, session, "write")
		}
	})
}

// login is an OAuth handler whose user takes two minutes.
type login struct {
	prompts atomic.Int64
	refuse  error
}

func (l *login) TokenSource(context.Context) (oauth2.TokenSource, error) {
	return oauth2.StaticTokenSource(&oauth2.Token{AccessToken: map[bool]string{true: "new", false: "old"}[l.prompts.Load() > 0]}), nil
}

func (l *login) Authorize(_ context.Context, _ *http.Request, resp *http.Response) error {
	time.Sleep(2 * time.Minute)
	l.prompts.Add(1)
	return errors.Join(l.refuse, resp.Body.Close())
}

func TestOAuth(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		s.always(func(r seen) fault {
			if r.header.Get("Authorization") != "Bearer new" {
				return respond(401, "")
			}
			return nil
		})
		var handler login
		transport := s.transport()
		transport.OAuthHandler = &handler
		session := s.connectWith(nil, transport)
		works(t, session, "write")
		require.EqualValues(t, 1, handler.prompts.Load())

		s.inject(callTool, respond(403, ""), respond(403, ""))
		require.Equal(t, codes.PermissionDenied, fails(t.Context(), t, session, "write").Code)
		handler.refuse = errors.New("the user said no")
		s.inject(callTool, respond(401, ""))
		require.ErrorIs(t, fails(t.Context(), t, session, "write"), handler.refuse)
		works(t, session, "write")
	})
}

func TestHealthyCallsReuseConnections(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		works(t, session, "read")
		before := s.Count()
		for range 20 {
			synctest.Wait()
			works(t, session, "read")
		}
		addresses := map[string]bool{}
		for _, r := range s.Requests()[before:] {
			addresses[r.RemoteAddr] = true
		}
		require.Len(t, addresses, 1)
	})
}

func TestArgumentsThatBelongInHeaders(t *testing.T) {
	each(t, allModes[2:], func(t *testing.T, s *server) {
		s.sdk.AddTool(&mcp.Tool{
			Name:        "locate",
			InputSchema: json.RawMessage(`{"type":"object","properties":{"region":{"type":"string","x-mcp-header":"Region"}}}`),
		}, s.behave)
		session := s.connect()
		for _, err := range session.Tools(t.Context(), nil) {
			require.NoError(t, err)
		}
		s.inject(callTool, respond(429, ""))
		_, err := session.CallToolStrict(t.Context(), &mcp.CallToolParams{Name: "locate", Arguments: map[string]string{"region": "eu"}})
		require.NoError(t, err)
		require.Equal(t, "eu", s.requests(callTool)[1].header.Get("Mcp-Param-Region"))
	})
}

func TestLoggingTransportIsRetriedToo(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		var log bytes.Buffer
		session := s.connectWith(nil, &mcp.LoggingTransport{Transport: s.transport(), Writer: &log})
		s.inject(callTool, respond(429, ""))
		works(t, session, "write")
		require.NoError(t, session.Close())
		require.Contains(t, log.String(), callTool)
	})
}
