package retrytest_test

import (
	"context"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/retrytest"
)

func dial(t *testing.T, s *retrytest.Server) *grpc.ClientConn {
	conn, err := s.Dial()
	require.NoError(t, err)
	return conn
}

func get(ctx context.Context, conn *grpc.ClientConn, opts ...grpc.CallOption) error {
	return conn.Invoke(ctx, retrytest.GetMethod, wrapperspb.String("a"), &wrapperspb.StringValue{}, opts...)
}

func converse(t *testing.T, s *retrytest.Server, method string, texts ...string) ([]string, error) {
	stream, err := dial(t, s).NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true, ServerStreams: true}, method)
	require.NoError(t, err)
	for _, text := range texts {
		_ = stream.SendMsg(wrapperspb.String(text)) // RecvMsg reports the failure
	}
	require.NoError(t, stream.CloseSend())
	var got []string
	for {
		var m wrapperspb.StringValue
		if err := stream.RecvMsg(&m); err != nil {
			return got, err
		}
		got = append(got, m.GetValue())
	}
}

func TestGRPCFailsWithDetailsAndMetadata(t *testing.T) {
	onEachNetwork(t, retrytest.NewGRPC, func(t *testing.T, start starter) {
		s := start(step{Status: 429, RetryAfter: time.Minute},
			step{Code: codes.Unavailable, Header: http.Header{"A": {"1"}}, Trailer: http.Header{"B": {"2"}}}, step{})
		conn := dial(t, s)
		var header, trailer metadata.MD
		failure := status.Convert(get(metadata.AppendToOutgoingContext(t.Context(), "key", "k"), conn, grpc.Header(&header)))
		assert.Equal(t, codes.ResourceExhausted, failure.Code())
		assert.Equal(t, time.Minute, failure.Details()[0].(*errdetails.RetryInfo).GetRetryDelay().AsDuration())
		assert.Empty(t, header, "trailers only")

		assert.Equal(t, codes.Unavailable, status.Code(get(t.Context(), conn, grpc.Header(&header), grpc.Trailer(&trailer))))
		assert.Equal(t, []string{"1", "2"}, append(header["a"], trailer["b"]...))
		require.NoError(t, get(t.Context(), conn))
		r := s.Requests()[0]
		assert.Equal(t, []string{"a", "k", retrytest.GetMethod}, append(r.Texts(), r.Header.Get("key"), r.Path))
	})
}

func TestGRPCStreams(t *testing.T) {
	onEachNetwork(t, retrytest.NewGRPC, func(t *testing.T, start starter) {
		all := []string{"a", "b", "c"}
		for name, c := range map[string]struct {
			step       step
			got, heard []string
		}{
			"messages, then a code": {step{Messages: []string{"1", "2"}, Code: codes.Unavailable}, []string{"1", "2"}, all},
			"messages, then a drop": {step{Messages: []string{"1"}, Drop: true}, []string{"1"}, all},
			"unread":                {step{Unread: true, Code: codes.Unavailable}, nil, nil},
			"partly read":           {step{Receive: 1, Code: codes.Unavailable}, nil, all[:1]},
			"cut":                   {step{AfterMessages: 2, Code: codes.Unavailable}, all[:2], all[:2]},
			"answer lost":           {step{AfterHandler: true, Drop: true}, nil, all},
		} {
			s := start(c.step)
			got, err := converse(t, s, retrytest.ChatMethod, all...)
			assert.Equal(t, codes.Unavailable, status.Code(err), name)
			assert.Equal(t, c.got, got, name)
			assert.Equal(t, c.heard, s.Requests()[0].Texts(), name)
		}
		for method, want := range map[string][]string{retrytest.ChatMethod: all, retrytest.UploadMethod: {"a,b,c"}} {
			got, err := converse(t, start(), method, all...)
			require.ErrorIs(t, err, io.EOF)
			assert.Equal(t, want, got)
		}
	})
}

func TestGRPCScriptStandsBeforeOwnServices(t *testing.T) {
	onEachNetwork(t, retrytest.NewGRPC, func(t *testing.T, start starter) {
		s := start(step{Code: codes.Aborted}, step{}, step{AfterMessages: 1, Code: codes.DataLoss},
			retrytest.Services(func(g *grpc.Server) { grpc_health_v1.RegisterHealthServer(g, health.NewServer()) }))
		client, req := grpc_health_v1.NewHealthClient(dial(t, s)), &grpc_health_v1.HealthCheckRequest{}
		_, err := client.Check(t.Context(), req)
		assert.Equal(t, codes.Aborted, status.Code(err))
		reply, err := client.Check(t.Context(), req)
		require.NoError(t, err)
		assert.Equal(t, grpc_health_v1.HealthCheckResponse_SERVING, reply.GetStatus())
		watch, err := client.Watch(t.Context(), req)
		require.NoError(t, err)
		_, err = watch.Recv()
		require.NoError(t, err)
		_, err = watch.Recv()
		assert.Equal(t, codes.DataLoss, status.Code(err))
	})
}

func TestGRPCStallsStopsAndRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := retrytest.NewGRPC(t, step{Stall: true}, step{Stall: true}, step{})
		conn := dial(t, s)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		assert.Equal(t, codes.DeadlineExceeded, status.Code(get(ctx, conn)))
		assert.Equal(t, time.Second, s.Requests()[0].Timeout)
		time.AfterFunc(time.Minute, s.Stop)
		assert.Equal(t, codes.Unavailable, status.Code(get(t.Context(), conn)))
		require.ErrorContains(t, get(t.Context(), conn), "refused")
		require.NoError(t, s.Restart())
		require.NoError(t, get(t.Context(), conn, grpc.WaitForReady(true)))
	})
}

func TestHTTPServerStandsInForAProxyBeforeGRPC(t *testing.T) {
	onEachNetwork(t, retrytest.NewHTTP, func(t *testing.T, start starter) {
		conn := dial(t, start(step{Status: 502}, step{Reset: true}))
		assert.Equal(t, codes.Unavailable, status.Code(get(t.Context(), conn)))
		require.ErrorContains(t, get(t.Context(), conn), "RST_STREAM")
	})
}
