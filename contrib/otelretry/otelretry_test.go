package otelretry_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.opentelemetry.io/otel/attribute"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/contrib/otelretry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

// tally is a script that fails at random and counts what it did.
type tally struct {
	rng *rand.Rand
	// calls has the answers given to each call, and when.
	calls map[string][]answer
}

type answer struct {
	code codes.Code
	at   time.Time
}

func (s *tally) step(_ int, r retrytest.Request) retrytest.Step {
	code := []codes.Code{codes.OK, codes.OK, codes.ResourceExhausted, codes.Unavailable, codes.Unavailable, codes.NotFound}[s.rng.IntN(6)]
	s.calls[r.Path] = append(s.calls[r.Path], answer{code, r.Time})
	return retrytest.Step{Code: code}
}

func TestMetricsEqualWhatTheServerCounted(t *testing.T) {
	const calls = 500
	for protocol, connect := range map[string]func(*testing.T, *retry.Retrier, retrytest.ScriptFunc) (*retrytest.Server, func(string)){
		"http": func(t *testing.T, r *retry.Retrier, script retrytest.ScriptFunc) (*retrytest.Server, func(string)) {
			server := retrytest.NewHTTP(t, script)
			get := getter(r, server)
			return server, func(path string) { get(t.Context(), path) }
		},
		"grpc": func(t *testing.T, r *retry.Retrier, script retrytest.ScriptFunc) (*retrytest.Server, func(string)) {
			server := retrytest.NewGRPC(t, script)
			conn, err := server.Dial(grpc.WithUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r))))
			require.NoError(t, err)
			return server, func(path string) { _ = conn.Invoke(t.Context(), path, wrapperspb.String(""), wrapperspb.String("")) }
		},
	} {
		t.Run(protocol, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, script := newSDK(), &tally{rand.New(rand.NewPCG(1, 2)), map[string][]answer{}}
				server, call := connect(t, s.retrier(t, retry.Config{MaxAttempts: 3, Hold: quota.HoldOff}), script.step)
				var callers sync.WaitGroup
				for i := range calls {
					callers.Go(func() { call("/test.Docs/Get" + strconv.Itoa(i)) })
				}
				callers.Wait()

				retried, ended, waited := map[codes.Code]float64{}, map[codes.Code]float64{}, time.Duration(0)
				for _, answers := range script.calls {
					last := answers[len(answers)-1]
					ended[last.code]++
					waited += last.at.Sub(answers[0].at)
					for _, a := range answers[:len(answers)-1] {
						retried[a.code]++
					}
				}
				got, over := s.collect(), "retry.protocol="+protocol
				got.expect(t, float64(server.Count()), "retry.attempts", over)
				got.expect(t, calls, "retry.attempts", "retry.attempt.type=first")
				got.expect(t, float64(server.Count()-calls), "retry.attempts", "retry.attempt.type=retry")
				got.expect(t, ended[codes.OK], "retry.successes", over)
				got.expect(t, calls-ended[codes.OK], "retry.give_ups", over)
				got.expect(t, ended[codes.NotFound], "retry.give_ups", "retry.give_up.reason=not_retryable", "error.type=NOT_FOUND")
				for code, name := range map[codes.Code]string{codes.ResourceExhausted: "RESOURCE_EXHAUSTED", codes.Unavailable: "UNAVAILABLE"} {
					got.expect(t, retried[code], "retry.retries", "error.type="+name)
					got.expect(t, ended[code], "retry.give_ups", "retry.give_up.reason=attempts_spent", "error.type="+name)
				}
				got.expect(t, waited.Seconds(), "retry.wait.duration", "retry.wait.type=backoff")
				got.expect(t, float64(server.Count()-calls), "retry.wait.duration:count")
				t.Logf("%d attempts; retried %v; ended %v; waited %v", server.Count(), retried, ended, waited)
			})
		})
	}
}

func TestHedgesCountAsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := newSDK(), retrytest.NewHTTP(t, retrytest.Step{Stall: true}, retrytest.Step{})
		require.Equal(t, 200, getter(s.retrier(t, retry.Config{HedgeAfter: time.Second}), server)(t.Context(), "/"))
		s.collect().expect(t, float64(server.Count()), "retry.attempts")
		s.collect().expect(t, 1, "retry.attempts", "retry.attempt.type=hedge")
	})
}

func TestDeclaredLimitShowsItsUseAndItsQueue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := newSDK(), retrytest.NewHTTP(t)
		get := getter(s.retrier(t, retry.Config{Limits: []quota.Limit{
			{Name: "reads", Count: 4, Per: time.Minute}, {Name: "cap", InFlight: 9},
		}}), server)
		var callers sync.WaitGroup
		for range 5 {
			callers.Go(func() { get(t.Context(), "/") })
		}
		synctest.Wait()
		got := s.collect()
		got.expect(t, float64(server.Count()), "retry.quota.usage", "retry.quota.name=reads")
		got.expect(t, 4, "retry.quota.limit")
		got.expect(t, 1, "retry.quota.utilization")
		got.expect(t, 1, "retry.call.waiting")
		got.expect(t, 0, "retry.quota.in_flight", "retry.quota.name=cap")

		callers.Wait()
		got = s.collect()
		got.expect(t, 0.25, "retry.quota.utilization")
		got.expect(t, 0, "retry.call.waiting")
		got.expect(t, server.Gaps()[3].Seconds(), "retry.wait.duration", "retry.wait.type=queue")
	})
}

func TestStatedLimitShowsItsUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := newSDK(), retrytest.NewHTTP(t, retrytest.Step{Header: http.Header{
			"Ratelimit-Policy": {`"burst";q=100;w=60`}, "Ratelimit": {`"burst";r=3;t=30`},
		}})
		getter(s.retrier(t, retry.Config{}), server)(t.Context(), "/")
		s.collect().expect(t, 0.97, "retry.quota.utilization", "retry.quota.name=burst")
	})
}

func TestHoldsAreCountedAndTimed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opens := time.Now().Add(20 * time.Second)
		s, server := newSDK(), retrytest.NewHTTP(t, retrytest.ScriptFunc(func(_ int, r retrytest.Request) retrytest.Step {
			if r.Time.Before(opens) {
				return retrytest.Step{Status: 503}
			}
			return retrytest.Step{}
		}))
		var lasted time.Duration
		get := getter(s.retrier(t, retry.Config{OnEvent: func(_ context.Context, e retry.Event) {
			if e.Kind == retry.EventHoldEnd {
				lasted = e.Wait
			}
		}}), server)
		var callers sync.WaitGroup
		for range 50 {
			callers.Go(func() { assert.Equal(t, 200, get(t.Context(), "/")) })
		}
		time.Sleep(10 * time.Second)
		s.collect().expect(t, 1, "retry.hold.active")
		callers.Wait()
		time.Sleep(time.Hour)

		got := s.collect()
		got.expect(t, 0, "retry.hold.active")
		got.expect(t, 1, "retry.holds", "error.type=UNAVAILABLE")
		require.GreaterOrEqual(t, lasted, 19*time.Second)
		got.expect(t, lasted.Seconds(), "retry.hold.duration")
		got.expect(t, float64(server.Count()), "retry.attempts")
	})
}

// busyStore says that other processes have used 41.
type busyStore struct{ err error }

func (s *busyStore) Take(context.Context, []quota.Claim) ([]quota.Grant, error) {
	return []quota.Grant{{Used: 42}}, s.err
}

func TestSharedLimitShowsTheFleetsUseAndTheStoresHealth(t *testing.T) {
	s, store := newSDK(), &busyStore{}
	r := s.retrier(t, retry.Config{Limits: []quota.Limit{{Count: 100, Per: time.Hour}}, LimitStore: store})
	for _, step := range []struct {
		err error
		up  float64
	}{{nil, 1}, {errors.New("down"), 0}, {errors.New("down"), 0}, {nil, 1}} {
		store.err = step.err
		require.NoError(t, r.Do(t.Context(), succeed))
		s.collect().expect(t, step.up, "retry.store.up")
	}
	s.collect().expect(t, 1, "retry.store.outages")
	s.collect().expect(t, 42, "retry.quota.usage")
}

func TestCacheMissesEqualWhatTheServerCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server, pages := newSDK(), retrytest.NewHTTP(t), cache.New[int](time.Hour, cache.MaxEntries(7))
		require.NoError(t, otelretry.ObserveCache("pages", pages, s.option))
		get, rng := getter(nil, server), rand.New(rand.NewPCG(1, 2))
		for range 100 {
			path := "/" + strconv.Itoa(rng.IntN(10))
			_, err := pages.Get(t.Context(), path, func(ctx context.Context) (int, error) { return get(ctx, path), nil })
			require.NoError(t, err)
		}
		got, fetched := s.collect(), float64(server.Count())
		got.expect(t, fetched, "retry.cache.requests", "retry.cache.name=pages", "retry.cache.result=miss")
		got.expect(t, 100-fetched, "retry.cache.requests", "retry.cache.result=hit")
		got.expect(t, fetched, "retry.cache.loads")
		got.expect(t, fetched-7, "retry.cache.evictions")
		got.expect(t, 7, "retry.cache.entry.count")
		got.expect(t, float64(pages.Stats().Bytes), "retry.cache.memory.usage")
	})
}

func TestEachRetryIsAnEventOnTheCallersSpan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := retrytest.NewHTTP(t, retrytest.Step{Status: 429, Message: "SECRET"}, retrytest.Step{Status: 503}, retrytest.Step{})
		s, spans := newSDK(), tracetest.NewSpanRecorder()
		ctx, span := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)).Tracer("test").Start(t.Context(), "caller")
		getter(s.retrier(t, retry.Config{}), server)(ctx, "/users/SECRET?key=SECRET")
		span.End()

		events := spans.Ended()[0].Events()
		require.Len(t, events, 2)
		for i, want := range []struct {
			code   string
			status int
		}{{"RESOURCE_EXHAUSTED", 429}, {"UNAVAILABLE", 503}} {
			require.Equal(t, "retry", events[i].Name)
			require.Subset(t, events[i].Attributes, []attribute.KeyValue{
				attribute.Int("retry.attempt.number", i+1),
				attribute.String("error.type", want.code),
				attribute.Int("http.response.status_code", want.status),
				attribute.Float64("retry.wait.duration", server.Gaps()[i].Seconds()),
			})
		}
		require.NotContains(t, fmt.Sprint(events, s.collect()), "SECRET")
	})
}

