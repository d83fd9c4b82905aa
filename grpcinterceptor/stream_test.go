package grpcinterceptor_test

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func numbers(n int) []string {
	values := make([]string, n)
	for i := range values {
		values[i] = strconv.Itoa(i)
	}
	return values
}

func TestStreamIsRepeatedOnlyWhenSafe(t *testing.T) {
	withHeader := http.Header{"Session": {"1"}}
	for name, tc := range map[string]struct {
		desc   *grpc.StreamDesc
		method string
		first  step
		want   []string
		reason retry.Reason
	}{
		"read refused":            {serverStream, retrytest.ListMethod, unavailable, []string{"a"}, ""},
		"read cut":                {serverStream, retrytest.ListMethod, step{Drop: true}, []string{"a"}, ""},
		"read cut after header":   {serverStream, retrytest.ListMethod, step{Drop: true, Header: withHeader}, []string{"a"}, ""},
		"read cut after messages": {serverStream, retrytest.ListMethod, step{Code: codes.Unavailable, Messages: []string{"1", "2"}}, []string{"1", "2"}, retry.NotReplayable},
		"write refused":           {serverStream, retrytest.RunMethod, step{Code: codes.ResourceExhausted}, []string{"a"}, ""},
		"write unavailable":       {serverStream, retrytest.RunMethod, unavailable, nil, retry.Unsafe},
		"write cut":               {serverStream, retrytest.RunMethod, step{Drop: true}, nil, retry.Unsafe},
		"idempotent upload":       {clientStream, retrytest.GetUploadsMethod, unavailable, []string{"a,b,c"}, ""},
		"upload that was read":    {clientStream, retrytest.UploadMethod, unavailable, nil, retry.Unsafe},
		"idempotent bidi":         {bidiStream, retrytest.SearchMethod, step{Drop: true}, []string{"a", "b", "c"}, ""},
		"bidi that was read":      {bidiStream, retrytest.ChatMethod, unavailable, nil, retry.Unsafe},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t, tc.first, step{})
			values := []string{"a"}
			if tc.desc.ClientStreams {
				values = []string{"a", "b", "c"}
			}
			got, err := receiveAll(sendAll(t, open(t, dial(t, server, retry.Config{}), tc.desc, tc.method), values...))
			require.Equal(t, tc.want, got)
			if tc.reason == "" {
				require.NoError(t, err)
				require.Equal(t, [][]string{nil, {"1"}}, sentMetadata(server, "grpc-previous-rpc-attempts"))
				return
			}
			requireStopped(t, err, tc.reason, 1)
			require.Equal(t, codes.Unavailable, status.Code(err))
			require.Equal(t, 1, server.Count())
		})
	}
}

func TestUploadIsRetriedUntilItHasSentSomething(t *testing.T) {
	bubble(t, "server down", func(t *testing.T) {
		server := retrytest.NewGRPC(t)
		server.Stop()
		time.AfterFunc(2*time.Second, func() { assert.NoError(t, server.Restart()) })
		got, err := receiveAll(sendAll(t, open(t, dial(t, server, retry.Config{}), clientStream, retrytest.UploadMethod), "a", "b"))
		require.NoError(t, err)
		require.Equal(t, []string{"a,b"}, got)
	})
	bubble(t, "refused first", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Code: codes.ResourceExhausted, Unread: true}, step{})
		stream := open(t, dial(t, server, retry.Config{}), clientStream, retrytest.UploadMethod)
		synctest.Wait()
		got, err := receiveAll(sendAll(t, stream, "a", "b"))
		require.NoError(t, err)
		require.Equal(t, []string{"a,b"}, got)
	})
}

func TestSenderAloneReplacesABrokenAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Code: codes.Unavailable, Receive: 2}, step{Drop: true, Receive: 4}, step{})
		stream := open(t, dial(t, server, retry.Config{}), clientStream, retrytest.GetUploadsMethod)
		reused := &text{}
		for _, reused.Value = range numbers(8) {
			require.NoError(t, stream.SendMsg(reused))
			time.Sleep(time.Second)
		}
		require.Equal(t, numbers(8), server.Requests()[2].Texts(), "each as it was when sent")
	})
}

