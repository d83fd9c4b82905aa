package mcpretry_test

import (
	"context"
	"encoding/base64"
	"fmt"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
)

const okReply = `{"jsonrpc":"2.0","id":$ID,"result":{"content":[{"type":"text","text":"ok"}]}}`

func TestAny404ForASessionStartsANewOne(t *testing.T) {
	for _, body := range []string{
		`{"jsonrpc":"2.0","id":"server-error","error":{"code":-32600,"message":"Not Found: Session has been terminated"}}`,
		`{"jsonrpc":"2.0","id":"server-error","error":{"code":-32602,"message":"Gone"}}`,
		rpcError(`"code":-32600,"message":"Not Found: Session has been terminated"`),
		rpcError(`"code":-32000,"message":"Sitzung abgelaufen"`),
		rpcError(`"code":-32602,"message":"Who are you?"`),
	} {
		each(t, sessionModes, func(t *testing.T, s *server) {
			session := s.connect()
			works(t, session, "write")
			dead := session.ID()
			s.always(func(r seen) fault { return map[string]fault{dead: respond(404, body)}[r.header.Get("Mcp-Session-Id")] })
			works(t, session, "write")
			require.NotEqual(t, dead, session.ID(), body)
			require.EqualValues(t, 2, s.runs.Load())
		})
	}
}

func Test404ForAMissingThingKeepsTheSession(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, respond(404, rpcError(`"code":-32000,"message":"No such customer"`)))
		require.Equal(t, codes.NotFound, fails(t.Context(), t, session, "write").Code)
		require.Len(t, s.requests(callTool), 1)
		works(t, session, "write")
		require.Len(t, s.requests("initialize"), 1)
	})
}

func TestToolThatSpeaksOfASessionOfItsOwnIsCalledOnce(t *testing.T) {
	for status, message := range map[int]string{404: "Checkout session not found", 400: "Invalid session id for the meeting"} {
		each(t, sessionModes, func(t *testing.T, s *server) {
			session := s.connect()
			s.inject(callTool, respond(status, rpcError(`"code":-32000,"message":"`+message+`"`)))
			require.Equal(t, status, fails(t.Context(), t, session, "write").HTTPStatus)
			require.Len(t, s.requests(callTool), 1)
			require.Len(t, s.requests("initialize"), 1)
		})
	}
}

func TestRepliesInAnArray(t *testing.T) {
	const progress = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":1,"progress":1}}`
	each(t, allModes[:1], func(t *testing.T, s *server) {
		var heard atomic.Int64
		s.inject(http.MethodGet, stream("data: ["+progress+","+progress+"]\n\n"))
		session := s.connectWith(&mcp.ClientOptions{
			ProgressNotificationHandler: func(context.Context, *mcp.ProgressNotificationClientRequest) { heard.Add(1) },
		}, s.transport())
		for _, f := range []fault{
			respond(200, " ["+okReply+"]", "Content-Type", "application/json"),
			stream("data: [" + progress + "," + okReply + "," + progress + "]\n\n"),
			stream("data: [" + progress + "]\n\ndata: [7," + okReply + `,{"jsonrpc":"2.0","id":"x","result":{}}]` + "\n\n"),
		} {
			s.inject(callTool, f)
			works(t, session, "write")
		}
		synctest.Wait()
		require.EqualValues(t, 5, heard.Load())

		s.inject(callTool, stream("data: ["+rpcError(`"code":-32602,"message":"bad"`)+"]\n\n"))
		require.Equal(t, codes.InvalidArgument, fails(t.Context(), t, session, "write").Code)
		s.inject(callTool, respond(200, "[]", "Content-Type", "application/json"))
		require.Equal(t, codes.Unknown, fails(t.Context(), t, session, "write").Code)
		require.Zero(t, s.runs.Load())
	})
}

func TestNamesThatAreNotPlainASCIIAreEncodedInHeaders(t *testing.T) {
	each(t, allModes[2:], func(t *testing.T, s *server) {
		session, ctx := s.connect(), t.Context()
		s.always(func(seen) fault { return respond(200, `{"jsonrpc":"2.0","id":$ID,"result":{}}`) })
		for name, encoded := range map[string]bool{"天気": true, " padded ": true, "a\nb": true, "=?base64?x?=": true, "a b": false} {
			_, err := session.CallTool(ctx, tool(name))
			require.NoError(t, err)
			_, err = session.GetPrompt(ctx, &mcp.GetPromptParams{Name: name})
			require.NoError(t, err)
			_, err = session.ReadResource(ctx, &mcp.ReadResourceParams{URI: name})
			require.NoError(t, err)
			want := name
			if encoded {
				want = fmt.Sprintf("=?base64?%s?=", base64.StdEncoding.EncodeToString([]byte(name)))
			}
			for _, method := range []string{callTool, "prompts/get", "resources/read"} {
				sent := s.requests(method)
				require.Equal(t, want, sent[len(sent)-1].header.Get("Mcp-Name"), method)
			}
		}
	})
}

func TestServerThatCannotDecodeNamesGetsThemRaw(t *testing.T) {
	each(t, allModes[2:], func(t *testing.T, s *server) {
		s.addTool("天気", nil)
		session := s.connect()
		works(t, session, "天気")
		works(t, session, "天気")
		require.EqualValues(t, 2, s.runs.Load())
		require.LessOrEqual(t, len(s.requests(callTool)), 3, "the form that works is remembered")
	})
}
