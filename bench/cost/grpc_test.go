package cost_test

import (
	"context"
	"errors"
	"io"
	"net"
	"strconv"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafegrpc"
	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/grpcinterceptor"
)

const (
	grpcRead  = "/bench.Echo/GetItem"
	grpcWrite = "/bench.Echo/CreateItem"
)

type grpcContender struct {
	name   string
	unary  grpc.UnaryClientInterceptor
	stream grpc.StreamClientInterceptor
}

// grpcContenders all make 7 attempts, with waits of a nanosecond.
func grpcContenders(b *testing.B) []grpcContender {
	r, err := retry.New(retry.Config{Backoff: backoff.Exponential{Initial: 1, Max: 1}})
	require.NoError(b, err)
	ours := grpcinterceptor.WithRetrier(r)
	theirs := []middleware.CallOption{middleware.WithMax(7), middleware.WithBackoff(middleware.BackoffLinear(1))}
	return []grpcContender{
		{"retry", grpcinterceptor.Unary(ours), grpcinterceptor.Stream(ours)},
		{"go-grpc-middleware", middleware.UnaryClientInterceptor(theirs...), middleware.StreamClientInterceptor(theirs...)},
		{"failsafe-go", failsafegrpc.NewUnaryClientInterceptor(failsafegrpc.NewRetryPolicyBuilder[any]().WithMaxAttempts(7).WithDelay(time.Nanosecond).Build()), nil},
	}
}

// grpcBare passes calls straight on.
var grpcBare = grpcContender{
	"bare",
	func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		return next(ctx, method, req, reply, cc, opts...)
	},
	func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		return next(ctx, desc, cc, method, opts...)
	},
}

func grpcClient(b *testing.B, target string, opts ...grpc.DialOption) *grpc.ClientConn {
	conn, err := grpc.NewClient(target, append(opts, grpc.WithNoProxy(), grpc.WithTransportCredentials(insecure.NewCredentials()))...)
	require.NoError(b, err)
	b.Cleanup(func() { _ = conn.Close() })
	return conn
}

// grpcFailing returns an invoker that gives err so many times before each success.
func grpcFailing(times int, err error) grpc.UnaryInvoker {
	n := 0
	return func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
		if n++; n <= times {
			return err
		}
		n = 0
		return nil
	}
}

func grpcSucceed(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
	return nil
}

func BenchmarkGRPCUnary(b *testing.B) {
	// The connection is never used, so it never dials.
	ctx, conn, m := b.Context(), grpcClient(b, "dns:///api.example.com:443"), wrapperspb.String("a")
	stub := []grpc.CallOption{grpc.StaticMethod()}
	notFound := status.Error(codes.NotFound, "no such item")
	for _, path := range []struct {
		name    string
		invoker grpc.UnaryInvoker
		opts    []grpc.CallOption
		fails   bool
	}{
		{"success", grpcSucceed, stub, false},
		{"success-with-an-option", grpcSucceed, []grpc.CallOption{grpc.StaticMethod(), grpc.WaitForReady(true)}, false},
		{"not-found", func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error { return notFound }, stub, true},
		{"three-failures", grpcFailing(3, status.Error(codes.Unavailable, "restarting")), stub, false},
	} {
		for _, c := range grpcContenders(b) {
			b.Run(path.name+"/"+c.name, func(b *testing.B) {
				b.ReportAllocs()
				for b.Loop() {
					if err := c.unary(ctx, grpcRead, m, m, conn, path.invoker, path.opts...); (err != nil) != path.fails {
						b.Fatal(err)
					}
				}
			})
		}
	}
	for _, c := range grpcContenders(b) {
		b.Run("parallel/"+c.name, func(b *testing.B) {
			b.ReportAllocs()
			b.RunParallel(func(pb *testing.PB) {
				for pb.Next() {
					if err := c.unary(ctx, grpcRead, m, m, conn, grpcSucceed, stub...); err != nil {
						b.Error(err)
					}
				}
			})
		})
	}
	// What a Call costs when the shortcut can't be taken.
	b.Run("success/engine-alone", func(b *testing.B) {
		r, err := retry.New(retry.Config{})
		require.NoError(b, err)
		for b.Loop() {
			var call retry.Call
			call.Begin(ctx, r, &retry.Target{Protocol: retry.GRPC, Host: "api.example.com", Method: grpcRead})
			if _, err := call.Next(); err != nil {
				b.Fatal(err)
			}
			call.Succeed()
			call.End()
		}
	})
}

