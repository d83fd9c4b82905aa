// Package stress_test runs random configurations of limits, nesting, hedging,
// cancellation and panicking hooks through every adapter, and checks that each
// call ends and that nothing is left held.
package stress_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

var configs = flag.Int("configs", 200, "how many random configurations to run")

const hookPanic = "a hook panicked"

type run struct {
	mu   sync.Mutex
	rand *rand.Rand
	// One hook in panicsIn panics, unless that is 0.
	panicsIn int

	retrier *retry.Retrier
	web     *retrytest.Server
	client  *http.Client
	conn    *grpc.ClientConn
	// open counts the response bodies and RPCs that have not been ended.
	open atomic.Int64
}

func (r *run) intN(n int) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rand.IntN(n)
}

func pick[T any](r *run, from ...T) T { return from[r.intN(len(from))] }

type callerKey struct{}

// hook panics only where a caller can recover: on a call's own goroutine or in its hedges.
func (r *run) hook(ctx context.Context) {
	if r.panicsIn > 0 && ctx.Err() == nil && ctx.Value(callerKey{}) != nil && r.intN(r.panicsIn) == 0 {
		panic(hookPanic)
	}
}

func (r *run) config() retry.Config {
	cfg := pick(r, retry.Config{}, retry.Interactive(), retry.Config{Hold: quota.HoldOff})
	cfg.AttemptTimeout = pick(r, 0, 50*time.Millisecond, time.Second)
	cfg.HedgeAfter = pick(r, 0, 0, 50*time.Millisecond)
	cfg.OnEvent = func(ctx context.Context, _ retry.Event) { r.hook(ctx) }
	cfg.Classify = func(f policy.Failure) policy.Failure {
		if f.HTTPStatus != 0 {
			r.hook(context.WithValue(context.Background(), callerKey{}, true))
		}
		return f
	}
	for i := range r.intN(3) {
		limit := pick(r, quota.Limit{InFlight: 1 + r.intN(3)}, quota.Limit{Count: 5, Per: time.Second}, quota.Limit{Count: 3, Per: time.Second, InFlight: 1 + r.intN(2)})
		limit.Name, limit.Methods = fmt.Sprint(i), pick(r, nil, []string{"/*"})
		cfg.Limits = append(cfg.Limits, limit)
	}
	return cfg
}

func (r *run) step(int, retrytest.Request) retrytest.Step {
	s := pick(r, retrytest.Step{}, retrytest.Step{}, retrytest.Step{Status: 503}, retrytest.Step{Status: 429, RetryAfter: time.Second},
		retrytest.Step{Status: 404}, retrytest.Step{Drop: true}, retrytest.Step{Messages: []string{"1"}, Drop: true})
	s.Delay = pick(r, 0, 50*time.Millisecond, time.Second, 5*time.Second)
	return s
}

type countedBody struct {
	io.Reader
	close func() error
}

func (b countedBody) Close() error { return b.close() }

type hookedTransport struct {
	*run
	base http.RoundTripper
}

func (t hookedTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	t.hook(req.Context())
	resp, err := t.base.RoundTrip(req)
	if err == nil {
		body := resp.Body
		t.open.Add(1)
		resp.Body = countedBody{body, sync.OnceValue(func() error { t.open.Add(-1); return body.Close() })}
	}
	return resp, err
}

func (r *run) connect(t *testing.T) {
	var err error
	r.retrier, err = retry.New(r.config())
	require.NoError(t, err)
	r.web = retrytest.NewHTTP(t, append(pick(r, nil, []retrytest.Option{retrytest.HTTP2()}), retrytest.ScriptFunc(r.step))...)
	r.client = &http.Client{Transport: httptransport.New(hookedTransport{r, r.web.Transport()}, httptransport.WithRetrier(r.retrier))}
	with := grpcinterceptor.WithRetrier(r.retrier)
	r.conn, err = retrytest.NewGRPC(t, retrytest.ScriptFunc(r.step)).Dial(
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(with),
			func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
				r.hook(ctx)
				return next(ctx, method, req, reply, cc, opts...)
			}),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(with),
			func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
				r.hook(ctx)
				r.open.Add(1)
				finish := sync.OnceFunc(func() { r.open.Add(-1) })
				return next(ctx, desc, cc, method, append(opts, grpc.OnFinish(func(error) { finish() }))...)
			}))
	require.NoError(t, err)
}

// call makes a call of any kind, nested at most depth deep.
func (r *run) call(ctx context.Context, depth int) error {
	switch kind := r.intN(3 + 2*min(depth, 1)); kind {
	case 0:
		req, err := http.NewRequestWithContext(ctx, pick(r, "GET", "POST", "PUT"), r.web.URL, pick[io.Reader](r, nil, strings.NewReader("a"), io.MultiReader(strings.NewReader("a"))))
		if err != nil {
			return err
		}
		resp, err := r.client.Do(req)
		if err != nil {
			return err
		}
		defer func() { _ = resp.Body.Close() }()
		return httptransport.CheckResponse(resp)
	case 1:
		return r.conn.Invoke(ctx, pick(r, retrytest.GetMethod, retrytest.CreateMethod), wrapperspb.String("a"), &wrapperspb.StringValue{})
	case 2:
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := r.conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, pick(r, retrytest.ListMethod, retrytest.RunMethod))
		if err == nil {
			err = stream.SendMsg(wrapperspb.String("a"))
		}
		if err == nil {
			err = stream.RecvMsg(&wrapperspb.StringValue{})
		}
		return err
	case 3:
		return r.retrier.Do(ctx, func(ctx context.Context) error { return r.call(ctx, depth-1) }, pick(r, nil, retry.Method("job"), retry.AtMostOnce()))
	default:
		_, err := retry.DoHedged(ctx, func(ctx context.Context) (bool, error) { return true, r.call(ctx, depth-1) }, retry.Using(r.retrier))
		return err
	}
}

func TestEveryCallEndsAndLeavesNothingHeld(t *testing.T) {
	var panics, successes atomic.Int64
	for seed := range uint64(*configs) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // This fails if any goroutine outlives the servers.
				r := &run{rand: rand.New(rand.NewPCG(seed, 0))}
				r.panicsIn = pick(r, 0, 8, 40)
				r.connect(t)
				var running atomic.Int64
				for range 1 + r.intN(16) {
					running.Add(1)
					go func() {
						defer running.Add(-1)
						defer func() {
							if p := recover(); p != nil {
								assert.Equal(t, hookPanic, p)
								panics.Add(1)
							}
						}()
						// Only some callers leave, so the others' contexts free nothing for them.
						ctx := context.WithValue(t.Context(), callerKey{}, true)
						if limit := pick(r, 0, 0, 50*time.Millisecond, 3*time.Second); limit > 0 {
							var cancel context.CancelFunc
							ctx, cancel = context.WithTimeout(ctx, limit)
							defer cancel()
						}
						if r.call(ctx, 2) == nil {
							successes.Add(1)
						}
					}()
				}
				time.Sleep(6 * time.Hour)
				require.Zero(t, running.Load(), "calls that never ended")
				require.Zero(t, r.open.Load(), "bodies and streams left open")
				usage := r.retrier.Usage()
				for _, limit := range usage.Limits {
					require.Zero(t, limit.InFlight)
				}
				for _, target := range usage.Targets {
					require.Zero(t, target.Waiting+target.Holds)
				}
			})
		})
	}
	require.Positive(t, panics.Load())
	require.Greater(t, successes.Load(), int64(*configs))
}
