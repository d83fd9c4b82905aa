package retrytest_test

import (
	"context"
	"fmt"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

func Example_throttleOneCall() {
	server, err := retrytest.StartGRPC(retrytest.Loopback(),
		retrytest.Step{Code: codes.ResourceExhausted, RetryAfter: time.Second},
		retrytest.Step{})
	if err != nil {
		panic(err)
	}
	defer server.Close()
	conn, err := server.Dial()
	if err != nil {
		panic(err)
	}
	for range 2 {
		var reply wrapperspb.StringValue
		err := conn.Invoke(context.Background(), retrytest.GetMethod, wrapperspb.String("hello"), &reply)
		fmt.Printf("%v %q\n", status.Code(err), reply.GetValue())
	}
	// Output:
	// ResourceExhausted ""
	// OK "hello"
}

// ping stands for the code that a user would test.
func ping(client *http.Client, url string) error {
	resp, err := client.Get(url)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	return httptransport.CheckResponse(resp)
}

func TestPingOutlastsARateLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t,
			retrytest.Step{Status: 503},
			retrytest.Step{Status: 429, RetryAfter: time.Minute},
			retrytest.Step{Status: 200})
		client := &http.Client{Transport: httptransport.New(server.Transport())}

		require.NoError(t, ping(client, server.URL))
		require.Equal(t, 3, server.Count())
		require.GreaterOrEqual(t, server.Gaps()[1], time.Minute)
	})
}

func TestHealthCheckOutlastsAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, retrytest.Step{Code: codes.Unavailable}, retrytest.Step{},
			retrytest.Services(func(s *grpc.Server) { healthpb.RegisterHealthServer(s, health.NewServer()) }))
		conn, err := server.Dial(grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()))
		require.NoError(t, err)

		reply, err := healthpb.NewHealthClient(conn).Check(t.Context(), &healthpb.HealthCheckRequest{})
		require.NoError(t, err)
		require.Equal(t, healthpb.HealthCheckResponse_SERVING, reply.GetStatus())
		require.Equal(t, 2, server.Count())
	})
}

func TestScriptFuncEnforcesAQuota(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opens := time.Now().Add(time.Minute)
		server := retrytest.NewHTTP(t, retrytest.ScriptFunc(func(_ int, r retrytest.Request) retrytest.Step {
			if r.Time.Before(opens) {
				return retrytest.Step{Status: 429, RetryAfter: opens.Sub(r.Time)}
			}
			return retrytest.Step{}
		}))
		client := &http.Client{Transport: httptransport.New(server.Transport())}

		require.NoError(t, ping(client, server.URL))
		require.Equal(t, 2, server.Count())
	})
}
