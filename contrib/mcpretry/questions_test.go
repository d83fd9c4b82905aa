package mcpretry_test

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
)

// askFirst makes the tools ask a question, and wait that long for the answer.
func (s *server) askFirst(timeout time.Duration) {
	s.behave = func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		_, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Sure?"})
		return text("ok"), err
	}
}

func accepting(think func(context.Context)) *mcp.ClientOptions {
	return &mcp.ClientOptions{ElicitationHandler: func(ctx context.Context, _ *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
		think(ctx)
		return &mcp.ElicitResult{Action: "accept"}, nil
	}}
}

func TestNewSessionMayAskWhileTheOldOnesQuestionIsOpen(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		s.askFirst(3 * time.Minute)
		var asked atomic.Int64
		session := s.connectWith(accepting(func(context.Context) {
			if asked.Add(1) == 1 {
				time.Sleep(2 * time.Minute)
			}
		}), s.transport())
		time.AfterFunc(time.Second, func() { s.restart(time.Second) })
		start := time.Now()
		works(t, session, "read")
		require.Less(t, time.Since(start), time.Minute)
		require.EqualValues(t, 2, asked.Load())
		time.Sleep(5 * time.Minute)
	})
}

func TestServerCanWithdrawAQuestion(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		s.askFirst(time.Second)
		ask := s.behave
		s.behave = func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_, _ = ask(ctx, req)
			time.Sleep(time.Second) // The notice needs the call's stream.
			return text("ok"), nil
		}
		var withdrawn atomic.Bool
		session := s.connectWith(accepting(func(ctx context.Context) { withdrawn.Store(s.hang(ctx, time.Minute)) }), s.transport())
		works(t, session, "write")
		require.True(t, withdrawn.Load())
	})
}

func TestAnswerIsNotQueuedBehindTheCallThatNeedsIt(t *testing.T) {
	for _, limit := range []quota.Limit{{InFlight: 1}, {Count: 1, Per: 30 * time.Second}} {
		each(t, sessionModes, func(t *testing.T, s *server) {
			s.askFirst(10 * time.Second)
			works(t, s.connectWith(accepting(func(context.Context) {}), s.transport(), with(t, retry.Config{Limits: []quota.Limit{limit}})), "write")
		})
	}
}

// requireLogin refuses these methods until the user has logged in.
func (s *server) requireLogin(methods ...string) (*login, *mcp.StreamableClientTransport) {
	s.always(func(r seen) fault {
		if slices.Contains(methods, r.Method) && r.header.Get("Authorization") != "Bearer new" {
			return respond(401, "")
		}
		return nil
	})
	handler, transport := new(login), s.transport()
	transport.OAuthHandler = handler
	return handler, transport
}

func TestFirstToolCallPromptsForOneLogin(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		handler, transport := s.requireLogin("tools/list", callTool)
		works(t, s.connectWith(nil, transport), "write")
		require.EqualValues(t, 1, handler.prompts.Load())
	})
}

func TestAnswerThatNeedsALoginGetsOne(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		s.askFirst(3 * time.Minute)
		_, transport := s.requireLogin(http.MethodPost)
		works(t, s.connectWith(accepting(func(context.Context) {}), transport), "write")
	})
}

func TestServerThatEndsItsStreamAfterEachEventIsPolledPromptly(t *testing.T) {
	each(t, sessionModes[:1], func(t *testing.T, s *server) {
		events := 0
		s.always(func(r seen) fault {
			if r.Method != http.MethodGet {
				return nil
			}
			events++
			return stream(fmt.Sprintf("id: %d\nretry: 2000\ndata: {\"jsonrpc\":\"2.0\",\"method\":\"notifications/tools/list_changed\"}\n\n", events))
		})
		var heard atomic.Int64
		s.connectWith(&mcp.ClientOptions{ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { heard.Add(1) }}, s.transport())
		time.Sleep(time.Minute)
		require.InDelta(t, 30, heard.Load(), 1)
	})
}

func TestNotificationsResumeWithoutACallAfterAFailedRebuild(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		s.addResource()
		var updates atomic.Int64
		session := s.connectWith(&mcp.ClientOptions{
			ResourceUpdatedHandler: func(context.Context, *mcp.ResourceUpdatedNotificationRequest) { updates.Add(1) },
		}, s.transport())
		require.NoError(t, session.Subscribe(t.Context(), &mcp.SubscribeParams{URI: resourceURI}))
		s.always(func(r seen) fault { return map[string]fault{"initialize": respond(503, "")}[r.Method] })
		s.restart(time.Second)
		time.Sleep(time.Hour)
		s.always(nil)
		time.Sleep(10 * time.Minute)
		require.NoError(t, s.sdk.ResourceUpdated(t.Context(), &mcp.ResourceUpdatedNotificationParams{URI: resourceURI}))
		synctest.Wait()
		require.EqualValues(t, 1, updates.Load())
	})
}
