package grpcinterceptor_test

import (
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

var hedging = retry.Config{HedgeAfter: 20 * time.Millisecond}

// answer signs its reply, header and trailer.
func answer(name string, delay time.Duration) step {
	signed := http.Header{"From": {name}}
	return step{Messages: []string{name}, Header: signed, Trailer: signed, Delay: delay}
}

func TestHedgedCallReportsOnlyItsWinner(t *testing.T) {
	const ms = time.Millisecond
	for name, tc := range map[string]struct {
		script retrytest.Script
		want   []string
		took   time.Duration
	}{
		"first wins":  {retrytest.Script{answer("first", 25*ms), answer("hedge", time.Hour)}, []string{"first"}, 25 * ms},
		"hedge wins":  {retrytest.Script{answer("first", time.Hour), answer("hedge", 10*ms)}, []string{"hedge"}, 30 * ms},
		"dead heat":   {retrytest.Script{answer("first", 30*ms), answer("hedge", 10*ms)}, []string{"first", "hedge"}, 30 * ms},
		"hedge fails": {retrytest.Script{answer("first", 50*ms), unavailable}, []string{"first"}, 50 * ms},
		"both fail":   {retrytest.Script{{Code: codes.Unavailable, Delay: 50 * ms}, unavailable, answer("retry", 0)}, []string{"retry"}, 1050 * ms},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t, tc.script)
			var (
				reply           text
				header, trailer metadata.MD
				finishes        []error
			)
			start := time.Now()
			require.NoError(t, dial(t, server, hedging).Invoke(t.Context(), retrytest.GetMethod, &text{}, &reply,
				grpc.Header(&header), grpc.Trailer(&trailer), grpc.OnFinish(func(err error) { finishes = append(finishes, err) })))
			require.Equal(t, tc.took, time.Since(start))
			require.Contains(t, tc.want, reply.GetValue())
			require.Equal(t, []string{reply.GetValue()}, header["from"])
			require.Equal(t, []string{reply.GetValue()}, trailer["from"])
			require.Equal(t, []error{nil}, finishes)
			require.Equal(t, [][]string{nil, {"1"}, {"2"}}[:len(tc.script)], sentMetadata(server, "grpc-previous-rpc-attempts"))
		})
	}
}

func TestWriteIsNeverHedged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewGRPC(t, step{Delay: time.Minute})
		require.NoError(t, invoke(t.Context(), dial(t, server, hedging), retrytest.CreateMethod))
		require.Equal(t, 1, server.Count())
	})
}

// hedgeCalls returns sorted latencies, and the share of requests that were extra.
func hedgeCalls(t *testing.T, calls int, latency func() time.Duration) (took []time.Duration, extra float64) {
	t.Helper()
	server := retrytest.NewGRPC(t, retrytest.ScriptFunc(func(int, retrytest.Request) step { return step{Delay: latency()} }))
	conn := dial(t, server, hedging)
	for n := range calls {
		request, reply, start := &text{Value: strconv.Itoa(n)}, &text{}, time.Now()
		require.NoError(t, conn.Invoke(t.Context(), retrytest.GetMethod, request, reply))
		require.Equal(t, request.GetValue(), reply.GetValue())
		took = append(took, time.Since(start))
	}
	slices.Sort(took)
	return took, float64(server.Count()-calls) / float64(calls)
}

func TestHedgingCutsTheTailForLittleLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		random := rand.New(rand.NewPCG(1, 2))
		took, extra := hedgeCalls(t, 5000, func() time.Duration {
			if random.IntN(100) == 0 {
				return time.Second
			}
			return 10 * time.Millisecond
		})
		p999 := took[len(took)*999/1000]
		t.Logf("p99.9 %v with %.2f%% more requests", p999, 100*extra)
		require.LessOrEqual(t, p999, 30*time.Millisecond)
		require.LessOrEqual(t, extra, 0.01)
	})
}

func TestHedgingIsCappedWhenEveryCallIsSlow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, extra := hedgeCalls(t, 1000, func() time.Duration { return time.Second })
		t.Logf("%.2f%% more requests", 100*extra)
		require.LessOrEqual(t, extra, 0.085)
	})
}
