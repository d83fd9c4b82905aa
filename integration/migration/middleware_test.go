package migration_test

import (
	"testing"
	"testing/synctest"
	"time"

	grpcretry "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/retrytest"
)

func middlewareBefore() ([]grpc.DialOption, error) {
	opts := []grpcretry.CallOption{
		grpcretry.WithMax(4),
		grpcretry.WithBackoff(grpcretry.BackoffExponential(100 * time.Millisecond)),
	}
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(grpcretry.UnaryClientInterceptor(opts...)),
		grpc.WithChainStreamInterceptor(grpcretry.StreamClientInterceptor(opts...)),
	}, nil
}

func middlewareAfter() ([]grpc.DialOption, error) {
	r, err := retry.New(retry.Config{
		MaxAttempts: 4,
		Backoff:     backoff.Exponential{Initial: 100 * time.Millisecond},
	})
	if err != nil {
		return nil, err
	}
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r))),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(grpcinterceptor.WithRetrier(r))),
	}, nil
}

type dialOptions func() ([]grpc.DialOption, error)

// dial runs calls, in virtual time, on a server that always takes step, and
// returns the time between the requests that it got.
func dial(t *testing.T, setUp dialOptions, step retrytest.Step, calls func(*testing.T, *grpc.ClientConn)) (waits []time.Duration) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, step)
		opts, err := setUp()
		require.NoError(t, err)
		conn, err := server.Dial(opts...)
		require.NoError(t, err)
		calls(t, conn)
		waits = server.Gaps()
	})
	return waits
}

func failing(method string) func(*testing.T, *grpc.ClientConn) {
	return func(t *testing.T, conn *grpc.ClientConn) {
		require.Error(t, conn.Invoke(t.Context(), method, wrapperspb.String("a"), new(wrapperspb.StringValue)))
	}
}

func TestMiddlewareTranslationAddsOnlyJitter(t *testing.T) {
	down, get := retrytest.Step{Code: codes.Unavailable}, failing(retrytest.GetMethod)
	before, after := dial(t, middlewareBefore, down, get), dial(t, middlewareAfter, down, get)
	assert.Equal(t, []time.Duration{100 * ms, 200 * ms, 400 * ms}, before)
	assert.InDeltaSlice(t, before, after, float64(100*ms))
	assert.Len(t, after, len(before))
}

func TestOnlyMiddlewareRepeatsAWriteThatMayHaveRun(t *testing.T) {
	lost, create := retrytest.Step{Drop: true}, failing(retrytest.CreateMethod)
	assert.Len(t, dial(t, middlewareBefore, lost, create), 3)
	assert.Empty(t, dial(t, middlewareAfter, lost, create))
}

func TestOnlyThisLibraryRetriesTheServersDeadlineExceeded(t *testing.T) {
	slow, get := retrytest.Step{Code: codes.DeadlineExceeded}, failing(retrytest.GetMethod)
	assert.Empty(t, dial(t, middlewareBefore, slow, get))
	assert.Len(t, dial(t, middlewareAfter, slow, get), 3)
}

func TestOnlyMiddlewareDeliversAMessageTwice(t *testing.T) {
	firstTwo := func(setUp dialOptions) (got []string) {
		dial(t, setUp, retrytest.Step{Messages: []string{"one"}, Code: codes.Unavailable}, func(t *testing.T, conn *grpc.ClientConn) {
			stream, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ServerStreams: true}, retrytest.ListMethod)
			require.NoError(t, err)
			require.NoError(t, stream.SendMsg(wrapperspb.String("a")))
			require.NoError(t, stream.CloseSend())
			for msg := new(wrapperspb.StringValue); len(got) < 2 && stream.RecvMsg(msg) == nil; {
				got = append(got, msg.GetValue())
			}
		})
		return got
	}
	assert.Equal(t, []string{"one", "one"}, firstTwo(middlewareBefore))
	assert.Equal(t, []string{"one"}, firstTwo(middlewareAfter))
}

func TestOnlyMiddlewareRefusesClientStreams(t *testing.T) {
	open := func(setUp dialOptions) (code codes.Code) {
		dial(t, setUp, retrytest.Step{}, func(t *testing.T, conn *grpc.ClientConn) {
			_, err := conn.NewStream(t.Context(), &grpc.StreamDesc{ClientStreams: true}, retrytest.UploadMethod)
			code = status.Code(err)
		})
		return code
	}
	assert.Equal(t, codes.Unimplemented, open(middlewareBefore))
	assert.Equal(t, codes.OK, open(middlewareAfter))
}
