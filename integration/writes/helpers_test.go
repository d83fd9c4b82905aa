package writes_test

import (
	"context"
	"io"
	"net"
	"net/http"
	"strings"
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

const (
	readMethod  = "/shop.Orders/GetOrder"
	writeMethod = "/shop.Orders/Charge"
)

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

func stopped(t *testing.T, err error) *retry.Error {
	t.Helper()
	var e *retry.Error
	require.ErrorAs(t, err, &e)
	return e
}

// serveHTTP puts handler behind the script, if there is one.
func serveHTTP(t *testing.T, handler http.HandlerFunc, opts ...retrytest.Option) *retrytest.Server {
	t.Helper()
	return retrytest.NewHTTP(t, append(opts, retrytest.Handler(handler))...)
}

func httpClient(server *retrytest.Server, opts ...httptransport.Option) *http.Client {
	return &http.Client{Transport: httptransport.New(server.Transport(), opts...)}
}

// send returns the status, and an error unless the whole of a success was read.
func send(ctx context.Context, client *http.Client, method, url string, header ...string) (int, error) {
	var body io.Reader
	if method != http.MethodGet {
		body = strings.NewReader("order")
	}
	req, err := http.NewRequestWithContext(ctx, method, url, body)
	if err != nil {
		return 0, err
	}
	for i := 0; i < len(header); i += 2 {
		req.Header.Set(header[i], header[i+1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, err
	}
	defer func() { _ = resp.Body.Close() }()
	if err = httptransport.CheckResponse(resp); err == nil {
		_, err = io.Copy(io.Discard, resp.Body)
	}
	return resp.StatusCode, err
}

// serveGRPC runs handler for every method, with no set-up for retries.
func serveGRPC(t *testing.T, handler func(ctx context.Context) error, opts ...retrytest.Option) *retrytest.Server {
	t.Helper()
	return retrytest.NewGRPC(t, append(opts, retrytest.ServerOptions(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var m wrapperspb.StringValue
		if err := stream.RecvMsg(&m); err != nil {
			return err
		}
		if err := handler(stream.Context()); err != nil {
			return err
		}
		return stream.SendMsg(&m)
	})))...)
}

func dial(t *testing.T, server *retrytest.Server, opts ...grpcinterceptor.Option) *grpc.ClientConn {
	t.Helper()
	conn, err := server.Dial(
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(opts...)),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(opts...)))
	require.NoError(t, err)
	return conn
}

func invoke(ctx context.Context, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) error {
	return conn.Invoke(ctx, method, wrapperspb.String("order"), &wrapperspb.StringValue{}, opts...)
}

// transportOn reaches any server on the network.
func transportOn(network *retrytest.Network) *http.Transport {
	return &http.Transport{DialContext: func(ctx context.Context, kind, address string) (net.Conn, error) {
		return network.DialContext(ctx, kind, address)
	}}
}
