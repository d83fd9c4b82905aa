package grpcinterceptor_test

import (
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/retrytest"
)

func TestRefusedWriteIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, retrytest.Step{Code: codes.Unavailable}, retrytest.Step{})
		conn, err := server.Dial(grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()))
		require.NoError(t, err)
		require.NoError(t, conn.Invoke(t.Context(), retrytest.CreateMethod, wrapperspb.String("a"), &wrapperspb.StringValue{}))
		require.Equal(t, 2, server.Count())
	})
}
