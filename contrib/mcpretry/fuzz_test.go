package mcpretry_test

import (
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

// FuzzToolCall checks that the progress token is all that is added to a call.
func FuzzToolCall(f *testing.F) {
	f.Add("read", "", "text", false)
	f.Add(`a"b\`, "trace", `{"_meta":{"`, true)
	f.Add(" é\n", `"}`, "", false)
	f.Add("=?base64?YQ==?=", "", "\u2028", true)
	f.Fuzz(func(t *testing.T, name, metaKey, value string, stateless bool) {
		if !utf8.ValidString(name+" "+metaKey+" "+value) || metaKey == "progressToken" || strings.HasPrefix(metaKey, "io.modelcontextprotocol/") {
			t.Skip()
		}
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, mode{map[bool]string{false: revision2025, true: revision2026}[stateless], true})
			var body []byte
			var got struct {
				Params struct {
					Name      string
					Arguments map[string]string
					Meta      map[string]any `json:"_meta"`
				}
			}
			s.inject(callTool, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
				body, _ = io.ReadAll(r.Body)
				r.Body = io.NopCloser(strings.NewReader(string(body)))
				respond(http.StatusOK, okReply)(w, r, next)
			})
			params := &mcp.CallToolParams{Name: name, Arguments: map[string]string{metaKey: value}}
			if metaKey != "" {
				params.Meta = mcp.Meta{metaKey: value}
			}
			_, err := s.connect().CallTool(t.Context(), params)
			require.NoError(t, err)
			require.NoError(t, json.Unmarshal(body, &got))
			require.Equal(t, name, got.Params.Name)
			require.Equal(t, params.Arguments, got.Params.Arguments)
			require.NotEmpty(t, got.Params.Meta["progressToken"])
			if metaKey != "" {
				require.Equal(t, value, got.Params.Meta[metaKey])
			}
		})
	})
}

// FuzzReply checks the reading of a reply against the SDK's decoder.
func FuzzReply(f *testing.F) {
	for _, members := range []string{
		`"result":{"content":[{"type":"text","text":"ok"}]}`, `"result":{"isError" : true}`, `"result":null`, `"Result":{}`, `"result":{},"error":null`,
		`"result":{},"error":{"code":1,"message":"no"}`, `"id":"x","result":{}`, `"result":{"a":[1,}`,
	} {
		f.Add(members)
	}
	// A result is taken even beside a request's members or a second, null id. The SDK would drop it.
	ambiguous := regexp.MustCompile(`"method"|"params"|"(id|jsonrpc)"\s*:\s*null`)
	f.Fuzz(func(t *testing.T, members string) {
		if ambiguous.MatchString(members) {
			t.Skip()
		}
		synctest.Test(t, func(t *testing.T) {
			s, body := newServer(t, mode{revision2025, true}), `{"jsonrpc":"2.0","id":$ID,`+members+`}`
			s.inject(callTool, respond(http.StatusOK, body))
			got, err := s.connect().CallTool(retry.With(t.Context(), retry.AtMostOnce()), tool("write"))
			require.Zero(t, s.runs.Load())

			id := string(s.requests(callTool)[0].ID)
			message, _ := jsonrpc.DecodeMessage([]byte(strings.ReplaceAll(body, "$ID", id)))
			reply, isReply := message.(*jsonrpc.Response)
			if !isReply || reply.Error != nil {
				require.Error(t, err)
				return
			}
			if answered, _ := json.Marshal(reply.ID.Raw()); string(answered) != id {
				require.Error(t, err)
				return
			}
			if want := new(mcp.CallToolResult); json.Unmarshal(reply.Result, want) == nil && err == nil {
				require.Equal(t, want.IsError, got.IsError)
				require.Equal(t, want.Content, got.Content)
			} else {
				require.NotEqual(t, `"result":{"content":[{"type":"text","text":"ok"}]}`, members, err)
			}
		})
	})
}

// FuzzEventStream puts other events before the one that has the reply.
func FuzzEventStream(f *testing.F) {
	for _, before := range []string{"", ": ping", "id: 1\r\nretry: 99999999999", "\uFEFFevent: ping\ndata: 12:00", "data: {\ndata", "data: []", "\r\r:\x00"} {
		f.Add(before, "ok")
	}
	f.Fuzz(func(t *testing.T, before, content string) {
		if !utf8.ValidString(content) || strings.Contains(before+content, "$ID") {
			t.Skip()
		}
		result, err := json.Marshal(text(content))
		require.NoError(t, err)
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, mode{revision2025, false})
			s.inject(callTool, stream(before+"\n\n"+`data: {"jsonrpc":"2.0","id":$ID,`+"\r\n"+`data: "result":`+string(result)+"}\n\n"))
			got, err := s.connect().CallTool(retry.With(t.Context(), retry.AtMostOnce()), tool("write"))
			require.Zero(t, s.runs.Load())
			if !strings.Contains(before, "data") {
				require.NoError(t, err, "an event without data is passed over")
			}
			if err == nil && !strings.Contains(before, "jsonrpc") {
				require.Equal(t, text(content).Content, got.Content)
			}
		})
	})
}
