package grpcinterceptor_test

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/retrytest"
)

type number = wrapperspb.Int64Value

const watchMethod = "/test.Counter/Watch"

// counter serves the numbers from the requested one up to end.
func counter(end int64) retrytest.Option {
	count := func(_ any, stream grpc.ServerStream) error {
		var from number
		err := stream.RecvMsg(&from)
		for n := from.GetValue(); n < end && err == nil; n++ {
			err = stream.SendMsg(wrapperspb.Int64(n))
		}
		return err
	}
	return retrytest.Services(func(s *grpc.Server) {
		s.RegisterService(&grpc.ServiceDesc{
			ServiceName: "test.Counter",
			Streams:     []grpc.StreamDesc{{StreamName: "Watch", Handler: count, ServerStreams: true, ClientStreams: true}},
		}, nil)
	})
}

var fromNext = grpcinterceptor.Resume(func(req, got *number) bool {
	req.Value = got.GetValue() + 1
	return true
})

func cutAfter(messages int) step { return step{AfterMessages: messages, Code: codes.Unavailable} }

// watch checks that the numbers come once each and in order, and returns how many did.
func watch(t *testing.T, stream grpc.ClientStream) (int64, error) {
	t.Helper()
	// The caller reuses its one message, which must not move the bookmark.
	m := &number{}
	require.NoError(t, stream.SendMsg(m))
	for n := int64(0); ; n++ {
		m.Value = -1
		if err := stream.RecvMsg(m); err != nil {
			return n, err
		}
		require.Equal(t, n, m.GetValue())
	}
}

func requireWhole(t *testing.T, stream grpc.ClientStream, want int64) {
	t.Helper()
	got, err := watch(t, stream)
	require.EqualError(t, err, "EOF")
	require.Equal(t, want, got)
}

func TestResumedStreamHasNoGapAndNoDuplicate(t *testing.T) {
	for name, desc := range map[string]*grpc.StreamDesc{"server stream": serverStream, "watch": bidiStream} {
		bubble(t, name, func(t *testing.T) {
			var script retrytest.Script
			for n := range 25 {
				script = append(script, cutAfter(150+n), step{AfterMessages: 200 - n, Drop: true})
			}
			server := retrytest.NewGRPC(t, counter(10_000), script, step{})
			requireWhole(t, open(t, dial(t, server, retry.Config{}), desc, watchMethod, fromNext), 10_000)
			require.Equal(t, 51, server.Count())
			require.Less(t, server.Gaps()[49], 2*time.Second, "progress resets the backoff")
		})
	}
}

func TestResumeGivesUpWithoutProgress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, counter(10), unavailable, unavailable, cutAfter(4), unavailable)
		got, err := watch(t, open(t, dial(t, server, retry.Config{MaxAttempts: 3}), serverStream, watchMethod, fromNext))
		require.EqualValues(t, 4, got)
		requireStopped(t, err, retry.AttemptsSpent, 3)
		require.Equal(t, 5, server.Count())
	})
}

func TestQuietWatchOutlivesItsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idle := step{Delay: time.Hour, Drop: true}
		server := retrytest.NewGRPC(t, counter(10), cutAfter(4), idle, idle, idle, step{})
		cfg := retry.Config{MaxAttempts: 2, AttemptTimeout: time.Second}
		requireWhole(t, open(t, dial(t, server, cfg), serverStream, watchMethod, fromNext), 10)
		require.Greater(t, server.Gaps()[1], time.Hour)
	})
}

func TestResumeFollowsThePolicy(t *testing.T) {
	bubble(t, "a lasting failure", func(t *testing.T) {
		server := retrytest.NewGRPC(t, counter(10), step{AfterMessages: 4, Code: codes.OutOfRange}, step{})
		_, err := watch(t, open(t, dial(t, server, retry.Config{}), serverStream, watchMethod, fromNext))
		require.Equal(t, codes.OutOfRange, status.Code(err))
	})
	bubble(t, "at most once", func(t *testing.T) {
		conn := dial(t, retrytest.NewGRPC(t, counter(10), cutAfter(4), step{}), retry.Config{})
		stream, err := conn.NewStream(retry.With(t.Context(), retry.AtMostOnce()), serverStream, watchMethod, fromNext)
		require.NoError(t, err)
		_, err = watch(t, stream)
		requireStopped(t, err, retry.Unsafe, 1)
	})
}

func TestResumeOnlyWhereTheCallerSaysItCan(t *testing.T) {
	inPairs := grpcinterceptor.Resume(func(req, got *number) bool {
		req.Value = got.GetValue() + 1
		return req.GetValue()%2 == 0
	})
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, counter(10), cutAfter(4), cutAfter(3), step{})
		got, err := watch(t, open(t, dial(t, server, retry.Config{}), serverStream, watchMethod, inPairs))
		require.EqualValues(t, 7, got)
		requireStopped(t, err, retry.NotReplayable, 1)
	})
}

func TestResumeAsADefaultAppliesByType(t *testing.T) {
	otherRequest := grpcinterceptor.Resume(func(*text, *number) bool { panic("wrong request type") })
	otherResponse := grpcinterceptor.Resume(func(*number, *text) bool { panic("wrong response type") })
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, counter(10), cutAfter(4), cutAfter(4), step{})
		conn := dial(t, server, retry.Config{}, grpc.WithDefaultCallOptions(otherRequest, otherResponse))
		got, err := watch(t, open(t, conn, serverStream, watchMethod))
		require.EqualValues(t, 4, got)
		require.Equal(t, codes.Unavailable, status.Code(err))

		requireWhole(t, open(t, conn, serverStream, watchMethod, fromNext, otherResponse), 10)
	})
}

func TestSecondRequestEndsResuming(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{AfterMessages: 2, Code: codes.Unavailable}, step{})
		stream := open(t, dial(t, server, retry.Config{}), bidiStream, retrytest.SearchMethod,
			grpcinterceptor.Resume(func(_, _ *text) bool { return true }))
		for range 2 {
			require.NoError(t, stream.SendMsg(&text{}))
			require.NoError(t, stream.RecvMsg(&text{}))
		}
		requireStopped(t, stream.RecvMsg(&text{}), retry.NotReplayable, 1)
	})
}
