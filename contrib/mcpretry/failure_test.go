package mcpretry_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
)

const dailyQuota = `{"code":429,"status":"RESOURCE_EXHAUSTED","message":"Quota exceeded","details":[` +
	`{"@type":"type.googleapis.com/google.rpc.QuotaFailure","violations":[{"quotaId":"AnswersPerDay"}]}]}`

func TestAFailureAffectsOnlyItsCall(t *testing.T) {
	const (
		never = iota
		ifRepeatable
		always
	)
	faults := map[string]struct {
		fault   fault
		code    codes.Code
		retried int
	}{
		"429":                      {respond(429, "slow down"), codes.ResourceExhausted, always},
		"503":                      {respond(503, ""), codes.Unavailable, ifRepeatable},
		"503 that invites":         {respond(503, "", "Retry-After", "1"), codes.Unavailable, always},
		"429 passed on":            {respond(429, "", policy.PassedOnHeader, "1"), codes.ResourceExhausted, ifRepeatable},
		"rpc rate limit passed on": {respond(200, rpcError(`"code":-32000,"message":"Rate limit exceeded"`), policy.PassedOnHeader, "1"), codes.ResourceExhausted, ifRepeatable},
		"408":                      {respond(408, ""), codes.DeadlineExceeded, ifRepeatable},
		"502":                      {respond(502, ""), codes.Unavailable, ifRepeatable},
		"500":                      {respond(500, "oops"), codes.Internal, ifRepeatable},
		"400":                      {respond(400, "bad"), codes.InvalidArgument, never},
		"401":                      {respond(401, "who?"), codes.Unauthenticated, never},
		"403":                      {respond(403, "no"), codes.PermissionDenied, never},
		"daily quota":              {respond(429, `{"error":`+dailyQuota+`}`), codes.ResourceExhausted, never},
		"html page":                {respond(200, "<html>Sign in</html>"), codes.Unknown, never},
		"other json":               {respond(200, `{"hello":1}`), codes.Unknown, never},
		"another reply":            {respond(200, `{"jsonrpc":"2.0","id":"x","result":{}}`), codes.Unknown, never},
		"nested too deep":          {respond(200, `{"jsonrpc":"2.0","id":$ID,"result":`+strings.Repeat("[", 20_000)+strings.Repeat("]", 20_000)+`}`), codes.Unavailable, ifRepeatable},
		"no reply":                 {respond(202, ""), codes.Unknown, never},
		"dropped":                  {drop, codes.Unavailable, ifRepeatable},
		"cut cleanly":              {halfThen(nil), codes.Unavailable, ifRepeatable},
		"cut by a drop":            {halfThen(drop), codes.Unavailable, ifRepeatable},
		"empty stream":             {stream(": hello\n\n"), codes.Unavailable, ifRepeatable},
		"endless error body": {func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			w.WriteHeader(http.StatusServiceUnavailable)
			halfThen(stall)(w, r, next)
		}, codes.Unavailable, ifRepeatable},
		"rpc bad arguments":   {respond(200, rpcError(`"code":-32602,"message":"bad"`)), codes.InvalidArgument, never},
		"rpc rights":          {respond(200, rpcError(`"code":-32000,"message":"Permission denied"`)), codes.PermissionDenied, never},
		"rpc rate limit":      {respond(200, rpcError(`"code":-32000,"message":"Rate limit exceeded"`)), codes.ResourceExhausted, always},
		"rpc daily quota":     {respond(200, rpcError(`"code":-32000,"message":"no","data":`+dailyQuota)), codes.ResourceExhausted, never},
		"rpc with a null id":  {respond(200, `{"jsonrpc":"2.0","id":null,"error":{"code":-32700,"message":"bad"}}`), codes.InvalidArgument, never},
		"rpc in a 404":        {respond(404, rpcError(`"code":-32601,"message":"no such method"`)), codes.Unimplemented, never},
		"rpc in a 503":        {respond(503, rpcError(`"code":-32603,"message":"busy"`)), codes.Unavailable, ifRepeatable},
		"rpc daily in a 429":  {respond(429, rpcError(`"code":-32000,"message":"no","data":`+dailyQuota)), codes.ResourceExhausted, never},
		"rpc about a session": {respond(400, rpcError(`"code":-32602,"message":"bad session id argument"`)), codes.InvalidArgument, never},
	}
	for name, tc := range faults {
		t.Run(name, func(t *testing.T) {
			each(t, allModes, func(t *testing.T, s *server) {
				session := s.connect()
				for name, retried := range map[string]bool{"read": tc.retried >= ifRepeatable, "write": tc.retried == always} {
					works(t, session, name)
					before := len(s.requests(callTool))
					s.inject(callTool, tc.fault)
					if retried {
						works(t, session, name)
						require.Len(t, s.requests(callTool), before+2)
					} else {
						require.Equal(t, tc.code, fails(t.Context(), t, session, name).Code)
						require.Len(t, s.requests(callTool), before+1)
					}
					works(t, session, name)
				}
				require.LessOrEqual(t, len(s.requests("initialize")), 1)
				s.requireFreshIDs()
			})
		})
	}
}

