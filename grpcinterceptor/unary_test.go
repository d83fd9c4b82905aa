package grpcinterceptor_test

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func pushback(values ...string) step {
	return step{Code: codes.Unavailable, Trailer: http.Header{"Grpc-Retry-Pushback-Ms": values}}
}

// eachKind runs a test for a unary call and for a server stream, both reads.
func eachKind(t *testing.T, name string, test func(t *testing.T, call caller)) {
	t.Helper()
	bubble(t, name+", unary", func(t *testing.T) {
		test(t, func(ctx context.Context, conn *grpc.ClientConn, opts ...grpc.CallOption) error {
			return invoke(ctx, conn, retrytest.GetMethod, opts...)
		})
	})
	bubble(t, name+", stream", func(t *testing.T) {
		test(t, func(ctx context.Context, conn *grpc.ClientConn, opts ...grpc.CallOption) error {
			stream, err := conn.NewStream(ctx, serverStream, retrytest.ListMethod, opts...)
			if err == nil {
				_, err = receiveAll(sendAll(t, stream, "request"))
			}
			return err
		})
	})
}

type caller = func(context.Context, *grpc.ClientConn, ...grpc.CallOption) error

func TestDefaultsRetryWithBackoff(t *testing.T) {
	eachKind(t, "no options", func(t *testing.T, call caller) {
		server := retrytest.NewGRPC(t, unavailable, step{Code: codes.ResourceExhausted}, step{})
		conn, err := server.Dial(
			grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
			grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(nil, grpcinterceptor.WithRetrier(nil))))
		require.NoError(t, err)
		require.NoError(t, call(t.Context(), conn))
		require.InDelta(t, 1.5, server.Gaps()[0].Seconds(), 0.5)
		require.InDelta(t, 2.5, server.Gaps()[1].Seconds(), 0.5)
		require.Equal(t, [][]string{nil, {"1"}, {"2"}}, sentMetadata(server, "grpc-previous-rpc-attempts"))
	})
}

func TestStatedWaitIsAFloor(t *testing.T) {
	for name, first := range map[string]step{
		"RetryInfo": {Code: codes.ResourceExhausted, RetryAfter: 53 * time.Second},
		"pushback":  pushback("53000"),
	} {
		eachKind(t, name, func(t *testing.T, call caller) {
			server := retrytest.NewGRPC(t, first, step{})
			require.NoError(t, call(t.Context(), dial(t, server, retry.Config{})))
			require.Equal(t, []time.Duration{53 * time.Second}, server.Gaps())
		})
	}
}

func TestFailuresThatNoRetryCanHelp(t *testing.T) {
	daily := &errdetails.QuotaFailure{Violations: []*errdetails.QuotaFailure_Violation{{QuotaId: "RequestsPerDayPerProject"}}}
	for name, tc := range map[string]struct {
		first step
		opts  []grpc.CallOption
		quota string
	}{
		"negative pushback":   {first: pushback("-1")},
		"unreadable pushback": {first: pushback("soon")},
		"repeated pushback":   {first: pushback("1", "2")},
		"internal error":      {first: step{Code: codes.Internal}},
		"request too large":   {opts: []grpc.CallOption{grpc.MaxCallSendMsgSize(2)}},
		"reply too large":     {opts: []grpc.CallOption{grpc.MaxCallRecvMsgSize(2)}},
		"daily quota": {
			first: step{Code: codes.ResourceExhausted, RetryAfter: 5 * time.Second, Details: []proto.Message{daily}},
			quota: "RequestsPerDayPerProject",
		},
	} {
		bubble(t, name, func(t *testing.T) {
			conn := dial(t, retrytest.NewGRPC(t, tc.first, step{}), retry.Config{})
			err := invoke(t.Context(), conn, retrytest.GetMethod, tc.opts...)
			require.Equal(t, tc.quota, requireStopped(t, err, retry.NotRetryable, 1).Quota.Name)
		})
	}
	bubble(t, "malformed metadata", func(t *testing.T) {
		ctx := metadata.AppendToOutgoingContext(t.Context(), "bad key", "value")
		requireStopped(t, invoke(ctx, dial(t, retrytest.NewGRPC(t), retry.Config{}), retrytest.GetMethod), retry.NotRetryable, 1)
	})
}

