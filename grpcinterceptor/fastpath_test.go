package grpcinterceptor_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// A hook takes a call off the fast path, and must change nothing else.
func TestAFailureEndsTheSameWithAndWithoutAHook(t *testing.T) {
	for code := codes.Canceled; code <= codes.Unauthenticated+1; code++ {
		for _, failure := range []error{status.Error(code, "no"), retry.After(time.Second, status.Error(code, "no"))} {
			for _, trailer := range []metadata.MD{
				nil, metadata.Pairs("grpc-retry-pushback-ms", "5"), metadata.Pairs("grpc-retry-pushback-ms", "-1"), metadata.Pairs(policy.PassedOnHeader, "1"),
			} {
				for _, cfg := range []retry.Config{
					{Budget: quota.Budget{MaxTokens: 4, TokenRatio: 1}},
					{Refresh: func(context.Context) error { return nil }},
					{Actions: map[codes.Code]policy.Action{codes.Aborted: policy.Retry}},
				} {
					cfg.Rand = func() float64 { return 0 }
					fast := observeFailure(t, cfg, failure, trailer)
					cfg.OnEvent = func(context.Context, retry.Event) {}
					require.Equal(t, observeFailure(t, cfg, failure, trailer), fast, "%v %v", failure, trailer)
				}
			}
		}
	}
}

// observeFailure returns all that a user can see of a read and a write that fail on a target that has answered before.
func observeFailure(t *testing.T, cfg retry.Config, failure error, trailer metadata.MD) (seen []any) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, cfg)
		intercept := grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r))
		for i, method := range []string{"/a.B/Get", "/a.B/Get", "/a.B/Delete"} {
			sent := 0
			err := intercept(t.Context(), method, &emptypb.Empty{}, &emptypb.Empty{}, nil, func(_ context.Context, _ string, _, _ any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
				if sent++; i == 0 || sent > 1 {
					return nil
				}
				for _, opt := range opts {
					if opt, ok := opt.(grpc.TrailerCallOption); ok {
						*opt.TrailerAddr = trailer
					}
				}
				return failure
			})
			seen = append(seen, err, sent, r.Usage())
		}
	})
	return seen
}

func TestAServersOwnUnavailableIsNotBlamedOnTheNetwork(t *testing.T) {
	bubble(t, "", func(t *testing.T) {
		server := retrytest.NewGRPC(t, unavailable)
		err := invoke(t.Context(), dial(t, server, retry.Config{MaxAttempts: 1}), retrytest.GetMethod)
		require.Equal(t, "The server could not take the call", requireStopped(t, err, retry.AttemptsSpent, 1).Cause)
	})
}
