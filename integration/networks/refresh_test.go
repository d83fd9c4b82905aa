package networks_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// login numbers its tokens. The server takes only the valid one.
type login struct {
	held, valid, refreshes atomic.Int64
	base                   http.RoundTripper
}

func (l *login) refresh(context.Context) error {
	l.refreshes.Add(1)
	time.Sleep(100 * time.Millisecond)
	l.held.Store(l.valid.Load())
	return nil
}

func (l *login) RoundTrip(req *http.Request) (*http.Response, error) {
	req = req.Clone(req.Context())
	req.Header.Set("Authorization", fmt.Sprint(l.held.Load()))
	return l.base.RoundTrip(req)
}

func (l *login) RequireTransportSecurity() bool { return false }

func (l *login) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": fmt.Sprint(l.held.Load())}, nil
}

// check answers some requests so late that the refresh is over by then.
func (l *login) check() retrytest.Option {
	return retrytest.ScriptFunc(func(n int, r retrytest.Request) step {
		if r.Header.Get("Authorization") != fmt.Sprint(l.valid.Load()) {
			return step{Status: 401, Delay: time.Duration(n%10) * 50 * time.Millisecond}
		}
		return step{}
	})
}

// writers each connect, and return a function that makes a write.
var writers = map[string]func(*testing.T, *login, retry.Config) func(context.Context) error{
	"HTTP": func(t *testing.T, l *login, cfg retry.Config) func(context.Context) error {
		server := retrytest.NewHTTP(t, l.check())
		l.base = server.Transport()
		client := newClient(t, l, cfg)
		return func(ctx context.Context) error { return send(ctx, client, "POST", server.URL) }
	},
	"Do around HTTP": func(t *testing.T, l *login, cfg retry.Config) func(context.Context) error {
		server, r := retrytest.NewHTTP(t, l.check()), newRetrier(t, cfg)
		l.base = server.Transport()
		client := &http.Client{Transport: httptransport.New(l, httptransport.WithRetrier(r))}
		return func(ctx context.Context) error {
			return r.Do(ctx, func(ctx context.Context) error { return send(ctx, client, "POST", server.URL) })
		}
	},
	"unary": func(t *testing.T, l *login, cfg retry.Config) func(context.Context) error {
		conn := dial(t, retrytest.NewGRPC(t, l.check()), cfg, grpc.WithPerRPCCredentials(l))
		return func(ctx context.Context) error { return invoke(ctx, conn, retrytest.CreateMethod) }
	},
	"stream": func(t *testing.T, l *login, cfg retry.Config) func(context.Context) error {
		conn := dial(t, retrytest.NewGRPC(t, l.check()), cfg, grpc.WithPerRPCCredentials(l))
		return func(ctx context.Context) error {
			stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, retrytest.RunMethod)
			if err != nil {
				return err
			}
			return errors.Join(stream.SendMsg(wrapperspb.String("a")), stream.RecvMsg(&wrapperspb.StringValue{}))
		}
	},
	"MCP": func(t *testing.T, l *login, cfg retry.Config) func(context.Context) error {
		sdk := mcp.NewServer(&mcp.Implementation{Name: "server"}, nil)
		mcp.AddTool(sdk, &mcp.Tool{Name: "order"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, struct{}, error) {
			return nil, struct{}{}, nil
		})
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return sdk }, &mcp.StreamableHTTPOptions{Stateless: true})
		server := retrytest.NewHTTP(t, l.check(), retrytest.Handler(handler))
		l.base = server.Transport()
		session, err := mcpretry.Connect(t.Context(), mcp.NewClient(&mcp.Implementation{Name: "client"}, nil),
			&mcp.StreamableClientTransport{Endpoint: server.URL, HTTPClient: &http.Client{Transport: l}}, mcpretry.WithRetrier(newRetrier(t, cfg)))
		require.NoError(t, err)
		t.Cleanup(func() { _ = session.Close() })
		_, err = session.ListTools(t.Context(), nil)
		require.NoError(t, err)
		return func(ctx context.Context) error {
			_, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "order"})
			return err
		}
	},
}

func hundred(call func()) {
	var calls sync.WaitGroup
	for range 100 {
		calls.Go(call)
	}
	calls.Wait()
}