func TestWriteIsRepeatedOnlyIfTheServerTurnedItAway(t *testing.T) {
	pushback := http.Header{"Grpc-Retry-Pushback-Ms": {"0"}}
	some := http.Header{"Key": {"value"}}
	for name, tc := range map[string]struct {
		first   step
		proxy   bool
		refused bool
	}{
		"unavailable":              {first: unavailable},
		"invited":                  {first: step{Code: codes.Unavailable, Trailer: pushback}, refused: true},
		"invited after a header":   {first: step{Code: codes.Unavailable, Header: some, Trailer: pushback}},
		"wait in the details":      {first: step{Code: codes.Unavailable, RetryAfter: time.Second}},
		"throttled after a header": {first: step{Code: codes.ResourceExhausted, Header: some, Trailer: some}},
		"throttled":                {first: step{Code: codes.ResourceExhausted}, refused: true},
		"header, then trailer":     {first: step{Code: codes.Unavailable, Header: some, Trailer: some}},
		"header and no trailer":    {first: step{Code: codes.Unavailable, Header: some}},
		"connection lost":          {first: step{Drop: true, AfterHandler: true}},
		"server timed out":         {first: step{Code: codes.DeadlineExceeded}},
		"downstream broke":         {first: step{Code: codes.Unavailable, Message: "error reading from server: EOF"}},
		"proxy lost its backend":   {first: step{Code: codes.Unavailable, Message: "upstream connect error or disconnect/reset before headers. reset reason: connection termination"}},
		"bare 429":                 {first: step{Status: 429}, proxy: true, refused: true},
		"bare 503":                 {first: step{Status: 503}, proxy: true},
		"bare 502":                 {first: step{Status: 502}, proxy: true},
		"bare 504":                 {first: step{Status: 504}, proxy: true},
		"stream reset":             {first: step{Reset: true}, proxy: true},
	} {
		bubble(t, name, func(t *testing.T) {
			start := retrytest.NewGRPC
			if tc.proxy {
				start = retrytest.NewHTTP
			}
			server := start(t, tc.first)
			conn := dial(t, server, retry.Config{MaxAttempts: 2})
			requireStopped(t, invoke(t.Context(), conn, retrytest.GetMethod), retry.AttemptsSpent, 2)

			err := invoke(t.Context(), conn, retrytest.CreateMethod)
			if tc.refused {
				require.Equal(t, policy.Refused, requireStopped(t, err, retry.AttemptsSpent, 2).Fate)
				return
			}
			requireStopped(t, err, retry.Unsafe, 1)
			require.ErrorContains(t, err, "fate is unknown")
			require.Equal(t, 3, server.Count())
		})
	}
}

func TestWriteThatWasNeverSentIsRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t)
		server.Stop()
		time.AfterFunc(2*time.Second, func() { _ = server.Restart() })
		ctx := retry.With(t.Context(), retry.AtMostOnce())
		require.NoError(t, invoke(ctx, dial(t, server, retry.Config{}), retrytest.CreateMethod))
		require.Equal(t, 1, server.Count())
	})
}

func TestEarlierAttemptsAreNoEvidence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Code: codes.ResourceExhausted}, step{Code: codes.ResourceExhausted, Header: http.Header{"Key": {"value"}}}, step{})
		requireStopped(t, invoke(t.Context(), dial(t, server, retry.Config{}), retrytest.CreateMethod), retry.Unsafe, 2)
	})
}

func TestDroppedOptionsDoNotMakeAWriteLookUnsent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		drop := func(ctx context.Context, m string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, _ ...grpc.CallOption) error {
			return next(ctx, m, req, reply, cc)
		}
		conn := dial(t, retrytest.NewGRPC(t, step{Drop: true}, step{}), retry.Config{}, grpc.WithChainUnaryInterceptor(drop))
		requireStopped(t, invoke(t.Context(), conn, retrytest.CreateMethod), retry.Unsafe, 1)
	})
}

