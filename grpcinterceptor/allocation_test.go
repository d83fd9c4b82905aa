//go:build !race

package grpcinterceptor_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/retrytest"
)

func TestUnaryAllocations(t *testing.T) {
	intercept, ctx, m := grpcinterceptor.Unary(), t.Context(), &text{}
	conns := []*grpc.ClientConn{nil, newClient(t, "dns:///a.test:443"), newClient(t, "b.test:8080")}
	allocations := func(opts ...grpc.CallOption) float64 {
		return testing.AllocsPerRun(100, func() {
			for _, conn := range conns {
				_ = intercept(ctx, retrytest.CreateMethod, m, m, conn, succeed, opts...)
			}
		}) / float64(len(conns))
	}
	require.Zero(t, allocations())
	require.Zero(t, allocations(grpc.StaticMethod()))
	require.Zero(t, allocations(grpc.MaxCallRecvMsgSize(1<<24), grpc.StaticMethod(), grpc.WaitForReady(true)))
	require.LessOrEqual(t, allocations(grpc.StaticMethod(), grpc.PerRPCCredentials(token("a"))), 1.0)
}

func TestAFailureThatIsNotRetriedAllocatesOnlyItsError(t *testing.T) {
	intercept, ctx, m, notFound := grpcinterceptor.Unary(), t.Context(), &text{}, status.Error(codes.NotFound, "no such item")
	fail := func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return notFound }
	require.LessOrEqual(t, testing.AllocsPerRun(100, func() { _ = intercept(ctx, retrytest.CreateMethod, m, m, nil, fail) }), 1.0)
}

type endlessStream struct{ grpc.ClientStream }

func (endlessStream) SendMsg(any) error { return nil }
func (endlessStream) RecvMsg(any) error { return nil }

func TestStreamMessagesDoNotAllocate(t *testing.T) {
	streamer := func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
		return endlessStream{}, nil
	}
	m := &number{}
	stream, err := grpcinterceptor.Stream()(t.Context(), bidiStream, nil, retrytest.SearchMethod, streamer)
	require.NoError(t, err)
	require.Zero(t, testing.AllocsPerRun(100, func() { _, _ = stream.SendMsg(m), stream.RecvMsg(m) }), "committed")

	stream, err = grpcinterceptor.Stream()(t.Context(), serverStream, nil, watchMethod, streamer, fromNext)
	require.NoError(t, err)
	require.NoError(t, stream.SendMsg(m))
	require.Zero(t, testing.AllocsPerRun(100, func() { _ = stream.RecvMsg(m) }), "resumable")
}
