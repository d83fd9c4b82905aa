package retry_test

import (
	"context"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// An adapter makes calls that always fail, one after another, and returns the
// gaps between all of their attempts.
type adapter func(t *testing.T, r *retry.Retrier, calls int) []time.Duration

var unavailable = retrytest.Step{Code: codes.Unavailable}

var adapters = map[string]adapter{
	"Do": func(t *testing.T, r *retry.Retrier, calls int) []time.Duration {
		fn := failing(errUnavailable)
		for range calls {
			require.Error(t, r.Do(t.Context(), fn.run, retry.Method("sync")))
		}
		return fn.gaps()
	},
	"HTTP/1.1": overHTTP(unavailable),
	"HTTP/2":   overHTTP(unavailable, retrytest.HTTP2()),
	"unary": overGRPC(func(ctx context.Context, conn *grpc.ClientConn) error {
		return conn.Invoke(ctx, retrytest.GetMethod, wrapperspb.String("a"), new(wrapperspb.StringValue))
	}),
	"stream": overGRPC(func(ctx context.Context, conn *grpc.ClientConn) error {
		stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, retrytest.ListMethod)
		if err != nil {
			return err
		}
		_, _ = stream.SendMsg(wrapperspb.String("a")), stream.CloseSend() // RecvMsg reports their failure.
		return stream.RecvMsg(new(wrapperspb.StringValue))
	}),
}

func overHTTP(opts ...retrytest.Option) adapter {
	return func(t *testing.T, r *retry.Retrier, calls int) []time.Duration {
		server := retrytest.NewHTTP(t, opts...)
		client := &http.Client{Transport: httptransport.New(server.Transport(), httptransport.WithRetrier(r))}
		for range calls {
			resp, err := client.Get(server.URL)
			require.NoError(t, err)
			require.NoError(t, resp.Body.Close())
		}
		return server.Gaps()
	}
}

func overGRPC(call func(context.Context, *grpc.ClientConn) error) adapter {
	return func(t *testing.T, r *retry.Retrier, calls int) []time.Duration {
		server, with := retrytest.NewGRPC(t, unavailable), grpcinterceptor.WithRetrier(r)
		conn, err := server.Dial(
			grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(with)),
			grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(with)))
		require.NoError(t, err)
		for range calls {
			require.Error(t, call(t.Context(), conn))
		}
		return server.Gaps()
	}
}

func TestEveryAdapterWaitsByTheFormula(t *testing.T) {
	draws := []float64{0, 0.25, 0.5, 0.75, 0.875, 0.5}
	for name, tc := range map[string]struct {
		backoff backoff.Exponential
		calls   int
		want    []float64
	}{
		// min(32 s, 1 s·2^n + u·1 s)
		"default": {calls: 1, want: []float64{1, 2.25, 4.5, 8.75, 16.875, 32}},
		// min(20 s, 0.5 s·3^n + u·2 s)
		"custom": {backoff.Exponential{Initial: time.Second / 2, Max: 20 * time.Second, Multiplier: 3, Jitter: 2 * time.Second}, 1, []float64{0.5, 2, 5.5, 15, 20, 20}},
		// u·min(32 s, 1 s·2^n)
		"full jitter": {backoff.Exponential{Spread: backoff.Full}, 1, []float64{0, 0.5, 2, 6, 14, 16}},
		// However long a lone caller keeps failing, no hold changes its waits.
		"lone caller": {calls: 30, want: []float64{1, 2.25, 4.5, 8.75, 16.875, 32}},
	} {
		for adapterName, run := range adapters {
			inBubble(t, name+"/"+adapterName, func(t *testing.T) {
				drawn := 0
				r := newRetrier(t, retry.Config{Backoff: tc.backoff, Rand: func() float64 {
					drawn++
					return draws[(drawn-1)%len(draws)]
				}})
				var want []time.Duration
				for range tc.calls {
					want = append(append(want, seconds(tc.want...)...), 0)
				}
				assert.Equal(t, want[:len(want)-1], run(t, r, tc.calls))
				for n, u := range draws {
					assert.Equal(t, want[n], tc.backoff.Delay(n, u))
				}
			})
		}
	}
}
