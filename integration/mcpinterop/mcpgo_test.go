package mcpinterop_test

import (
	"context"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	mcpgoserver "github.com/mark3labs/mcp-go/server"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/retrytest"
)

// mcpgoRig is a session with a server written with mark3labs/mcp-go. The tool
// "read" is annotated read-only and "write" is not. Both run what is queued in
// behave, or else succeed.
type mcpgoRig struct {
	session          *mcpretry.Session
	restart          func()
	faults           chan retrytest.Step
	behave           chan mcpgoserver.ToolHandlerFunc
	runs, handshakes atomic.Int64
}

func mcpgoEach(t *testing.T, test func(t *testing.T, rig *mcpgoRig)) {
	t.Helper()
	for _, revision := range []string{"2025-11-25", "2026-07-28"} {
		t.Run(revision, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { test(t, mcpgoStart(t, revision)) })
		})
	}
}

func mcpgoStart(t *testing.T, revision string) *mcpgoRig {
	rig := &mcpgoRig{faults: make(chan retrytest.Step, 8), behave: make(chan mcpgoserver.ToolHandlerFunc, 8)}
	tool := func(ctx context.Context, req mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
		rig.runs.Add(1)
		select {
		case behave := <-rig.behave:
			return behave(ctx, req)
		default:
			return mcpgo.NewToolResultText("ok"), nil
		}
	}
	var handler atomic.Pointer[mcpgoserver.StreamableHTTPServer]
	rig.restart = func() {
		hooks := &mcpgoserver.Hooks{}
		hooks.AddAfterInitialize(func(context.Context, any, *mcpgo.InitializeRequest, *mcpgo.InitializeResult) { rig.handshakes.Add(1) })
		server := mcpgoserver.NewMCPServer("mcp-go", "1.0.0", mcpgoserver.WithHooks(hooks))
		server.AddTool(mcpgo.NewTool("read", mcpgo.WithReadOnlyHintAnnotation(true)), tool)
		server.AddTool(mcpgo.NewTool("write"), tool)
		handler.Store(mcpgoserver.NewStreamableHTTPServer(server,
			mcpgoserver.WithStateful(true), mcpgoserver.WithStreamableHTTPProtocolVersions(revision)))
	}
	rig.restart()
	t.Cleanup(func() { time.Sleep(time.Minute) }) // Lets the server's timers run out.
	server := retrytest.NewHTTP(t,
		retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { handler.Load().ServeHTTP(w, r) })),
		retrytest.ScriptFunc(func(_ int, r retrytest.Request) retrytest.Step {
			if r.Method == http.MethodPost && len(rig.faults) > 0 {
				return <-rig.faults
			}
			return retrytest.Step{}
		}))

	rig.faults <- retrytest.Step{Status: http.StatusServiceUnavailable}
	var err error
	rig.session, err = mcpretry.Connect(t.Context(), mcp.NewClient(&mcp.Implementation{Name: "test", Version: "1.0.0"}, nil),
		&mcp.StreamableClientTransport{Endpoint: server.URL, HTTPClient: &http.Client{Transport: server.Transport()}})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, rig.session.Close()) })
	require.Equal(t, revision, rig.session.InitializeResult().ProtocolVersion)
	require.NoError(t, rig.call(t, "read"))
	rig.runs.Store(0)
	return rig
}

func (rig *mcpgoRig) call(t *testing.T, tool string) error {
	_, err := rig.session.CallToolStrict(t.Context(), &mcp.CallToolParams{Name: tool})
	return err
}

func TestMCPGoFailuresAreRetriedWhenSafe(t *testing.T) {
	mcpgoEach(t, func(t *testing.T, rig *mcpgoRig) {
		lost := retrytest.Step{AfterHandler: true, Drop: true}
		rig.faults <- retrytest.Step{Status: http.StatusTooManyRequests, RetryAfter: 20 * time.Second}
		rig.faults <- lost
		start := time.Now()
		require.NoError(t, rig.call(t, "read"))
		require.Greater(t, time.Since(start), 20*time.Second)
		require.EqualValues(t, 2, rig.runs.Load())

		rig.faults <- lost
		var failed *retry.Error
		require.ErrorAs(t, rig.call(t, "write"), &failed)
		require.Equal(t, retry.Unsafe, failed.Reason)
		require.EqualValues(t, 3, rig.runs.Load())
		require.NoError(t, rig.call(t, "write"))
	})
}

func TestMCPGoErrorsAreToldApart(t *testing.T) {
	mcpgoEach(t, func(t *testing.T, rig *mcpgoRig) {
		for _, text := range []string{"rate limit exceeded", "permission denied"} {
			rig.behave <- func(context.Context, mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
				return mcpgo.NewToolResultError(text), nil
			}
		}
		var failed *retry.Error
		require.ErrorAs(t, rig.call(t, "write"), &failed)
		require.Equal(t, codes.PermissionDenied, failed.Code)
		require.Equal(t, 2, failed.Attempts)
		require.ErrorAs(t, rig.call(t, "missing"), &failed)
		require.Equal(t, codes.InvalidArgument, failed.Code)
		require.NoError(t, rig.call(t, "read"))
	})
}

func TestMCPGoRestart(t *testing.T) {
	mcpgoEach(t, func(t *testing.T, rig *mcpgoRig) {
		before := rig.handshakes.Load() // 1, or 0 under the revision that has none.
		rig.restart()
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { assert.NoError(t, rig.call(t, "write")) })
		}
		callers.Wait()
		require.EqualValues(t, 10, rig.runs.Load())
		require.Equal(t, 2*before, rig.handshakes.Load())
	})
}

func TestMCPGoTimeoutAndProgress(t *testing.T) {
	mcpgoEach(t, func(t *testing.T, rig *mcpgoRig) {
		start, cancelled := time.Now(), make(chan time.Duration, 1)
		rig.behave <- func(ctx context.Context, _ mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
			<-ctx.Done()
			cancelled <- time.Since(start)
			return nil, ctx.Err()
		}
		rig.behave <- func(ctx context.Context, req mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
			for step := range 10 {
				progress := map[string]any{"progressToken": req.Params.Meta.ProgressToken, "progress": step}
				if err := mcpgoserver.ServerFromContext(ctx).SendNotificationToClient(ctx, "notifications/progress", progress); err != nil {
					return nil, err
				}
				time.Sleep(20 * time.Second)
			}
			return mcpgo.NewToolResultText("ok"), nil
		}
		require.NoError(t, rig.call(t, "read"))
		require.Equal(t, 30*time.Second, <-cancelled)
		require.EqualValues(t, 2, rig.runs.Load())
	})
}
