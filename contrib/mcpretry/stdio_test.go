package mcpretry_test

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"runtime/pprof"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
)

const initializeResult = `"result":{"protocolVersion":"2025-03-26","capabilities":{},"serverInfo":{"name":"old","version":"1"}}`

// scriptedStdio is a server that replies with the member that answer returns,
// and says nothing if that is empty.
func scriptedStdio(t *testing.T, answer func(method string) string) mcp.Transport {
	near, far := net.Pipe()
	t.Cleanup(func() { _ = far.Close() })
	go func() {
		for lines := bufio.NewScanner(far); lines.Scan(); {
			var got seen
			_ = json.Unmarshal(lines.Bytes(), &got)
			if member := answer(got.Method); member != "" {
				fmt.Fprintf(far, "{\"jsonrpc\":\"2.0\",\"id\":%s,%s}\n", got.ID, member)
			}
		}
	}()
	return &mcp.IOTransport{Reader: near, Writer: near}
}

func TestOlderStdioServerThatIgnoresDiscover(t *testing.T) {
	for name, tc := range map[string]struct {
		deadline, want time.Duration
		cfg            retry.Config
	}{
		"by default":     {time.Hour, 3 * time.Second, retry.Config{}},
		"short deadline": {2 * time.Second, time.Second, retry.Config{}},
		"short timeout":  {time.Hour, time.Second, retry.Config{AttemptTimeout: time.Second, MaxAttemptTimeout: time.Second}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var methods []string
				transport := scriptedStdio(t, func(method string) string {
					methods = append(methods, method)
					return map[string]string{"initialize": initializeResult, "ping": `"result":{}`}[method]
				})
				ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
				defer cancel()
				start := time.Now()
				session, err := mcpretry.Connect(ctx, newClient(nil), transport, with(t, tc.cfg))
				require.NoError(t, err)
				require.Equal(t, tc.want, time.Since(start))
				require.NoError(t, session.Ping(t.Context(), nil))
				require.Equal(t, []string{"server/discover", "initialize", "notifications/initialized", "ping"}, methods)
				require.NoError(t, session.Close())
			})
		})
	}
}

func TestStdioServerThatIsSlowToStart(t *testing.T) {
	const (
		discovered = `"result":{"supportedVersions":["` + revision2026 + `"]}`
		refusal    = `"error":{"code":-32601,"message":"no"}`
	)
	for name, tc := range map[string]struct {
		replies  map[string][]string
		revision string
	}{
		"new":             {map[string][]string{"server/discover": {discovered, discovered}, "initialize": {refusal, refusal}}, revision2026},
		"old":             {map[string][]string{"initialize": {initializeResult, refusal}}, "2025-03-26"},
		"refuses us both": {map[string][]string{"initialize": {refusal, refusal, refusal}}, ""},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				up := time.Now().Add(40 * time.Second)
				transport := buffered{scriptedStdio(t, func(method string) (member string) {
					time.Sleep(time.Until(up))
					if left := tc.replies[method]; len(left) > 0 {
						member, tc.replies[method] = left[0], left[1:]
					}
					return member
				})}
				session, err := mcpretry.Connect(t.Context(), newClient(nil), transport)
				require.LessOrEqual(t, time.Since(up), 3*time.Second)
				if tc.revision == "" {
					require.ErrorAs(t, err, new(*jsonrpc.Error))
					return
				}
				require.NoError(t, err)
				require.Equal(t, tc.revision, session.InitializeResult().ProtocolVersion)
				require.NoError(t, session.Close())
			})
		})
	}
}

// buffered takes writes before the server reads them, as a system's pipe does.
type buffered struct{ mcp.Transport }

func (b buffered) Connect(ctx context.Context) (mcp.Connection, error) {
	inner, err := b.Transport.Connect(ctx)
	c := bufferedConn{inner, make(chan jsonrpc.Message, 16)}
	go func() {
		for msg := range c.queue {
			if msg == nil {
				return
			}
			_ = inner.Write(context.WithoutCancel(ctx), msg)
		}
	}()
	return c, err
}

type bufferedConn struct {
	mcp.Connection
	queue chan jsonrpc.Message
}

func (c bufferedConn) Write(_ context.Context, msg jsonrpc.Message) error {
	c.queue <- msg
	return nil
}

func (c bufferedConn) Close() error {
	c.queue <- nil
	return c.Connection.Close()
}

// ourGoroutines counts those that the package has started.
func ourGoroutines() int {
	var stacks strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&stacks, 2)
	return strings.Count(stacks.String(), "created by github.com/retry/retry/contrib/mcpretry.")
}

func TestSDKsServerThatIsSlowToStart(t *testing.T) {
	for range 20 { // It may take the two requests in either order.
		each(t, allModes[:1], func(t *testing.T, s *server) {
			near, far := mcp.NewInMemoryTransports()
			time.AfterFunc(10*time.Second, func() {
				_, err := s.sdk.Connect(t.Context(), far, nil)
				assert.NoError(t, err)
			})
			session, err := mcpretry.Connect(t.Context(), newClient(nil), buffered{near})
			require.NoError(t, err)
			works(t, session, "write")
			require.NoError(t, session.Close())
		})
	}
}