func TestLabelValuesAreBounded(t *testing.T) {
	s := newSDK()
	r := s.retrier(t, retry.Config{}, otelretry.WithMaxTargets(5))
	keys := []string{strings.Repeat("long", 100), "\xff"}
	for i := range 2000 {
		keys = append(keys, "tenant"+strconv.Itoa(i))
	}
	for _, key := range keys {
		require.NoError(t, r.Do(t.Context(), succeed, retry.Key(key), retry.Method(key)))
	}
	got := s.collect()
	for _, name := range []string{"retry.attempts", "retry.successes", "retry.call.waiting", "retry.hold.active"} {
		require.Len(t, got.named(name), 6, name)
	}
	got.expect(t, 1, "retry.attempts", "retry.target=tenant4")
	got.expect(t, 1997, "retry.attempts", "retry.target=_OTHER")
}

func TestNamesThatServersStateAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, server := newSDK(), retrytest.NewHTTP(t, retrytest.ScriptFunc(func(n int, _ retrytest.Request) retrytest.Step {
			name := strconv.Quote("quota" + strconv.Itoa(n))
			return retrytest.Step{Header: http.Header{"Ratelimit-Policy": {name + ";q=100;w=60"}, "Ratelimit": {name + ";r=3;t=30"}}}
		}))
		get, seen := getter(s.retrier(t, retry.Config{}, otelretry.WithMaxTargets(2)), server), map[string]bool{}
		for range 10 {
			get(t.Context(), "/")
			for _, p := range s.collect().named("retry.quota.usage") {
				seen[p.labels[0]] = true
			}
			time.Sleep(time.Minute)
		}
		require.Len(t, seen, 3)
		require.Contains(t, seen, "retry.quota.name=_OTHER")
	})
}

func TestAttributesTellRetriersApart(t *testing.T) {
	s := newSDK()
	for calls, name := range []string{"idle", "busy"} {
		r := s.retrier(t, retry.Config{Limits: []quota.Limit{{Count: 9, Per: time.Hour}}},
			otelretry.WithAttributes(attribute.String("client", name)))
		for range calls {
			require.NoError(t, r.Do(t.Context(), succeed))
		}
	}
	s.collect().expect(t, 0, "retry.quota.usage", "client=idle")
	s.collect().expect(t, 1, "retry.quota.usage", "client=busy")
	s.collect().expect(t, 1, "retry.attempts", "client=busy")
}

func TestDroppedRetrierAndCacheStopBeingReported(t *testing.T) {
	s := newSDK()
	r, err := otelretry.New(retry.Config{Limits: []quota.Limit{{Count: 9, Per: time.Hour}}}, s.option)
	require.NoError(t, err)
	pages := cache.New[int](time.Hour)
	require.NoError(t, otelretry.ObserveCache("pages", pages, s.option))
	runtime.GC()
	s.collect().expect(t, 9, "retry.quota.limit")
	s.collect().expect(t, 0, "retry.cache.loads")
	runtime.KeepAlive(r)
	runtime.KeepAlive(pages)
	require.Eventually(t, func() bool { runtime.GC(); return len(s.collect()) == 0 }, 10*time.Second, time.Millisecond)
}

func TestBadInputIsNamed(t *testing.T) {
	_, err := otelretry.New(retry.Config{MaxAttempts: -5})
	require.ErrorContains(t, err, "MaxAttempts")
	_, err = otelretry.New(retry.Config{}, otelretry.WithMaxTargets(-1))
	require.ErrorContains(t, err, "WithMaxTargets")
	require.ErrorContains(t, otelretry.ObserveCache("", cache.New[int](time.Hour)), "name")
}

func TestMetricsAddNoAllocationToASuccess(t *testing.T) {
	r, ctx := newSDK().retrier(t, retry.Config{}), retry.With(t.Context(), retry.Key("model"))
	bare := testing.AllocsPerRun(100, func() { _ = retry.Do(ctx, succeed) })
	require.InDelta(t, bare, testing.AllocsPerRun(100, func() { _ = r.Do(ctx, succeed) }), 0)
}

func BenchmarkSuccess(b *testing.B) {
	r, ctx := newSDK().retrier(b, retry.Config{}), retry.With(b.Context(), retry.Key("model"))
	b.ReportAllocs()
	for b.Loop() {
		_ = r.Do(ctx, succeed)
	}
}

func TestNilOptionDoesNothing(t *testing.T) {
	s := newSDK()
	require.NoError(t, s.retrier(t, retry.Config{}, nil).Do(t.Context(), succeed))
	require.NoError(t, otelretry.ObserveCache("pages", cache.New[int](time.Hour), nil, s.option))
	s.collect().expect(t, 1, "retry.attempts")
}
