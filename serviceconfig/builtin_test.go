package serviceconfig_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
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

type step = retrytest.Step

const fourAttempts = `{"maxAttempts": 4, "initialBackoff": "1s", "maxBackoff": "10s", "backoffMultiplier": 2, "retryableStatusCodes": ["UNAVAILABLE"]}`

var unavailable = step{Code: codes.Unavailable}

func forEveryMethod(fields string) string {
	return `{"methodConfig": [{"name": [{}], ` + fields + `}]}`
}

func pushback(ms string) step {
	return step{Code: codes.Unavailable, Trailer: http.Header{"Grpc-Retry-Pushback-Ms": {ms}}}
}

func builtIn(config string) []grpc.DialOption {
	return []grpc.DialOption{grpc.WithDefaultServiceConfig(config)}
}

func ours(t *testing.T, config string) []grpc.DialOption {
	t.Helper()
	r, err := retry.New(parse(t, config))
	require.NoError(t, err)
	shared := grpcinterceptor.WithRetrier(r)
	return []grpc.DialOption{
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(shared)),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(shared)),
	}
}

// outcome is what a call came to, as its caller and the server saw it.
type outcome struct {
	Code codes.Code
	// Previous has each attempt's grpc-previous-rpc-attempts.
	Previous []string
}

// call makes a unary call if desc is nil. It also returns the time between attempts.
func call(ctx context.Context, server *retrytest.Server, conn *grpc.ClientConn, desc *grpc.StreamDesc, method string) (o outcome, gaps []time.Duration) {
	before, m := server.Count(), wrapperspb.String("a")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if desc == nil {
		o.Code = status.Code(conn.Invoke(ctx, method, m, m))
	} else if stream, err := conn.NewStream(ctx, desc, method); err != nil {
		o.Code = status.Code(err)
	} else {
		_, _ = stream.SendMsg(m), stream.CloseSend()
		for err == nil {
			err = stream.RecvMsg(m)
		}
		if !errors.Is(err, io.EOF) {
			o.Code = status.Code(err)
		}
	}
	for _, r := range server.Requests()[before:] {
		o.Previous = append(o.Previous, r.Header.Get("grpc-previous-rpc-attempts"))
	}
	return o, server.Gaps()[before:]
}

func dial(t *testing.T, server *retrytest.Server, opts []grpc.DialOption) *grpc.ClientConn {
	t.Helper()
	conn, err := server.Dial(opts...)
	require.NoError(t, err)
	return conn
}

func TestSameAttemptsAsGRPCsOwnRetry(t *testing.T) {
	kinds := []*grpc.StreamDesc{nil, {ServerStreams: true}, {ClientStreams: true}, {ServerStreams: true, ClientStreams: true}}
	methods := []string{"/a.Service/Create", "/a.Service/Get", "/a.Service/Delete", "/b.Service/Create", "/c.Service/Get"}
	failures := []codes.Code{codes.Unavailable, codes.Unavailable, codes.Aborted, codes.Internal, codes.ResourceExhausted, codes.DeadlineExceeded}
	retries := 0
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		initial, limit := float64(1+random.IntN(20))/10, float64(10+random.IntN(40))/10
		multiplier := []float64{1, 1.3, 2, 5}[random.IntN(4)]
		newPolicy := func() string {
			return fmt.Sprintf(`"retryPolicy": {"maxAttempts": %d, "initialBackoff": "%gs", "maxBackoff": "%gs", "backoffMultiplier": %g, "retryableStatusCodes": [14, %d, %d]}`,
				2+random.IntN(6), initial, limit, multiplier, failures[random.IntN(6)], failures[random.IntN(6)])
		}
		config := fmt.Sprintf(`{"methodConfig": [%s
			{"name": [{"service": "a.Service"}, {"service": "b.Service", "method": "Create"}], %s},
			{"name": [{"service": "a.Service", "method": "Delete"}], "timeout": "5s"},
			{"name": [{"service": "a.Service", "method": "Get"}], %s}]%s}`,
			[]string{"", `{"name": [{}], ` + newPolicy() + "},"}[seed%2], newPolicy(), newPolicy(),
			[]string{"", "", `, "retryThrottling": {"maxTokens": 10, "tokenRatio": 0.5}`}[seed%3])

		script := make(retrytest.Script, 100)
		for i := range script {
			if random.IntN(4) > 0 {
				script[i].Code = failures[random.IntN(6)]
			}
			if random.IntN(30) == 0 {
				script[i] = pushback("-1")
			}
		}

		t.Run(strconv.FormatUint(seed, 10), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				theirServer, ourServer := retrytest.NewGRPC(t, script), retrytest.NewGRPC(t, script)
				theirConn, ourConn := dial(t, theirServer, builtIn(config)), dial(t, ourServer, ours(t, config))
				for range 12 {
					kind, method := kinds[random.IntN(4)], methods[random.IntN(5)]
					want, theirGaps := call(t.Context(), theirServer, theirConn, kind, method)
					got, ourGaps := call(t.Context(), ourServer, ourConn, kind, method)
					require.Equal(t, want, got, "%s under %s", method, config)
					for n := range ourGaps {
						wait := min(initial*math.Pow(multiplier, float64(n)), limit)
						require.InEpsilon(t, wait, theirGaps[n].Seconds(), 0.2001)
						require.InEpsilon(t, wait, ourGaps[n].Seconds(), 0.2001)
						retries++
					}
				}
			})
		})
	}
	t.Logf("compared %d retries", retries)
	require.Greater(t, retries, 400)
}