func TestCallerGetsTheServersStatusUnchanged(t *testing.T) {
	eachKind(t, "attempts spent", func(t *testing.T, call caller) {
		server := retrytest.NewGRPC(t, step{Code: codes.Unavailable, Message: "draining", Details: []proto.Message{&errdetails.ErrorInfo{Reason: "DRAIN"}}})
		bare, err := server.Dial()
		require.NoError(t, err)
		want := status.Convert(call(t.Context(), bare))

		err = call(t.Context(), dial(t, server, retry.Config{}))
		requireStopped(t, err, retry.AttemptsSpent, 7)
		require.Len(t, want.Details(), 1)
		require.True(t, proto.Equal(want.Proto(), status.Convert(err).Proto()), err)
	})
}

func TestContextEndsAWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cause := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		time.AfterFunc(time.Millisecond, func() { cancel(cause) })
		err := invoke(ctx, dial(t, retrytest.NewGRPC(t, unavailable), retry.Config{}), retrytest.GetMethod)
		require.ErrorIs(t, err, context.Canceled)
		require.ErrorIs(t, err, cause)
		require.ErrorIs(t, err, status.Error(codes.Unavailable, "scripted failure"))
		require.Equal(t, codes.Canceled, status.Code(err))
	})
}

func TestAttemptTimeoutDoublesWithinTheDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Stall: true})
		ctx, cancel := context.WithTimeout(t.Context(), 9*time.Second)
		defer cancel()
		err := invoke(ctx, dial(t, server, retry.Config{AttemptTimeout: time.Second}), retrytest.GetMethod)
		require.Equal(t, codes.DeadlineExceeded, status.Code(err))
		var timeouts []time.Duration
		for _, r := range server.Requests() {
			timeouts = append(timeouts, r.Timeout)
		}
		require.Equal(t, []time.Duration{time.Second, 2 * time.Second, 3 * time.Second}, timeouts)
	})
}

func TestOptionsReportTheLastAttempt(t *testing.T) {
	stale := http.Header{"Stale": {"yes"}}
	for _, asDefaults := range []bool{false, true} {
		eachKind(t, "", func(t *testing.T, call caller) {
			server := retrytest.NewGRPC(t,
				step{Code: codes.Unavailable, Header: stale, Trailer: stale},
				step{Header: http.Header{"Attempt": {"2"}}})
			var (
				header, trailer metadata.MD
				remote          peer.Peer
				finishes        []error
			)
			opts := []grpc.CallOption{
				grpc.Header(&header), grpc.Trailer(&trailer), grpc.Peer(&remote),
				grpc.OnFinish(func(err error) { finishes = append(finishes, err) }),
			}
			if asDefaults {
				require.NoError(t, call(t.Context(), dial(t, server, retry.Config{}, grpc.WithDefaultCallOptions(opts...))))
			} else {
				require.NoError(t, call(t.Context(), dial(t, server, retry.Config{}), opts...))
			}
			require.Equal(t, metadata.Pairs("attempt", "2", "content-type", "application/grpc"), header)
			require.Empty(t, trailer)
			require.Equal(t, server.Addr, remote.Addr.String())
			require.Equal(t, []error{nil}, finishes)
		})
	}
}

func TestLayersDoNotMultiply(t *testing.T) {
	eachKind(t, "a loop around the interceptor", func(t *testing.T, call caller) {
		server := retrytest.NewGRPC(t, unavailable)
		conn := dial(t, server, retry.Config{})
		require.Error(t, retry.Do(t.Context(), func(ctx context.Context) error { return call(ctx, conn) }))
		require.Equal(t, 7, server.Count())
	})
	eachKind(t, "the interceptor twice", func(t *testing.T, call caller) {
		server := retrytest.NewGRPC(t, unavailable)
		require.Error(t, call(t.Context(), dial(t, server, retry.Config{}, interceptors(nil)...)))
		require.Equal(t, 7, server.Count())
	})
	bubble(t, "an unsafe write inside a loop", func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Drop: true})
		conn := dial(t, server, retry.Config{})
		require.Error(t, retry.Do(t.Context(), func(ctx context.Context) error { return invoke(ctx, conn, retrytest.CreateMethod) }))
		require.Equal(t, 1, server.Count())
	})
}