func TestPlain404WithoutASessionIsNotFound(t *testing.T) {
	each(t, allModes[2:], func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, respond(404, "nope"))
		require.Equal(t, codes.NotFound, fails(t.Context(), t, session, "read").Code)
		works(t, session, "read")
	})
}

func TestErrorKeepsStatusWaitCodeAndData(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		for status, code := range map[int]codes.Code{400: codes.InvalidArgument, 429: codes.ResourceExhausted} {
			s.inject(callTool, respond(status, rpcError(`"code":-32602,"message":"no","data":{"field":"q"}`), "Retry-After", "3600"))
			failed := fails(t.Context(), t, session, "read")
			require.Equal(t, code, failed.Code)
			require.Equal(t, status, failed.HTTPStatus)
			require.Equal(t, time.Hour, failed.Wait)
			var (
				rpc      *jsonrpc.Error
				response *policy.ResponseError
			)
			require.ErrorAs(t, failed, &rpc)
			require.EqualValues(t, -32602, rpc.Code)
			require.JSONEq(t, `{"field":"q"}`, string(rpc.Data))
			require.ErrorAs(t, failed, &response)
			works(t, session, "read")
		}
	})
}

func TestWaitsAsLongAsTheServerSays(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, respond(429, "", "Retry-After", "20"),
			respond(200, rpcError(`"code":-32000,"message":"Too many requests"`), "Retry-After", "40"))
		works(t, session, "write")
		calls := s.requests(callTool)
		require.Len(t, calls, 3)
		require.InDelta(t, 20.5, calls[1].at.Sub(calls[0].at).Seconds(), 0.5)
		require.InDelta(t, 40.5, calls[2].at.Sub(calls[1].at).Seconds(), 0.5)
	})
}

func TestRateLimitHeadersDelayTheNextCall(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			w.Header().Set("RateLimit", `"p";r=0;t=30`)
			next.ServeHTTP(w, r)
		})
		start := time.Now()
		works(t, session, "read")
		works(t, session, "read")
		require.GreaterOrEqual(t, time.Since(start), 30*time.Second)
	})
}

func TestErrorResults(t *testing.T) {
	results := map[string]struct {
		text string
		code codes.Code
		runs int64
	}{
		"rate limit":   {"Rate limit exceeded, retry in 3s", codes.ResourceExhausted, 7},
		"daily quota":  {`{"error":` + dailyQuota + `}`, codes.ResourceExhausted, 1},
		"bad argument": {"Invalid argument: query is empty", codes.InvalidArgument, 1},
		"rights":       {"Permission denied", codes.PermissionDenied, 1},
		"its own":      {"The oven is cold", codes.Unknown, 1},
	}
	for name, tc := range results {
		t.Run(name, func(t *testing.T) {
			each(t, allModes, func(t *testing.T, s *server) {
				s.behave = func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					return errorResult(tc.text), nil
				}
				result, err := s.connect().CallTool(t.Context(), tool("read"))
				require.NoError(t, err)
				require.True(t, result.IsError)
				require.Equal(t, text(tc.text).Content, result.Content)
				require.Equal(t, tc.runs, s.runs.Load())

				failed := fails(t.Context(), t, s.connect(), "read")
				require.Equal(t, tc.code, failed.Code)
				require.EqualValues(t, tc.runs, failed.Attempts)
				var own *mcpretry.ToolError
				require.ErrorAs(t, failed, &own)
				require.Equal(t, tc.text, own.Text)
			})
		})
	}
}

func TestRateLimitInAResultIsRetried(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, respond(200, `{"jsonrpc":"2.0","id":$ID,"result":{"isError" : true,`+
			`"content":[{"type":"text","text":"Quota exceeded. Try again in 9 seconds."}]}}`))
		start := time.Now()
		works(t, session, "write")
		require.InDelta(t, 9.5, time.Since(start).Seconds(), 0.5)
		works(t, session, "write")
	})
}

