package cost_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	middleware "github.com/grpc-ecosystem/go-grpc-middleware/v2/interceptors/retry"
	"github.com/hashicorp/go-retryablehttp"
	sethvargo "github.com/sethvargo/go-retry"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
)

// waitingCall waits until ctx ends. It adds to sent for each attempt, all of which fail.
type waitingCall func(ctx context.Context, req *http.Request, sent *atomic.Int64)

type waitingCase struct {
	name string
	// build's Retrier is nil for a peer.
	build func(testing.TB) (waitingCall, *retry.Retrier)
}

var errWaitingDown = errors.New("down")

func waitingFunc(r *retry.Retrier) waitingCall {
	return func(ctx context.Context, _ *http.Request, sent *atomic.Int64) {
		_ = r.Do(ctx, func(context.Context) error { sent.Add(1); return errWaitingDown }, retry.Method("sync"))
	}
}

func waitingHTTP(wrap func(http.RoundTripper) http.RoundTripper) waitingCall {
	var counter atomic.Pointer[atomic.Int64]
	transport := wrap(httpBase(func(req *http.Request) (*http.Response, error) {
		counter.Load().Add(1)
		return &http.Response{
			StatusCode: http.StatusServiceUnavailable, Request: req, ContentLength: -1,
			Header: http.Header{"Content-Type": {"text/plain"}, "Date": {time.Now().UTC().Format(http.TimeFormat)}},
			Body:   io.NopCloser(strings.NewReader("The service is down for maintenance.")),
		}, nil
	}))
	return func(_ context.Context, req *http.Request, sent *atomic.Int64) {
		counter.Store(sent)
		_, _ = transport.RoundTrip(req) // It ends with the context, so there is no response.
	}
}

func waitingGRPC(intercept grpc.UnaryClientInterceptor) waitingCall {
	return func(ctx context.Context, _ *http.Request, sent *atomic.Int64) {
		_ = intercept(ctx, grpcRead, nil, nil, nil, func(context.Context, string, any, any, *grpc.ClientConn, ...grpc.CallOption) error {
			sent.Add(1)
			return status.Error(codes.Unavailable, "down")
		})
	}
}

func waitingOurs() (cases []waitingCase) {
	long := backoff.Exponential{Initial: time.Hour}
	for _, on := range []struct {
		name string
		cfg  retry.Config
	}{
		{"backoff", retry.Config{Backoff: long, Hold: quota.HoldOff}},
		{"hold", retry.Config{Backoff: long}},
		{"limit", retry.Config{Backoff: long, MaxStatedWait: 1e6 * time.Hour, Limits: []quota.Limit{{Count: 1, Per: time.Hour}}}},
	} {
		add := func(through string, adapt func(*retry.Retrier) waitingCall) {
			cases = append(cases, waitingCase{on.name + "/" + through + "/retry", func(tb testing.TB) (waitingCall, *retry.Retrier) {
				on.cfg.MaxWaiters = 1 << 20
				r, err := retry.New(on.cfg)
				require.NoError(tb, err)
				return adapt(r), r
			}})
		}
		add("func", waitingFunc)
		add("http", func(r *retry.Retrier) waitingCall {
			return waitingHTTP(func(base http.RoundTripper) http.RoundTripper {
				return httptransport.New(base, httptransport.WithRetrier(r))
			})
		})
		add("grpc", func(r *retry.Retrier) waitingCall {
			return waitingGRPC(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r)))
		})
	}
	return cases
}

