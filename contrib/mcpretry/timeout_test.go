package mcpretry_test

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
)

// stallRuns makes the first n runs hang, and returns how long each lived until it was cancelled.
func (s *server) stallRuns(n int64) func() []time.Duration {
	lives := make(chan time.Duration, n)
	s.behave = func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if start := time.Now(); s.runs.Load() <= n && s.hang(ctx, 24*time.Hour) {
			lives <- time.Since(start)
		}
		return text("ok"), nil
	}
	return func() (all []time.Duration) {
		for synctest.Wait(); len(lives) > 0; {
			all = append(all, <-lives)
		}
		return all
	}
}

// reportProgress makes the first run last that long, with progress every 20 s.
func (s *server) reportProgress(lasts time.Duration) {
	s.behave = func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		first := s.runs.Load() == 1
		for start := time.Now(); first && time.Since(start) < lasts && !s.hang(ctx, 20*time.Second); {
			_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken()})
		}
		return text("ok"), nil
	}
}

func TestTimeouts(t *testing.T) {
	const s30, s60 = 30 * time.Second, time.Minute
	perTool := retry.Config{Rules: []retry.Rule{
		{Methods: []string{"/tools/call/read"}, AttemptTimeout: 2 * time.Second, MaxAttemptTimeout: 5 * time.Second},
	}}
	cases := map[string]struct {
		tool  string
		cfg   retry.Config
		lives []time.Duration
	}{
		"read-only":    {"read", retry.Config{}, []time.Duration{s30, s60}},
		"unrepeatable": {"write", retry.Config{}, []time.Duration{s60}},
		"set":          {"read", perTool, []time.Duration{2 * time.Second, 4 * time.Second, 5 * time.Second}},
		"another set":  {"write", perTool, []time.Duration{s60}},
	}
	for name, tc := range cases {
		t.Run(name, func(t *testing.T) {
			each(t, allModes, func(t *testing.T, s *server) {
				lives := s.stallRuns(int64(len(tc.lives)))
				session := s.connect(with(t, tc.cfg))
				failed := fails(t.Context(), t, session, tc.tool)
				require.Equal(t, codes.DeadlineExceeded, failed.Code)
				require.ErrorIs(t, failed, context.DeadlineExceeded)
				require.Equal(t, tc.lives, lives())
				for i, notice := range s.requests("notifications/cancelled") {
					require.Equal(t, s.requests(callTool)[i].ID, notice.Params.RequestID)
				}
				require.Len(t, s.requests("notifications/cancelled"), len(tc.lives))
				works(t, session, tc.tool)
			})
		})
	}
}

func TestSilentToolIsCancelledAndRetried(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		lives := s.stallRuns(1)
		works(t, s.connect(), "read")
		require.Equal(t, []time.Duration{30 * time.Second}, lives())
		s.requireFreshIDs()
	})
}

func TestTimeoutIsRetriedAfterARebuildDroppedTheAnnotations(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		works(t, session, "read")
		s.forgetSessions()
		s.stallRuns(2)
		works(t, session, "read")
		require.EqualValues(t, 3, s.runs.Load())
	})
}

func TestProgressRestartsTheClock(t *testing.T) {
	for _, token := range []any{nil, "a<b", 7} {
		each(t, progressModes, func(t *testing.T, s *server) {
			s.reportProgress(5 * time.Minute)
			var heard atomic.Int64
			session := s.connectWith(&mcp.ClientOptions{
				ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { heard.Add(1) },
			}, s.transport())
			params, want := tool("read"), int64(0)
			if token != nil {
				params.SetProgressToken(token)
				want = 15
			}
			_, err := session.CallTool(t.Context(), params)
			require.NoError(t, err)
			require.EqualValues(t, 1, s.runs.Load())
			synctest.Wait()
			require.Equal(t, want, heard.Load(), "the handler hears only what its owner asked for")
			require.Equal(t, token, params.GetProgressToken())
			works(t, session, "read")
		})
	}
}