func TestGoodResultThatMentionsAnErrorIsNotRetried(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		s.behave = func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			result := text("Rate limit exceeded")
			result.StructuredContent = map[string]bool{"isError": true}
			return result, nil
		}
		_, err := s.connect().CallToolStrict(t.Context(), tool("read"))
		require.NoError(t, err)
		require.EqualValues(t, 1, s.runs.Load())
	})
}

func TestWriteRunsOnceWhenItsAnswerIsLost(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, runThen(drop))
		failed := fails(t.Context(), t, session, "write")
		require.Equal(t, retry.Unsafe, failed.Reason)
		require.Equal(t, policy.FateUnknown, failed.Fate)
		require.ErrorContains(t, failed, "retry.Idempotent")
		require.EqualValues(t, 1, s.runs.Load())
		works(t, session, "write")
	})
}

func TestWriteIsRetriedWhileConnectionsAreRefused(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		works(t, session, "write")
		go s.restart(5 * time.Second)
		time.Sleep(time.Second)
		works(t, session, "write")
		require.EqualValues(t, 2, s.runs.Load())
	})
}

func TestResourcesAndPromptsAreRetried(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		s.addResource()
		s.sdk.AddPrompt(&mcp.Prompt{Name: "p"}, func(context.Context, *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
			return &mcp.GetPromptResult{Description: "hello"}, nil
		})
		session, ctx := s.connect(), t.Context()
		methods := []string{"resources/read", "resources/list", "resources/templates/list", "prompts/get", "prompts/list"}
		for _, method := range methods {
			s.inject(method, drop)
		}
		read, err := session.ReadResource(ctx, &mcp.ReadResourceParams{URI: resourceURI})
		require.NoError(t, err)
		require.Equal(t, "hello", read.Contents[0].Text)
		prompt, err := session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "p"})
		require.NoError(t, err)
		require.Equal(t, "hello", prompt.Description)
		_, resourcesErr := session.ListResources(ctx, nil)
		_, templatesErr := session.ListResourceTemplates(ctx, nil)
		_, promptsErr := session.ListPrompts(ctx, nil)
		require.NoError(t, errors.Join(resourcesErr, templatesErr, promptsErr))
		for _, method := range methods {
			require.Len(t, s.requests(method), 2, method)
		}
	})
}

func TestCancellingAWaitKeepsTheLastFailure(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject(callTool, respond(429, "", "Retry-After", "60"))
		ctx, cancel := context.WithCancelCause(t.Context())
		cause := errors.New("shutting down")
		time.AfterFunc(time.Second, func() { cancel(cause) })
		failed := fails(ctx, t, session, "read")
		require.ErrorIs(t, failed, context.Canceled)
		require.ErrorIs(t, failed, cause)
		require.Equal(t, 429, failed.HTTPStatus)
	})
}

func TestRetryingHTTPClientDoesNotMultiplyAttempts(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		inner, err := retry.New(retry.Config{HedgeAfter: time.Millisecond})
		require.NoError(t, err)
		transport := s.transport()
		transport.HTTPClient.Transport = httptransport.New(s.Transport(), httptransport.WithRetrier(inner))
		session := s.connectWith(nil, transport)

		s.inject(callTool, drop, respond(503, ""))
		works(t, session, "read")
		s.inject(callTool, runThen(drop))
		require.Equal(t, retry.Unsafe, fails(t.Context(), t, session, "write").Reason)
		s.inject(callTool, slices.Repeat([]fault{respond(503, "")}, 50)...)
		require.Equal(t, 7, fails(t.Context(), t, session, "read").Attempts)
		require.Len(t, s.requests(callTool), 3+1+7)
		s.requireFreshIDs()
	})
}

func TestKeyInTheEndpointIsNeverPrinted(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		var log bytes.Buffer
		transport := s.transport()
		transport.Endpoint += "/?key=SECRET"
		logger := slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))
		session := s.connectWith(nil, transport, with(t, retry.Config{Logger: logger}))
		s.inject(callTool, drop)
		_, err := session.CallTool(t.Context(), tool("write"))
		require.Error(t, err)
		require.Contains(t, log.String(), "/tools/call/write")
		require.NotContains(t, err.Error()+log.String(), "SECRET")
	})
}