type grpcEndlessStream struct{ grpc.ClientStream }

func (grpcEndlessStream) SendMsg(any) error { return nil }
func (grpcEndlessStream) RecvMsg(any) error { return nil }

func BenchmarkGRPCStreamMessage(b *testing.B) {
	streamer := func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, ...grpc.CallOption) (grpc.ClientStream, error) {
		return grpcEndlessStream{}, nil
	}
	receive := func(name string, c grpcContender, opts ...grpc.CallOption) {
		b.Run(name, func(b *testing.B) {
			m := wrapperspb.Int64(1)
			stream, err := c.stream(b.Context(), &grpc.StreamDesc{ServerStreams: true}, nil, grpcRead, streamer, opts...)
			require.NoError(b, err)
			require.NoError(b, stream.SendMsg(m))
			b.ReportAllocs()
			for b.Loop() {
				if err := stream.RecvMsg(m); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	contenders := grpcContenders(b)
	for _, c := range []grpcContender{grpcBare, contenders[0], contenders[1]} {
		receive(c.name, c)
	}
	receive("retry-resumable", contenders[0], grpcinterceptor.Resume(func(req, got *wrapperspb.Int64Value) bool {
		req.Value = got.GetValue()
		return true
	}))
}

// grpcMessages is how many messages each side of a stream sends, if it may send more than one.
const grpcMessages = 16

// grpcServe answers any method with its first message, once or grpcMessages
// times, after it has read them all.
func grpcServe(b *testing.B, answers int) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(b, err)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
		var first, rest wrapperspb.BytesValue
		err := stream.RecvMsg(&first)
		for err == nil {
			err = stream.RecvMsg(&rest)
		}
		if !errors.Is(err, io.EOF) {
			return err
		}
		for range answers {
			if err := stream.SendMsg(&first); err != nil {
				return err
			}
		}
		return nil
	}))
	go func() { _ = server.Serve(listener) }()
	b.Cleanup(server.Stop)
	return "passthrough:///" + listener.Addr().String()
}

func grpcExchange(ctx context.Context, conn *grpc.ClientConn, desc *grpc.StreamDesc, method string, m *wrapperspb.BytesValue) error {
	var reply wrapperspb.BytesValue
	if desc == nil {
		return conn.Invoke(ctx, method, m, &reply, grpc.StaticMethod())
	}
	stream, err := conn.NewStream(ctx, desc, method, grpc.StaticMethod())
	for n := 0; err == nil && (n == 0 || desc.ClientStreams && n < grpcMessages); n++ {
		err = stream.SendMsg(m)
	}
	if err == nil {
		err = stream.CloseSend()
	}
	for err == nil {
		err = stream.RecvMsg(&reply)
	}
	if errors.Is(err, io.EOF) && len(reply.GetValue()) == len(m.GetValue()) {
		return nil
	}
	return err
}

// BenchmarkGRPCLoopback times whole calls. No peer retries a client's stream.
func BenchmarkGRPCLoopback(b *testing.B) {
	one, many := grpcServe(b, 1), grpcServe(b, grpcMessages)
	for _, kind := range []struct {
		name, target, method string
		desc                 *grpc.StreamDesc
	}{
		{"unary", one, grpcRead, nil},
		{"server-stream", many, grpcRead, &grpc.StreamDesc{ServerStreams: true}},
		{"client-stream", one, grpcWrite, &grpc.StreamDesc{ClientStreams: true}},
		{"idempotent-bidi", many, grpcRead, &grpc.StreamDesc{ServerStreams: true, ClientStreams: true}},
	} {
		for _, size := range []int{64, 8 << 10, 512 << 10} {
			for n, c := range append([]grpcContender{grpcBare}, grpcContenders(b)...) {
				if kind.desc != nil && (c.stream == nil || kind.desc.ClientStreams && n > 1) {
					continue
				}
				b.Run(kind.name+"/"+strconv.Itoa(size)+"B/"+c.name, func(b *testing.B) {
					conn := grpcClient(b, kind.target, grpc.WithUnaryInterceptor(c.unary), grpc.WithStreamInterceptor(c.stream))
					m := wrapperspb.Bytes(make([]byte, size))
					require.NoError(b, grpcExchange(b.Context(), conn, kind.desc, kind.method, m))
					b.ReportAllocs()
					for b.Loop() {
						if err := grpcExchange(b.Context(), conn, kind.desc, kind.method, m); err != nil {
							b.Fatal(err)
						}
					}
				})
			}
		}
	}
}
