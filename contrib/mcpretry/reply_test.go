package mcpretry_test

import (
	"bytes"
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/mcpretry"
)

func TestLargeReplies(t *testing.T) {
	document := strings.Repeat("a", 5<<20)
	each(t, allModes, func(t *testing.T, s *server) {
		s.behave = func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if s.runs.Load() > 2 {
				return text("ok"), nil
			}
			return text(document), nil
		}
		result, err := s.connect().CallTool(t.Context(), tool("read"))
		require.NoError(t, err)
		require.Len(t, result.Content[0].(*mcp.TextContent).Text, len(document))

		small := s.transport()
		small.MaxEventSize = 1 << 20
		session := s.connectWith(nil, small)
		failed := fails(t.Context(), t, session, "read")
		require.ErrorIs(t, failed, mcpretry.ErrReplyTooLarge)
		require.ErrorContains(t, failed, "the limit is 1048576 bytes")
		require.Equal(t, 1, failed.Attempts)
		works(t, session, "read")
	})
}

func TestEndlessReplyStopsAtTheDefaultLimit(t *testing.T) {
	each(t, allModes[2:], func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, func(w http.ResponseWriter, _ *http.Request, _ http.Handler) {
			w.Header().Set("Content-Type", map[bool]string{true: "application/json", false: "text/event-stream"}[s.json])
			for chunk, err := bytes.Repeat([]byte("a"), 1<<16), error(nil); err == nil; {
				_, err = w.Write(chunk)
			}
		})
		require.ErrorContains(t, fails(t.Context(), t, session, "read"), "the limit is 16777216 bytes")
		works(t, session, "read")
	})
}

func TestEventStreamsAsServersWriteThem(t *testing.T) {
	const start, end = `{"jsonrpc":"2.0","id":$ID,`, `"result":{"content":[{"type":"text","text":"ok"}]}}`
	each(t, allModes[:1], func(t *testing.T, s *server) {
		session := s.connect()
		for _, body := range []string{
			"event: message\r\ndata: " + start + end + "\r\n\r\n",
			"\uFEFFdata:" + start + "\ndata:" + end + "\n\n",
			": ping\n\nevent: ping\ndata: 12:00\n\nretry: soon\nid\ndata\n\ndata: " + start + end + "\n\n",
			"data: " + start + end,
		} {
			s.inject(callTool, stream(body))
			works(t, session, "write")
		}
		require.Zero(t, s.runs.Load())
	})
}