func TestSenderLearnsThatTheStreamEnded(t *testing.T) {
	for name, tc := range map[string]struct {
		step step
		want []string
		code codes.Code
	}{
		"with an error":   {step{Code: codes.NotFound, Receive: 1}, nil, codes.NotFound},
		"with an answer":  {step{Messages: []string{"enough"}, Receive: 1}, []string{"enough"}, codes.OK},
		"after a message": {step{Code: codes.Unavailable, Messages: []string{"1"}, Receive: 1}, []string{"1"}, codes.Unavailable},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t, tc.step)
			stream := open(t, dial(t, server, retry.Config{}), bidiStream, retrytest.SearchMethod)
			require.NoError(t, stream.SendMsg(&text{}))
			synctest.Wait()
			require.Equal(t, io.EOF, stream.SendMsg(&text{}))
			got, err := receiveAll(stream)
			require.Equal(t, tc.want, got)
			require.Equal(t, tc.code, status.Code(err))
			require.Equal(t, io.EOF, stream.SendMsg(&text{}))
			require.Equal(t, 1, server.Count())
		})
	}
}

func TestReplayIsBounded(t *testing.T) {
	for name, tc := range map[string]struct {
		count, size int
		opts        []grpc.CallOption
		replayed    bool
	}{
		"under the limit":     {250, 1024, nil, true},
		"over the limit":      {257, 1024, nil, false},
		"one large message":   {1, 1 << 20, nil, false},
		"raised limit":        {1, 1 << 20, []grpc.CallOption{grpc.MaxRetryRPCBufferSize(2 << 20)}, true},
		"many empty messages": {300, 0, []grpc.CallOption{grpc.MaxRetryRPCBufferSize(1000)}, false},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t, unavailable, step{})
			values := slices.Repeat([]string{strings.Repeat("x", tc.size)}, tc.count)
			_, err := receiveAll(sendAll(t, open(t, dial(t, server, retry.Config{}), clientStream, retrytest.GetUploadsMethod, tc.opts...), values...))
			if !tc.replayed {
				requireStopped(t, err, retry.NotReplayable, 1)
				return
			}
			require.NoError(t, err)
			require.Equal(t, values, server.Requests()[1].Texts())
		})
	}
}

func TestReplayDoesNotWaitOnUnreadAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Fixed windows hold far less than is replayed and echoed.
		server := retrytest.NewGRPC(t, unavailable, step{}, retrytest.ServerOptions(grpc.StaticStreamWindowSize(1<<16)))
		conn := dial(t, server, retry.Config{}, grpc.WithStaticStreamWindowSize(1<<16))
		values := slices.Repeat([]string{strings.Repeat("x", 1024)}, 900)
		got, err := receiveAll(sendAll(t, open(t, conn, bidiStream, retrytest.SearchMethod, grpc.MaxRetryRPCBufferSize(1<<20)), values...))
		require.NoError(t, err)
		require.Equal(t, values, got)
	})
}

func TestConcurrentSendAndReceiveLoseAndRepeatNothing(t *testing.T) {
	for seed := range uint64(150) {
		bubble(t, strconv.FormatUint(seed, 10), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			var script retrytest.Script
			for range random.IntN(4) {
				fault := step{Receive: 1 + random.IntN(25), Unread: random.IntN(4) == 0, Code: codes.Unavailable}
				if random.IntN(3) == 0 {
					fault.Code, fault.Drop = codes.OK, true
				}
				script = append(script, fault)
			}
			server := retrytest.NewGRPC(t, script, step{})
			cfg := retry.Config{AttemptTimeout: time.Duration(seed%2) * time.Second, MaxAttempts: 20}
			var finishes atomic.Int32
			stream := open(t, dial(t, server, cfg), bidiStream, retrytest.SearchMethod, grpc.OnFinish(func(error) { finishes.Add(1) }))

			var others sync.WaitGroup
			others.Go(func() {
				for _, value := range numbers(20) {
					if err := stream.SendMsg(wrapperspb.String(value)); err != nil {
						t.Error("sending:", err)
						return
					}
					time.Sleep(time.Duration(random.IntN(8)/7) * 300 * time.Millisecond)
				}
				assert.NoError(t, stream.CloseSend())
			})
			if seed%3 == 0 {
				others.Go(func() {
					header, err := stream.Header()
					assert.NotNil(t, header, err)
				})
			}
			got, err := receiveAll(stream)
			others.Wait()
			require.NoError(t, err)
			require.Equal(t, numbers(20), got)
			require.EqualValues(t, 1, finishes.Load())
		})
	}
}

func TestStreamReportsItsLastAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t,
			step{Code: codes.Unavailable, Trailer: http.Header{"Stale": {"yes"}}},
			step{Header: http.Header{"Attempt": {"2"}}, Trailer: http.Header{"Cost": {"3"}}})
		var (
			header, trailer metadata.MD
			remote          peer.Peer
			finishes        []error
		)
		stream := sendAll(t, open(t, dial(t, server, retry.Config{}), serverStream, retrytest.ListMethod,
			grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&remote),
			grpc.OnFinish(func(err error) { finishes = append(finishes, err) })), "a")
		ctx := stream.Context()
		_, hasPeer := peer.FromContext(ctx)
		require.True(t, hasPeer)

		early, err := stream.Header()
		require.NoError(t, err)
		require.Equal(t, []string{"2"}, early["attempt"])
		require.NoError(t, ctx.Err(), "the context outlives an attempt")
		require.Empty(t, finishes)

		got, err := receiveAll(stream)
		require.NoError(t, err)
		require.Equal(t, []string{"a"}, got)
		require.Equal(t, early, header)
		require.Equal(t, metadata.Pairs("cost", "3"), trailer)
		require.Equal(t, trailer, stream.Trailer())
		require.Equal(t, server.Addr, remote.Addr.String())
		require.Equal(t, io.EOF, stream.RecvMsg(&text{}))
		require.Equal(t, []error{nil}, finishes)
		require.Error(t, ctx.Err())
		require.Error(t, stream.Context().Err())
	})
}

func TestHeader(t *testing.T) {
	bubble(t, "commits once delivered", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Code: codes.Unavailable, Header: http.Header{"Session": {"1"}}}, step{})
		stream := sendAll(t, open(t, dial(t, server, retry.Config{}), serverStream, retrytest.ListMethod), "a")
		header, err := stream.Header()
		require.NoError(t, err)
		require.Equal(t, []string{"1"}, header["session"])
		requireStopped(t, stream.RecvMsg(&text{}), retry.NotReplayable, 1)
	})
	bubble(t, "leaves the status to the receiver", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Code: codes.Unavailable, Trailer: http.Header{"Why": {"busy"}}})
		stream := sendAll(t, open(t, dial(t, server, retry.Config{MaxAttempts: 3}), serverStream, retrytest.ListMethod), "a")
		header, err := stream.Header()
		require.NoError(t, err)
		require.Nil(t, header)
		requireStopped(t, stream.RecvMsg(&text{}), retry.AttemptsSpent, 3)
		require.Equal(t, []string{"busy"}, stream.Trailer()["why"])
	})
	bubble(t, "of a stream with no messages", func(t *testing.T) {
		stream := sendAll(t, open(t, dial(t, retrytest.NewGRPC(t), retry.Config{}), bidiStream, retrytest.SearchMethod))
		header, err := stream.Header()
		require.NoError(t, err)
		require.Nil(t, header)
		require.Equal(t, io.EOF, stream.RecvMsg(&text{}))
	})
}

func TestAttemptTimeoutSparesHealthyStreams(t *testing.T) {
	cfg := retry.Config{AttemptTimeout: 100 * time.Millisecond}
	for name, tc := range map[string]struct {
		desc   *grpc.StreamDesc
		method string
		step   step
		use    func(t *testing.T, stream grpc.ClientStream)
	}{
		"long": {serverStream, retrytest.ListMethod, step{Messages: numbers(5), Interval: 250 * time.Millisecond},
			func(t *testing.T, s grpc.ClientStream) { sendAll(t, s, "a") }},
		"read late": {serverStream, retrytest.ListMethod, step{},
			func(t *testing.T, s grpc.ClientStream) { sendAll(t, s, "a"); time.Sleep(time.Hour) }},
		"slow upload": {clientStream, retrytest.GetUploadsMethod, step{}, func(t *testing.T, s grpc.ClientStream) {
			require.NoError(t, s.SendMsg(&text{}))
			time.Sleep(time.Hour)
			sendAll(t, s, "a")
		}},
		"idle bidi": {bidiStream, retrytest.SearchMethod, step{},
			func(t *testing.T, s grpc.ClientStream) { time.AfterFunc(time.Hour, func() { sendAll(t, s, "a") }) }},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t, tc.step)
			stream := open(t, dial(t, server, cfg), tc.desc, tc.method)
			tc.use(t, stream)
			got, err := receiveAll(stream)
			require.NoError(t, err)
			require.NotEmpty(t, got)
			require.Equal(t, 1, server.Count())
			require.Zero(t, server.Requests()[0].Timeout, "the server is told no deadline")
		})
	}
	bubble(t, "idle after its header", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Stall: true, Header: http.Header{"Ready": {"yes"}}})
		ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
		defer cancel()
		stream, err := dial(t, server, cfg).NewStream(ctx, serverStream, retrytest.ListMethod)
		require.NoError(t, err)
		require.Equal(t, codes.DeadlineExceeded, status.Code(sendAll(t, stream, "a").RecvMsg(&text{})))
		require.Equal(t, 1, server.Count())
	})
}