func TestOneRefreshServesEveryCallWithAnExpiredToken(t *testing.T) {
	for name, connect := range writers {
		bubble(t, name, func(t *testing.T) {
			var l login
			write := connect(t, &l, retry.Config{Refresh: l.refresh, MaxAttempts: 1})
			for expiries := range int64(2) {
				l.valid.Add(1)
				hundred(func() { assert.NoError(t, write(t.Context())) })
				require.Equal(t, expiries+1, l.refreshes.Load())
			}
		})
	}
}

func TestRefreshThatFailsOrDoesNotHelp(t *testing.T) {
	errRevoked := errors.New("revoked")
	for how, c := range map[string]struct {
		refresh func(context.Context) error
		reason  retry.Reason
		text    string
	}{
		"fails":         {func(context.Context) error { return errRevoked }, retry.RefreshFailed, "could not be refreshed: revoked"},
		"panics":        {func(context.Context) error { panic("oops") }, retry.RefreshFailed, "panicked: oops"},
		"hangs":         {func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() }, retry.RefreshFailed, "deadline exceeded"},
		"does not help": {func(context.Context) error { return nil }, retry.NotRetryable, "Check that Config.Refresh replaces"},
	} {
		for name, connect := range writers {
			bubble(t, how+" "+name, func(t *testing.T) {
				var l login
				write := connect(t, &l, retry.Config{Refresh: func(ctx context.Context) error {
					l.refreshes.Add(1)
					time.Sleep(time.Millisecond)
					return c.refresh(ctx)
				}})
				l.valid.Add(1)
				hundred(func() {
					err := write(t.Context())
					assert.ErrorContains(t, err, c.text) //nolint:testifylint // It is not the test's goroutine.
					assert.Equal(t, c.reason, stopped(t, err).Reason)
				})
				require.EqualValues(t, 1, l.refreshes.Load())
			})
		}
	}
}

func TestWhatARefreshDoesNotRepeat(t *testing.T) {
	passedOn := step{Status: 401, Header: http.Header{policy.PassedOnHeader: {"1"}}}
	for name, c := range map[string]struct {
		answer step
		opt    retry.Option
	}{"a mutation that ran in part": {step{Status: 401, Body: `{"errors":[{"path":["b"]}],"data":{"a":1,"b":null}}`}, nil}, "a 401 passed on": {passedOn, nil}, "at most once": {step{Status: 401}, retry.AtMostOnce()}, "off": {step{Status: 401}, retry.Off()}} {
		bubble(t, name, func(t *testing.T) {
			var l login
			server := retrytest.NewHTTP(t, c.answer)
			require.Error(t, send(retry.With(t.Context(), c.opt), newClient(t, server.Transport(), retry.Config{Refresh: l.refresh}), "POST", server.URL))
			time.Sleep(time.Second)
			require.Equal(t, 1, server.Count())
			require.EqualValues(t, 1, l.refreshes.Load(), "later calls still get a new token")
		})
	}
	bubble(t, "a write's UNAUTHENTICATED after its header", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Code: codes.Unauthenticated, Header: http.Header{"Order": {"7"}}})
		require.Error(t, invoke(t.Context(), dial(t, server, retry.Config{Refresh: func(context.Context) error { return nil }}), retrytest.CreateMethod))
		require.Equal(t, 1, server.Count())
	})
	bubble(t, "anything, without Refresh", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Status: 401})
		require.Equal(t, "Refresh the credentials", stopped(t, send(t.Context(), newClient(t, server.Transport(), retry.Config{}), "GET", server.URL)).Advice)
		require.Equal(t, 1, server.Count())
	})
}

func TestRefreshMayUseItsOwnRetrier(t *testing.T) {
	bubble(t, "under an in-flight cap, and rejected itself", func(t *testing.T) {
		server := retrytest.NewHTTP(t, step{Status: 401})
		var client *http.Client
		r := newRetrier(t, retry.Config{
			Limits:  []quota.Limit{{InFlight: 1}},
			Refresh: func(ctx context.Context) error { return send(ctx, client, "POST", server.URL+"/token") },
		})
		client = &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(r))}
		began := time.Now()
		err := r.Do(t.Context(), func(ctx context.Context) error { return send(ctx, client, "GET", server.URL) })
		require.Equal(t, retry.RefreshFailed, stopped(t, err).Reason)
		require.Zero(t, time.Since(began))
		require.Equal(t, 2, server.Count())
	})
}