func TestForwardedAttemptCountIsReplaced(t *testing.T) {
	eachKind(t, "", func(t *testing.T, call caller) {
		server := retrytest.NewGRPC(t, unavailable, step{})
		ctx := metadata.AppendToOutgoingContext(t.Context(), "grpc-previous-rpc-attempts", "4", "tenant", "a")
		require.NoError(t, call(ctx, dial(t, server, retry.Config{})))
		require.Equal(t, [][]string{{"4"}, {"1"}}, sentMetadata(server, "grpc-previous-rpc-attempts"))
		require.Equal(t, [][]string{{"a"}, {"a"}}, sentMetadata(server, "tenant"))
	})
}

func TestFieldMask(t *testing.T) {
	cfg := retry.Config{Rules: []retry.Rule{{Methods: []string{"/retrytest.Echo/*"}, Fields: "results(parent,content)"}}}
	for want, amend := range map[string]func(context.Context) context.Context{
		"results.parent,results.content": func(ctx context.Context) context.Context { return ctx },
		"per.call":                       func(ctx context.Context) context.Context { return retry.With(ctx, retry.Fields("per(call)")) },
		"the.callers": func(ctx context.Context) context.Context {
			return metadata.NewOutgoingContext(ctx, metadata.Pairs("X-Goog-FieldMask", "the.callers"))
		},
	} {
		eachKind(t, want, func(t *testing.T, call caller) {
			server := retrytest.NewGRPC(t, unavailable, step{})
			require.NoError(t, call(amend(t.Context()), dial(t, server, cfg)))
			require.Equal(t, [][]string{{want}, {want}}, sentMetadata(server, "x-goog-fieldmask"))
		})
	}
	eachKind(t, "malformed", func(t *testing.T, call caller) {
		server := retrytest.NewGRPC(t)
		err := call(retry.With(t.Context(), retry.Fields("results(")), dial(t, server, cfg))
		requireStopped(t, err, retry.BadOption, 0)
		require.Equal(t, codes.InvalidArgument, status.Code(err))
		require.Zero(t, server.Count())
	})
}

// mergingCodec adds to a reply rather than replacing it, as some fast codecs do.
type mergingCodec struct{}

func (mergingCodec) Name() string                  { return "proto" }
func (mergingCodec) Marshal(m any) ([]byte, error) { return proto.Marshal(m.(proto.Message)) }
func (mergingCodec) Unmarshal(data []byte, m any) error {
	return proto.UnmarshalOptions{Merge: true}.Unmarshal(data, m.(proto.Message))
}

func TestFailedAttemptLeavesNothingInTheReply(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Messages: []string{"stale"}, Code: codes.Unavailable}, step{})
		var reply text
		require.NoError(t, dial(t, server, retry.Config{}).Invoke(t.Context(), retrytest.GetMethod, &text{}, &reply, grpc.ForceCodec(mergingCodec{})))
		require.Empty(t, reply.GetValue())
	})
}

func TestEachCallGetsItsOwnOptions(t *testing.T) {
	intercept := grpcinterceptor.Unary()
	calls := [][]grpc.CallOption{
		{grpc.MaxCallRecvMsgSize(1)}, {grpc.MaxCallRecvMsgSize(1)}, {grpc.MaxCallRecvMsgSize(2)}, {grpc.StaticMethod()}, {},
		{grpc.PerRPCCredentials(tokenMap{"user": "a"})}, {grpc.PerRPCCredentials(tokenMap{"user": "b"})}, {grpc.WaitForReady(true)},
	}
	// An inner interceptor may keep the options, as one that mirrors traffic does.
	var kept [][]grpc.CallOption
	keep := func(_ context.Context, _ string, _, _ any, _ *grpc.ClientConn, opts ...grpc.CallOption) error {
		kept = append(kept, opts)
		return nil
	}
	for _, opts := range calls {
		require.NoError(t, intercept(t.Context(), retrytest.GetMethod, nil, nil, nil, keep, opts...))
	}
	for i, opts := range calls {
		require.Equal(t, opts, kept[i][:len(opts)])
		require.Len(t, kept[i], len(opts)+len(kept[4]))
	}
}