func TestAttemptTimeoutReplacesStalledStreams(t *testing.T) {
	cfg := retry.Config{AttemptTimeout: 100 * time.Millisecond, MaxAttempts: 3}
	for method, desc := range map[string]*grpc.StreamDesc{
		retrytest.ListMethod: serverStream, retrytest.GetUploadsMethod: clientStream, retrytest.SearchMethod: bidiStream,
	} {
		bubble(t, method, func(t *testing.T) {
			server := retrytest.NewGRPC(t, step{}, step{Stall: true}, step{Stall: true}, step{}, step{Stall: true})
			conn := dial(t, server, cfg)
			require.NoError(t, invoke(t.Context(), conn, retrytest.GetMethod))
			synctest.Wait()
			goroutines := runtime.NumGoroutine()

			got, err := receiveAll(sendAll(t, open(t, conn, desc, method), "a"))
			require.NoError(t, err)
			require.Equal(t, []string{"a"}, got)
			require.Equal(t, []time.Duration{1100 * time.Millisecond, 2200 * time.Millisecond}, server.Gaps()[1:])

			_, err = receiveAll(sendAll(t, open(t, conn, desc, method), "a"))
			requireStopped(t, err, retry.AttemptsSpent, 3)
			require.Equal(t, codes.DeadlineExceeded, status.Code(err))
			synctest.Wait()
			require.LessOrEqual(t, runtime.NumGoroutine(), goroutines)
		})
	}
}

func TestAbandonedStreamIsReleased(t *testing.T) {
	for name, use := range map[string]func(*testing.T, grpc.ClientStream){
		"unused":    func(*testing.T, grpc.ClientStream) {},
		"only sent": func(t *testing.T, s grpc.ClientStream) { require.NoError(t, s.SendMsg(&text{})) },
		"committed": func(t *testing.T, s grpc.ClientStream) {
			require.NoError(t, s.SendMsg(&text{}))
			require.NoError(t, s.RecvMsg(&text{}))
		},
		"receiving": func(_ *testing.T, s grpc.ClientStream) { go func() { _ = s.RecvMsg(&text{}) }() },
	} {
		// When its connection is closed, grpc-go gives either code.
		for how, want := range map[string][]codes.Code{"cancelled": {codes.Canceled}, "connection closed": {codes.Canceled, codes.Unavailable}} {
			bubble(t, name+", "+how, func(t *testing.T) {
				var attemptCtx context.Context
				spy := func(ctx context.Context, d *grpc.StreamDesc, cc *grpc.ClientConn, m string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
					attemptCtx = ctx
					return next(ctx, d, cc, m, opts...)
				}
				cfg := retry.Config{AttemptTimeout: time.Second, Rules: []retry.Rule{{Methods: []string{"*"}, Timeout: time.Hour}}}
				conn := dial(t, retrytest.NewGRPC(t), cfg, grpc.WithChainStreamInterceptor(spy))
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				finishes := make(chan error, 2)
				stream, err := conn.NewStream(ctx, bidiStream, retrytest.SearchMethod, grpc.OnFinish(func(err error) { finishes <- err }))
				require.NoError(t, err)
				use(t, stream)
				synctest.Wait()

				if how == "cancelled" {
					cancel()
				} else {
					require.NoError(t, conn.Close())
				}
				synctest.Wait()
				require.Len(t, finishes, 1)
				err = <-finishes
				require.Contains(t, want, status.Code(err))
				require.Equal(t, err, stream.RecvMsg(&text{}))
				require.Error(t, attemptCtx.Err())
			})
		}
	}
}

func TestOpenStreamDoesNotCountAsInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t), retry.Config{Limits: []quota.Limit{{InFlight: 1}}})
		open(t, conn, bidiStream, retrytest.SearchMethod)
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		require.NoError(t, invoke(ctx, conn, retrytest.GetMethod))
	})
}

func TestCancellingAStreamEndsItsWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Millisecond, func() { cancel(cause) })
		stream, err := dial(t, retrytest.NewGRPC(t, unavailable), retry.Config{}).NewStream(ctx, serverStream, retrytest.ListMethod)
		require.NoError(t, err)
		err = sendAll(t, stream, "a").RecvMsg(&text{})
		require.ErrorIs(t, err, cause)
		require.Equal(t, codes.Canceled, status.Code(err))
		require.Equal(t, codes.Unavailable, requireStopped(t, err, retry.ContextEnded, 1).Code)
	})
}

func TestStreamThatNeverOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t)
		server.Stop()
		var finishes []error
		_, err := dial(t, server, retry.Config{MaxAttempts: 3}).NewStream(t.Context(), bidiStream, retrytest.ChatMethod,
			grpc.OnFinish(func(err error) { finishes = append(finishes, err) }))
		require.Equal(t, policy.NotSent, requireStopped(t, err, retry.AttemptsSpent, 3).Fate)
		require.Equal(t, []error{err}, finishes)
	})
}

func TestOversizedMessageEndsTheStream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t), retry.Config{})
		// The second is committed by its first message.
		for _, method := range []string{retrytest.SearchMethod, retrytest.ChatMethod} {
			stream := open(t, conn, bidiStream, method, grpc.MaxCallSendMsgSize(4))
			require.NoError(t, stream.SendMsg(&text{}))
			require.Equal(t, codes.ResourceExhausted, status.Code(stream.SendMsg(wrapperspb.String("too long"))))
			requireStopped(t, stream.RecvMsg(&text{}), retry.NotRetryable, 1)
		}
	})
}

// pickyStream is an inner interceptor's stream that turns some messages down.
type pickyStream struct {
	grpc.ClientStream
	refuses func(value string) bool
}

func (s pickyStream) SendMsg(m any) error {
	if s.refuses(m.(*text).GetValue()) {
		return status.Error(codes.InvalidArgument, "not that one")
	}
	return s.ClientStream.SendMsg(m)
}

func TestInnerInterceptorTurnsAMessageDown(t *testing.T) {
	picky := func(refuses func(attempt int, value string) bool) grpc.DialOption {
		return grpc.WithChainStreamInterceptor(func(ctx context.Context, d *grpc.StreamDesc, cc *grpc.ClientConn, m string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := next(ctx, d, cc, m, opts...)
			return pickyStream{stream, func(value string) bool { return refuses(retry.Attempt(ctx), value) }}, err
		})
	}
	bubble(t, "when it is first sent", func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t, unavailable, step{}), retry.Config{}, picky(func(_ int, v string) bool { return v == "bad" }))
		stream := open(t, conn, clientStream, retrytest.GetUploadsMethod)
		require.Equal(t, codes.InvalidArgument, status.Code(stream.SendMsg(wrapperspb.String("bad"))))
		got, err := receiveAll(sendAll(t, stream, "a", "b"))
		require.NoError(t, err)
		require.Equal(t, []string{"a,b"}, got)
	})
	bubble(t, "when it is replayed", func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t, unavailable, step{}), retry.Config{}, picky(func(n int, v string) bool { return n == 2 && v == "b" }))
		got, err := receiveAll(sendAll(t, open(t, conn, clientStream, retrytest.GetUploadsMethod), "a", "b", "c"))
		require.Equal(t, codes.InvalidArgument, status.Code(err))
		require.Empty(t, got)
	})
}

func TestCancellingAtAnyMomentEndsTheStreamOnce(t *testing.T) {
	for seed := range uint64(150) {
		bubble(t, strconv.FormatUint(seed, 10), func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 1))
			server := retrytest.NewGRPC(t, step{Code: codes.Unavailable, Receive: 1 + random.IntN(5)}, step{})
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			var (
				finishes atomic.Int32
				trailer  metadata.MD
				others   sync.WaitGroup
			)
			stream, err := dial(t, server, retry.Config{AttemptTimeout: time.Duration(seed%2) * time.Second}).NewStream(ctx, bidiStream,
				retrytest.SearchMethod, grpc.Trailer(&trailer), grpc.OnFinish(func(error) { finishes.Add(1) }))
			require.NoError(t, err)

			// These are the instants at which the attempts open.
			at, yields := time.Duration(random.IntN(2))*time.Second, random.IntN(60)
			others.Go(func() {
				time.Sleep(at)
				for range yields {
					runtime.Gosched()
				}
				cancel()
			})
			others.Go(func() {
				for _, value := range numbers(20) {
					_ = stream.SendMsg(wrapperspb.String(value))
				}
			})
			others.Go(func() { _, _ = stream.Header() })
			got, err := receiveAll(stream)
			require.Equal(t, codes.Canceled, status.Code(err), err)
			require.Equal(t, numbers(len(got)), append([]string{}, got...))
			require.LessOrEqual(t, len(trailer), 1, "at most a content type")
			others.Wait()
			synctest.Wait()
			require.EqualValues(t, 1, finishes.Load())
		})
	}
}
