package networks_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

type step = retrytest.Step

func bubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

func newRetrier(t *testing.T, cfg retry.Config) *retry.Retrier {
	t.Helper()
	r, err := retry.New(cfg)
	require.NoError(t, err)
	return r
}

func newClient(t *testing.T, base http.RoundTripper, cfg retry.Config) *http.Client {
	t.Helper()
	return &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(newRetrier(t, cfg)))}
}

func send(ctx context.Context, client *http.Client, verb, url string) error {
	var body io.Reader
	if verb == http.MethodPost {
		body = strings.NewReader("order")
	}
	req, err := http.NewRequestWithContext(ctx, verb, url, body)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	_, _ = io.Copy(io.Discard, resp.Body)
	return httptransport.CheckResponse(resp)
}

func dial(t *testing.T, server *retrytest.Server, cfg retry.Config, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	with := grpcinterceptor.WithRetrier(newRetrier(t, cfg))
	conn, err := server.Dial(append(opts,
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(with)), grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(with)))...)
	require.NoError(t, err)
	return conn
}

func invoke(ctx context.Context, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) error {
	return conn.Invoke(ctx, method, wrapperspb.String("a"), &wrapperspb.StringValue{}, opts...)
}

func stopped(t *testing.T, err error) *retry.Error {
	t.Helper()
	var e *retry.Error
	require.ErrorAs(t, err, &e)
	return e
}

// blackHole makes connections that can be told to lose all that is written to them.
type blackHole struct {
	mu    sync.Mutex
	conns []*lossyConn
}

type lossyConn struct {
	net.Conn
	silent atomic.Bool
}

func (c *lossyConn) Write(p []byte) (int, error) {
	if c.silent.Load() {
		return len(p), nil
	}
	return c.Conn.Write(p)
}

func (b *blackHole) transport(server *retrytest.Server) *http.Transport {
	base := server.Transport()
	base.DialContext = func(ctx context.Context, kind, address string) (net.Conn, error) {
		conn, err := server.DialContext(ctx, kind, address)
		if err != nil {
			return nil, err
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.conns = append(b.conns, &lossyConn{Conn: conn})
		return b.conns[len(b.conns)-1], nil
	}
	return base
}

// swallow silences the connections made so far.
func (b *blackHole) swallow() {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, conn := range b.conns {
		conn.silent.Store(true)
	}
}

func (b *blackHole) dials() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.conns)
}
