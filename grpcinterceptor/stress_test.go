package grpcinterceptor_test

import (
	"context"
	"encoding/json"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// lateHeader hands over a stream's header only once the attempt has timed out.
type lateHeader struct {
	grpc.ClientStream
	ctx context.Context
}

func (s lateHeader) Header() (metadata.MD, error) {
	header, err := s.ClientStream.Header()
	<-s.ctx.Done()
	return header, err
}

func TestStreamThatAnswersAsTheAttemptTimesOutIsWholeOrRetried(t *testing.T) {
	for _, asksForHeader := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			server, late := retrytest.NewGRPC(t, step{Messages: []string{"1", "2"}, Interval: time.Minute}), true
			delay := func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				stream, err := next(ctx, desc, cc, method, opts...)
				if late {
					late, stream = false, lateHeader{stream, ctx}
				}
				return stream, err
			}
			conn := dial(t, server, retry.Config{AttemptTimeout: time.Second}, grpc.WithChainStreamInterceptor(delay))
			stream := sendAll(t, open(t, conn, serverStream, retrytest.ListMethod), "a")
			if asksForHeader {
				_, err := stream.Header()
				require.NoError(t, err)
			}
			got, err := receiveAll(stream)
			require.NoError(t, err)
			require.Equal(t, []string{"1", "2"}, got)
		})
	}
}

func TestPanicInAStreamLosesNoPlace(t *testing.T) {
	panics := func(context.Context, *grpc.StreamDesc, *grpc.ClientConn, string, grpc.Streamer, ...grpc.CallOption) (grpc.ClientStream, error) {
		panic("hook")
	}
	onAttempt := func(n int) func(context.Context, retry.Event) {
		return func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventAttempt && e.Attempt == n {
				panic("hook")
			}
		}
	}
	for name, c := range map[string]struct {
		cfg  retry.Config
		opts []grpc.DialOption
	}{
		"later interceptor": {opts: []grpc.DialOption{grpc.WithChainStreamInterceptor(panics)}},
		"first attempt":     {cfg: retry.Config{OnEvent: onAttempt(1)}},
		"second attempt":    {cfg: retry.Config{OnEvent: onAttempt(2)}},
		"classifier":        {cfg: retry.Config{Classify: func(policy.Failure) policy.Failure { panic("hook") }}},
	} {
		bubble(t, name, func(t *testing.T) {
			c.cfg.Limits = []quota.Limit{{InFlight: 1}}
			r := newRetrier(t, c.cfg)
			conn, err := retrytest.NewGRPC(t, unavailable).Dial(append(interceptors(r), c.opts...)...)
			require.NoError(t, err)
			require.PanicsWithValue(t, "hook", func() { _, _ = receiveAll(sendAll(t, open(t, conn, serverStream, retrytest.ListMethod), "a")) })
			require.Zero(t, r.Usage().Limits[0].InFlight)
		})
	}
}

type jsonCodec struct{}

func (jsonCodec) Marshal(v any) ([]byte, error)      { return json.Marshal(v) }
func (jsonCodec) Unmarshal(data []byte, v any) error { return json.Unmarshal(data, v) }
func (jsonCodec) Name() string                       { return "json" }

func TestReplyOfAnotherCodecNeverMixesAttempts(t *testing.T) {
	type reply map[string]int
	for name, c := range map[string]struct {
		first   reply
		retried bool
	}{"after a reply": {reply{"stale": 1}, false}, "before any header": {nil, true}} {
		bubble(t, name, func(t *testing.T) {
			calls := 0
			server := retrytest.NewGRPC(t, retrytest.ServerOptions(grpc.ForceServerCodec(jsonCodec{}),
				grpc.UnknownServiceHandler(func(_ any, stream grpc.ServerStream) error {
					if calls++; calls > 1 {
						return stream.SendMsg(reply{"fresh": 2})
					}
					if c.first != nil {
						_ = stream.SendMsg(c.first)
					}
					return status.Error(codes.Unavailable, "down")
				})))
			var got reply
			err := dial(t, server, retry.Config{}).Invoke(t.Context(), retrytest.GetMethod, reply{}, &got, grpc.ForceCodec(jsonCodec{}))
			if c.retried {
				require.NoError(t, err)
				require.Equal(t, reply{"fresh": 2}, got)
			} else {
				requireStopped(t, err, retry.NotReplayable, 1)
			}
		})
	}
}