func TestEdgesBesideGRPCsOwnRetry(t *testing.T) {
	type result struct {
		attempts int
		code     codes.Code
	}
	retrying := forEveryMethod(`"retryPolicy": ` + fourAttempts)
	spent := result{4, codes.Unavailable}
	for name, tc := range map[string]struct {
		config       string
		step         step
		proxy        bool
		theirs, ours result
	}{
		"lost connection":    {retrying, step{Drop: true}, false, spent, spent},
		"proxy's bare 429":   {retrying, step{Status: 429}, true, spent, spent},
		"proxy's bare 504":   {retrying, step{Status: 504}, true, spent, spent},
		"reset stream":       {retrying, step{Reset: true}, true, result{1, codes.Internal}, result{1, codes.Internal}},
		"pushback":           {retrying, pushback("30000"), false, spent, spent},
		"timeout, no policy": {forEveryMethod(`"timeout": "2s"`), step{Stall: true}, false, result{1, codes.DeadlineExceeded}, result{1, codes.DeadlineExceeded}},

		// The differences, each of which the manual gives.
		"failure after a header": {retrying, step{Code: codes.Unavailable, Header: http.Header{"Key": {"value"}}}, false, result{1, codes.Unavailable}, spent},
		"pushback of an hour":    {retrying, pushback("3600000"), false, spent, result{1, codes.Unavailable}},
		"wait past the timeout": {
			forEveryMethod(`"timeout": "2s", "retryPolicy": ` + fourAttempts), unavailable, false,
			result{2, codes.DeadlineExceeded}, result{2, codes.Unavailable},
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := retrytest.NewGRPC
				if tc.proxy {
					start = retrytest.NewHTTP
				}
				run := func(opts []grpc.DialOption) result {
					server := start(t, tc.step)
					o, _ := call(t.Context(), server, dial(t, server, opts), nil, retrytest.CreateMethod)
					return result{len(o.Previous), o.Code}
				}
				require.Equal(t, tc.theirs, run(builtIn(tc.config)))
				require.Equal(t, tc.ours, run(ours(t, tc.config)))
			})
		})
	}
}

func TestStatedWaitIsAFloorUnderTheBackoff(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, pushback("30000"), pushback("1"), step{Code: codes.Unavailable, RetryAfter: time.Minute}, step{})
		_, gaps := call(t.Context(), server, dial(t, server, ours(t, forEveryMethod(`"retryPolicy": `+fourAttempts))), nil, retrytest.GetMethod)
		require.InDeltaSlice(t, []float64{30.5, 2, 60.5}, []float64{gaps[0].Seconds(), gaps[1].Seconds(), gaps[2].Seconds()}, 0.5)
	})
}

func TestHedgingPolicy(t *testing.T) {
	const half = 500 * time.Millisecond
	stall := step{Stall: true}
	for name, tc := range map[string]struct {
		delay  string
		script retrytest.Script
		code   codes.Code
		gaps   []time.Duration
	}{
		"one more after each delay": {"", retrytest.Script{stall, stall, {}}, codes.OK, []time.Duration{half, half}},
		"no delay":                  {"0s", retrytest.Script{stall, stall, {}}, codes.OK, []time.Duration{0, 0}},
		"no more than maxAttempts":  {"", retrytest.Script{stall}, codes.DeadlineExceeded, []time.Duration{half, half}},
		"non-fatal failures":        {"", retrytest.Script{unavailable}, codes.Unavailable, []time.Duration{0, 0}},
		"a fatal failure":           {"", retrytest.Script{stall, {Code: codes.Aborted}}, codes.Aborted, []time.Duration{half}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				server := retrytest.NewGRPC(t, tc.script)
				config := forEveryMethod(`"timeout": "9s", "hedgingPolicy": {"maxAttempts": 3, "nonFatalStatusCodes": [14], "hedgingDelay": "` + cmp.Or(tc.delay, ".5s") + `"}`)
				got, gaps := call(t.Context(), server, dial(t, server, ours(t, config)), nil, retrytest.CreateMethod)
				for i := range gaps {
					gaps[i] = gaps[i].Round(time.Microsecond)
				}
				require.Equal(t, tc.code, got.Code)
				require.Equal(t, tc.gaps, gaps)
			})
		})
	}
}
