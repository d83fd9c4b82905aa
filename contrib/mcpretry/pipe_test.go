package mcpretry_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/retrytest"
)

// eachPipe runs test over newline-delimited JSON, as stdio carries it, under both revisions.
func eachPipe(t *testing.T, test func(t *testing.T, s *server, session *mcpretry.Session, far net.Conn)) {
	t.Helper()
	each(t, []mode{{revision: revision2025}, {revision: revision2026}}, func(t *testing.T, s *server) {
		near, far := net.Pipe()
		_, err := s.sdk.Connect(t.Context(), &mcp.IOTransport{Reader: far, Writer: far}, nil)
		require.NoError(t, err)
		test(t, s, s.connectWith(nil, &mcp.IOTransport{Reader: near, Writer: near},
			mcpretry.WithSessionOptions(&mcp.ClientSessionOptions{ProtocolVersion: s.revision})), far)
	})
}

func TestPipeHasTimeouts(t *testing.T) {
	eachPipe(t, func(t *testing.T, s *server, session *mcpretry.Session, _ net.Conn) {
		lives := s.stallRuns(2)
		require.Equal(t, codes.DeadlineExceeded, fails(t.Context(), t, session, "read").Code)
		require.Equal(t, []time.Duration{30 * time.Second, time.Minute}, lives())
		works(t, session, "read")
	})
}

func TestPipeHearsProgress(t *testing.T) {
	eachPipe(t, func(t *testing.T, s *server, session *mcpretry.Session, _ net.Conn) {
		s.reportProgress(5 * time.Minute)
		works(t, session, "write")
	})
}

func TestPipeStopsTheClockWhileAPersonAnswers(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		s.behave = func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			_, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: "Sure?"})
			return text("ok"), err
		}
		near, far := mcp.NewInMemoryTransports()
		_, err := s.sdk.Connect(t.Context(), far, nil)
		require.NoError(t, err)
		works(t, s.connectWith(&mcp.ClientOptions{
			ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
				time.Sleep(5 * time.Minute)
				return &mcp.ElicitResult{Action: "accept"}, nil
			},
		}, near, mcpretry.WithSessionOptions(&mcp.ClientSessionOptions{ProtocolVersion: revision2025})), "write")
	})
}

func TestPipeClassifiesFailures(t *testing.T) {
	eachPipe(t, func(t *testing.T, s *server, session *mcpretry.Session, _ net.Conn) {
		s.behave = func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			if s.runs.Load() == 1 {
				return errorResult("Too many requests"), nil
			}
			return text("ok"), nil
		}
		works(t, session, "write")
		require.Equal(t, codes.InvalidArgument, fails(t.Context(), t, session, "missing").Code)
	})
}

func TestBrokenPipeEndsTheSessionAtOnce(t *testing.T) {
	eachPipe(t, func(t *testing.T, s *server, session *mcpretry.Session, far net.Conn) {
		s.stallRuns(1)
		time.AfterFunc(time.Second, func() { _ = far.Close() })
		start := time.Now()
		require.ErrorIs(t, fails(t.Context(), t, session, "read"), mcp.ErrConnectionClosed)
		require.NoError(t, session.Wait())
		require.Equal(t, time.Second, time.Since(start))
	})
}

func TestPipeKeepsTheLastReplyAndTimesOutAWriteThatBlocks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		connect := func(then func(far net.Conn, requests *bufio.Scanner)) *mcpretry.Session {
			near, far := net.Pipe()
			go func() {
				requests := bufio.NewScanner(far)
				requests.Scan()
				_, _ = io.WriteString(far, `{"jsonrpc":"2.0","id":1,"result":{"supportedVersions":["`+revision2026+`"]}}`+"\n")
				then(far, requests)
			}()
			session, err := mcpretry.Connect(t.Context(), newClient(nil), &mcp.IOTransport{Reader: near, Writer: near})
			require.NoError(t, err)
			t.Cleanup(func() { _ = session.Close() })
			return session
		}
		for range 50 {
			leaves := connect(func(far net.Conn, requests *bufio.Scanner) {
				requests.Scan()
				_, _ = io.WriteString(far, `{"jsonrpc":"2.0","id":2,"result":{}}`+"\n")
				_ = far.Close()
			})
			require.NoError(t, leaves.Ping(t.Context(), nil))
		}
		deaf := connect(func(net.Conn, *bufio.Scanner) {})
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		require.ErrorIs(t, deaf.Ping(ctx, nil), context.DeadlineExceeded)
	})
}

func TestOlderSSETransport(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		old := retrytest.NewHTTP(t, retrytest.Handler(mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return s.sdk }, nil)))
		lives := s.stallRuns(1)
		works(t, s.connectWith(nil, &mcp.SSEClientTransport{Endpoint: old.URL, HTTPClient: &http.Client{Transport: old.Transport()}}), "read")
		require.Equal(t, []time.Duration{30 * time.Second}, lives())
	})
}

func TestOlderSSETransportOutlivesTheContextOfConnect(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		old := retrytest.NewHTTP(t, retrytest.Handler(mcp.NewSSEHandler(func(*http.Request) *mcp.Server { return s.sdk }, nil)))
		ctx, cancel := context.WithCancel(t.Context())
		session, err := mcpretry.Connect(ctx, newClient(nil), &mcp.SSEClientTransport{Endpoint: old.URL, HTTPClient: &http.Client{Transport: old.Transport()}})
		cancel()
		require.NoError(t, err)
		synctest.Wait()
		works(t, session, "read")
		require.NoError(t, session.Close())
	})
}

const serveStdio = "MCPRETRY_TEST_SERVE_STDIO"

func TestCommand(t *testing.T) {
	if os.Getenv(serveStdio) != "" {
		sdk := mcp.NewServer(&mcp.Implementation{Name: "child"}, nil)
		mcp.AddTool(sdk, &mcp.Tool{Name: "read"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
			return text("ok"), nil, nil
		})
		require.NoError(t, sdk.Run(t.Context(), &mcp.StdioTransport{}))
		return
	}
	child := exec.Command(os.Args[0], "-test.run=^TestCommand$")
	child.Env = append(os.Environ(), serveStdio+"=1")
	session, err := mcpretry.Connect(t.Context(), newClient(nil), &mcp.CommandTransport{Command: child, TerminateDuration: time.Minute})
	require.NoError(t, err)
	works(t, session, "read")
	require.NoError(t, session.Close())
	require.True(t, child.ProcessState.Exited())
}
