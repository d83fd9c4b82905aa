package grpcinterceptor_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

type (
	step = retrytest.Step
	text = wrapperspb.StringValue
)

var (
	unavailable = step{Code: codes.Unavailable}

	serverStream = &grpc.StreamDesc{ServerStreams: true}
	clientStream = &grpc.StreamDesc{ClientStreams: true}
	bidiStream   = &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}
)

// bubble runs a subtest in virtual time, which also fails it if it leaks a goroutine.
func bubble(t *testing.T, name string, test func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}

// newRetrier has no jitter unless cfg asks for it.
func newRetrier(t testing.TB, cfg retry.Config) *retry.Retrier {
	t.Helper()
	if cfg.Rand == nil {
		cfg.Rand = func() float64 { return 0 }
	}
	r, err := retry.New(cfg)
	require.NoError(t, err)
	return r
}

func interceptors(r *retry.Retrier) []grpc.DialOption {
	with := grpcinterceptor.WithRetrier(r)
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(with)),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(with)),
	}
}

// dial puts any interceptors among opts inside ours.
func dial(t testing.TB, server *retrytest.Server, cfg retry.Config, opts ...grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := server.Dial(append(interceptors(newRetrier(t, cfg)), opts...)...)
	require.NoError(t, err)
	return conn
}

func invoke(ctx context.Context, conn *grpc.ClientConn, method string, opts ...grpc.CallOption) error {
	return conn.Invoke(ctx, method, wrapperspb.String("request"), &text{}, opts...)
}

func open(t *testing.T, conn *grpc.ClientConn, desc *grpc.StreamDesc, method string, opts ...grpc.CallOption) grpc.ClientStream {
	t.Helper()
	stream, err := conn.NewStream(t.Context(), desc, method, opts...)
	require.NoError(t, err)
	return stream
}

// sendAll sends and closes, and like a stub leaves a broken stream's error to the receiver.
func sendAll(t *testing.T, stream grpc.ClientStream, values ...string) grpc.ClientStream {
	t.Helper()
	for _, value := range values {
		if err := stream.SendMsg(wrapperspb.String(value)); err != nil {
			require.Equal(t, io.EOF, err)
			break
		}
	}
	require.NoError(t, stream.CloseSend())
	return stream
}

func receiveAll(stream grpc.ClientStream) (values []string, err error) {
	for {
		var m text
		if err := stream.RecvMsg(&m); err == io.EOF { //nolint:errorlint // Callers compare it so.
			return values, nil
		} else if err != nil {
			return values, err
		}
		values = append(values, m.GetValue())
	}
}

func requireStopped(t *testing.T, err error, reason retry.Reason, attempts int) policy.Failure {
	t.Helper()
	e, ok := errors.AsType[*retry.Error](err)
	require.True(t, ok, "%T: %v", err, err)
	require.Equal(t, reason, e.Reason, err)
	require.Equal(t, attempts, e.Attempts, err)
	return e.Failure
}

// sentMetadata lists one key's values over a server's requests.
func sentMetadata(server *retrytest.Server, key string) (values [][]string) {
	for _, r := range server.Requests() {
		values = append(values, r.Header.Values(key))
	}
	return values
}