func TestEndlessProgressStopsAtTheLimit(t *testing.T) {
	for want, opt := range map[time.Duration]mcpretry.Option{
		10 * time.Minute: mcpretry.WithProgressLimit(time.Hour, "write"),
		95 * time.Second: mcpretry.WithProgressLimit(95*time.Second, "read"),
		time.Hour:        mcpretry.WithProgressLimit(time.Hour),
	} {
		each(t, progressModes, func(t *testing.T, s *server) {
			s.reportProgress(24 * time.Hour)
			session, start := s.connect(opt), time.Now()
			failed := fails(t.Context(), t, session, "read")
			require.Equal(t, want, time.Since(start))
			require.Equal(t, codes.DeadlineExceeded, failed.Code)
			require.Equal(t, 1, failed.Attempts)
			works(t, session, "read")
		})
	}
}

func TestClockStopsWhileAPersonAnswers(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		s.behave = func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if req.Params.InputResponses == nil {
				return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "Sure?"}}}, nil
			}
			return text("ok"), nil
		}
		var asked atomic.Int64
		session := s.connectWith(&mcp.ClientOptions{
			ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				asked.Add(1)
				time.Sleep(5 * time.Minute)
				// The answer is a second call under one revision, and a bare response under the other.
				s.inject(callTool, respond(429, ""))
				s.inject(http.MethodPost, respond(503, ""))
				return &mcp.ElicitResult{Action: "accept"}, nil
			},
		}, s.transport())
		works(t, session, "write")
		require.EqualValues(t, 1, asked.Load())
		require.EqualValues(t, 2, s.runs.Load())
	})
}

func TestDeadlineDuringAReplyLeavesTheSessionWorking(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, halfThen(stall))
		s.inject("notifications/cancelled", respond(400, "Bad Request"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		start := time.Now()
		require.ErrorIs(t, fails(ctx, t, session, "read"), context.DeadlineExceeded)
		require.Equal(t, time.Second, time.Since(start))
		synctest.Wait()
		require.Len(t, s.requests("notifications/cancelled"), 1)
		works(t, session, "read")
	})
}

func TestConnectReturnsOnTime(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		steps := []string{"server/discover", "subscriptions/listen"}
		if s.revision == revision2025 {
			steps = []string{"server/discover", "initialize", http.MethodGet, "notifications/initialized"}
		}
		listening := newClient(&mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) {}})
		for _, step := range steps {
			s.always(func(r seen) fault {
				if r.Method == step || r.Method == http.MethodDelete || r.Method == "notifications/cancelled" {
					return stall
				}
				return nil
			})
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			start := time.Now()
			_, err := mcpretry.Connect(ctx, listening, s.transport())
			cancel()
			require.ErrorIs(t, err, context.DeadlineExceeded, step)
			require.Equal(t, time.Second, time.Since(start), step)
		}

		s.always(func(seen) fault { return stall })
		start := time.Now()
		_, err := mcpretry.Connect(t.Context(), listening, s.transport())
		require.ErrorIs(t, err, context.DeadlineExceeded)
		require.InDelta(t, 91.5, time.Since(start).Seconds(), 0.5)

		s.always(nil)
		works(t, s.connect(), "read")
	})
}

func TestCloseReturnsOnTime(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		works(t, session, "read")
		s.always(func(seen) fault { return stall })
		done := make(chan error)
		go func() {
			_, err := session.CallTool(t.Context(), tool("read"))
			done <- err
		}()
		synctest.Wait()
		start := time.Now()
		require.NoError(t, session.Close())
		require.LessOrEqual(t, time.Since(start), 5*time.Second)
		require.ErrorIs(t, <-done, mcp.ErrConnectionClosed)
		require.NoError(t, session.Wait())
		_, err := session.CallTool(t.Context(), tool("read"))
		require.ErrorIs(t, err, mcp.ErrConnectionClosed)
	})
}

func TestCloseLetsACallFinishAndEndsTheServersSession(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		s.behave = func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			time.Sleep(time.Second)
			return text("ok"), nil
		}
		session := s.connect()
		time.AfterFunc(time.Millisecond, func() { _ = session.Close() })
		works(t, session, "write")
		require.NoError(t, session.Wait())
		require.Len(t, s.requests(http.MethodDelete), 1)
		for range s.sdk.Sessions() {
			t.Error("the server still has a session")
		}
	})
}
