// Package grpcinterop_test runs gRPC's own interoperability cases through both interceptors.
package grpcinterop_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/grpclog"
	"google.golang.org/grpc/interop"
	testpb "google.golang.org/grpc/interop/grpc_testing"
	"google.golang.org/grpc/orca"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
)

// The cases report a failure by logging it as fatal, which ends the process.
func TestMain(m *testing.M) {
	grpclog.SetLoggerV2(grpclog.NewLoggerV2(io.Discard, io.Discard, os.Stderr))
	os.Exit(m.Run())
}

func TestCasesThatNeedNoCredentials(t *testing.T) {
	metrics := orca.NewServerMetricsRecorder()
	server := grpc.NewServer(orca.CallMetricsServerOption(nil))
	testpb.RegisterTestServiceServer(server, interop.NewTestServer(interop.NewTestServerOptions{MetricsRecorder: metrics}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	for name, cfg := range map[string]retry.Config{
		"default":              {},
		"with a timeout":       {AttemptTimeout: time.Minute},
		"marked as idempotent": {Rules: []retry.Rule{{Methods: []string{"*"}, Idempotent: true}}},
	} {
		r, err := retry.New(cfg)
		require.NoError(t, err)
		dial := func(balancer string) *grpc.ClientConn {
			conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()),
				grpc.WithDefaultServiceConfig(fmt.Sprintf(`{"loadBalancingConfig":[{%q:{}}]}`, balancer)),
				grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r))),
				grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(grpcinterceptor.WithRetrier(r))))
			require.NoError(t, err)
			t.Cleanup(func() { _ = conn.Close() })
			return conn
		}
		conn := dial("pick_first")
		client := testpb.NewTestServiceClient(conn)
		for title, run := range map[string]func(context.Context, testpb.TestServiceClient, ...grpc.CallOption){
			"empty_unary": interop.DoEmptyUnaryCall, "large_unary": interop.DoLargeUnaryCall,
			"client_streaming": interop.DoClientStreaming, "server_streaming": interop.DoServerStreaming,
			"ping_pong": interop.DoPingPong, "empty_stream": interop.DoEmptyStream,
			"timeout_on_sleeping_server": interop.DoTimeoutOnSleepingServer,
			"cancel_after_begin":         interop.DoCancelAfterBegin, "cancel_after_first_response": interop.DoCancelAfterFirstResponse,
			"custom_metadata": interop.DoCustomMetadata, "status_code_and_message": interop.DoStatusCodeAndMessage,
			"special_status_message": interop.DoSpecialStatusMessage,
		} {
			t.Run(name+"/"+title, func(t *testing.T) { run(t.Context(), client) })
		}
		t.Run(name+"/unimplemented_method", func(t *testing.T) { interop.DoUnimplementedMethod(t.Context(), conn) })
		t.Run(name+"/unimplemented_service", func(t *testing.T) {
			interop.DoUnimplementedService(t.Context(), testpb.NewUnimplementedServiceClient(conn))
		})
		t.Run(name+"/orca_per_rpc", func(t *testing.T) {
			interop.DoORCAPerRPCTest(t.Context(), testpb.NewTestServiceClient(dial("test_backend_metrics_load_balancer")))
		})
	}
}
