package mcpretry_test

import (
	"context"
	"errors"
	"net/http"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
)

func TestDeveloperKnowledgeToolsNeedNoAnnotations(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		names := []string{"search_documents", "get_documents", "answer_query"}
		for _, name := range append(names, "search_and_buy") {
			s.addTool(name, nil)
		}
		session := s.connect()
		for _, name := range names {
			s.inject(callTool, respond(429, ""), respond(503, ""), respond(504, ""))
			works(t, session, name)
		}
		s.inject(callTool, respond(503, ""))
		require.Equal(t, retry.Unsafe, fails(t.Context(), t, session, "search_and_buy").Reason)
	})
}

func TestAServersOwnAnnotationOutweighsAKnownName(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		s.addTool("answer_query", &mcp.ToolAnnotations{DestructiveHint: new(true)})
		session := s.connect()
		s.inject(callTool, respond(503, ""))
		require.Equal(t, retry.Unsafe, fails(t.Context(), t, session, "answer_query").Reason)
	})
}

func TestDoRepeatsNoToolThatMayHaveWritten(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		transport := s.transport()
		transport.HTTPClient = &http.Client{Transport: httptransport.New(transport.HTTPClient.Transport)}
		session := s.connectWith(nil, transport)
		for name, runs := range map[string]int64{"write": 1, "read": 3} {
			s.runs.Store(0)
			s.inject(callTool, runThen(respond(503, "")))
			polls := 0
			err := retry.Do(t.Context(), func(ctx context.Context) error {
				_, _ = session.CallTool(ctx, tool(name))
				if polls++; polls < 2 {
					return errors.New("not ready")
				}
				return nil
			})
			require.Equal(t, name == "write", err != nil, name)
			require.Equal(t, runs, s.runs.Load(), name)
		}
	})
}
