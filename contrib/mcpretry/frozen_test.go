//go:build long

package mcpretry_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/policy"
)

// wrapped hides the type of a transport's connection.
type wrapped struct{ mcp.Transport }

func (w wrapped) Connect(ctx context.Context) (mcp.Connection, error) {
	inner, err := w.Transport.Connect(ctx)
	return struct{ mcp.Connection }{inner}, err
}

// Real time, because a goroutine that waits for the SDK's mutex stops virtual time.
func TestCallsToAFrozenStdioServerLeaveNoGoroutines(t *testing.T) {
	for name, wrap := range map[string]bool{"at once": false, "after one has stuck, through a wrapper": true} {
		t.Run(name, func(t *testing.T) {
			frozen, thaw := make(chan struct{}), make(chan struct{})
			transport := scriptedStdio(t, func(method string) string {
				if method == "notifications/initialized" {
					close(frozen)
					<-thaw
				}
				return map[string]string{"initialize": initializeResult, "ping": `"result":{}`}[method]
			})
			if wrap {
				transport = wrapped{transport}
			}
			session, err := mcpretry.Connect(t.Context(), newClient(nil), transport,
				mcpretry.WithSessionOptions(&mcp.ClientSessionOptions{ProtocolVersion: revision2025}))
			require.NoError(t, err)
			<-frozen
			before := ourGoroutines()
			var mayHaveRun atomic.Int64
			call := func(int) {
				ctx, cancel := context.WithTimeout(retry.With(t.Context(), retry.AtMostOnce()), 200*time.Millisecond)
				defer cancel()
				_, err := session.CallTool(ctx, tool("write"))
				if failed := new(retry.Error); assert.ErrorAs(t, err, &failed) && failed.Fate != policy.NotSent {
					mayHaveRun.Add(1)
				}
			}
			for wrap && mayHaveRun.Load() == 0 && !t.Failed() {
				call(0)
			}
			together(300, call)
			require.Eventually(t, func() bool { return ourGoroutines() <= before+1 }, 2*time.Minute, 50*time.Millisecond,
				"only the write that is blocked may stay")
			require.LessOrEqual(t, mayHaveRun.Load(), int64(1))

			close(thaw)
			require.NoError(t, session.Ping(t.Context(), nil))
			require.NoError(t, session.Close())
		})
	}
}