func waitingPeers() []waitingCase {
	peer := func(name string, call waitingCall) waitingCase {
		return waitingCase{name, func(testing.TB) (waitingCall, *retry.Retrier) { return call, nil }}
	}
	limiter := rate.NewLimiter(rate.Every(time.Hour), 1)
	return []waitingCase{
		peer("backoff/func/bare-timer", func(ctx context.Context, _ *http.Request, sent *atomic.Int64) {
			sent.Add(1)
			select {
			case <-time.After(time.Hour):
			case <-ctx.Done():
			}
		}),
		peer("backoff/func/sethvargo", func(ctx context.Context, _ *http.Request, sent *atomic.Int64) {
			_ = sethvargo.Do(ctx, sethvargo.WithMaxRetries(6, sethvargo.NewExponential(time.Hour)), func(context.Context) error {
				sent.Add(1)
				return sethvargo.RetryableError(errWaitingDown)
			})
		}),
		peer("backoff/http/retryablehttp", waitingHTTP(func(base http.RoundTripper) http.RoundTripper {
			c := retryablehttp.NewClient()
			c.HTTPClient, c.Logger, c.RetryWaitMin, c.RetryWaitMax = &http.Client{Transport: base}, nil, time.Hour, time.Hour
			return &retryablehttp.RoundTripper{Client: c}
		})),
		peer("backoff/grpc/go-grpc-middleware", waitingGRPC(middleware.UnaryClientInterceptor(
			middleware.WithMax(7), middleware.WithBackoff(middleware.BackoffLinear(time.Hour))))),
		peer("limit/func/x-time-rate", func(ctx context.Context, _ *http.Request, sent *atomic.Int64) {
			sent.Add(1)
			_ = limiter.Wait(ctx)
		}),
	}
}

func waitingMemory() (stats runtime.MemStats) {
	runtime.GC()
	runtime.GC() // The second empties the pools.
	runtime.ReadMemStats(&stats)
	return stats
}

// measure returns the bytes that n waiting calls take. The heap is what they add
// to n callers that have built a request and are blocked on a channel. The stacks
// are the callers' whole ones.
func (c waitingCase) measure(tb testing.TB, n int) (heap, stacks float64) {
	call, r := c.build(tb)
	ctx, cancel := context.WithCancel(tb.Context())
	var (
		callers     sync.WaitGroup
		ready, sent atomic.Int64
	)
	defer callers.Wait()
	defer cancel()
	queued := func() (waiting int) {
		if r != nil {
			for _, target := range r.Usage().Targets {
				for _, w := range target.Waits {
					if w.Reason != quota.WaitBackoff {
						waiting += w.Calls
					}
				}
			}
		}
		return waiting
	}
	await := func(done func() bool) { require.Eventually(tb, done, 2*time.Minute, 5*time.Millisecond) }
	launch := func(n int) (release func()) {
		gate, goal := make(chan struct{}), ready.Load()+int64(n)
		for range n {
			callers.Go(func() {
				req, _ := http.NewRequestWithContext(ctx, http.MethodGet, httpURL, nil)
				ready.Add(1)
				<-gate
				call(ctx, req, &sent)
				runtime.KeepAlive(req)
			})
		}
		await(func() bool { return ready.Load() == goal })
		return func() {
			close(gate)
			await(func() bool { return sent.Load()+int64(queued()) >= goal })
		}
	}

	launch(50)() // These use up the limit.
	for strings.HasPrefix(c.name, "hold") && len(r.Usage().Holds) == 0 {
		time.Sleep(100 * time.Millisecond) // An outage must last a second to start a hold.
		launch(5)()
	}
	idle := waitingMemory()
	release := launch(n)
	before := waitingMemory()
	release()
	after := waitingMemory()
	if r != nil && !strings.HasPrefix(c.name, "backoff") {
		require.Greater(tb, queued(), n*9/10, "the calls wait on something else")
	}
	return float64(after.HeapAlloc) - float64(before.HeapAlloc), float64(after.StackInuse) - float64(idle.StackInuse)
}

// Run with -benchtime 1x.
func BenchmarkWaitingCall(b *testing.B) {
	for _, c := range append(waitingOurs(), waitingPeers()...) {
		for _, n := range []int{10_000, 100_000} {
			b.Run(fmt.Sprint(c.name, "/", n), func(b *testing.B) {
				for b.Loop() {
					heap, stacks := c.measure(b, n)
					b.ReportMetric(heap/float64(n), "heap-B/call")
					b.ReportMetric(stacks/float64(n), "stack-B/call")
				}
				b.ReportMetric(0, "ns/op")
			})
		}
	}
}

func TestHeapOfACallThatWaitsInBackoff(t *testing.T) {
	const calls = 2000
	most := map[string]float64{"backoff/func/retry": 440, "backoff/http/retry": 1250, "backoff/grpc/retry": 840}
	for _, c := range waitingOurs() {
		if limit, ok := most[c.name]; ok {
			heap, _ := c.measure(t, calls)
			require.LessOrEqual(t, heap/calls, limit, c.name)
			t.Logf("%s: %.0f B", c.name, heap/calls)
			delete(most, c.name)
		}
	}
	require.Empty(t, most)
}
