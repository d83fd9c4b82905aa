// Package cost_test times each feature beside the best peer for it.
package cost_test

import (
	"context"
	"errors"
	"strconv"
	"testing"
	"time"

	avast "github.com/avast/retry-go/v5"
	cenkalti5 "github.com/cenkalti/backoff/v5"
	cenkalti7 "github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/hedgepolicy"
	sethvargo "github.com/sethvargo/go-retry"
	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/quota"
)

var (
	errTransient = errors.New("transient")
	delaySink    time.Duration
)

func coreRetrier(b *testing.B, cfg retry.Config) *retry.Retrier {
	r, err := retry.New(cfg)
	require.NoError(b, err)
	return r
}

// coreRun times a call from one goroutine, and from many.
func coreRun(b *testing.B, name string, call func(ctx context.Context) error) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		ctx := b.Context()
		for b.Loop() {
			if err := call(ctx); err != nil {
				b.Fatal(err)
			}
		}
	})
	b.Run(name+"-parallel", func(b *testing.B) {
		b.ReportAllocs()
		b.SetParallelism(32)
		b.RunParallel(func(pb *testing.PB) {
			ctx, cancel := context.WithCancel(b.Context())
			defer cancel()
			for pb.Next() {
				if err := call(ctx); err != nil {
					b.Error(err)
				}
			}
		})
	})
}

func succeed(context.Context) error { return nil }

func BenchmarkDelay(b *testing.B) {
	b.Run("ours", func(b *testing.B) {
		e := backoff.Exponential{}
		for i := range b.N {
			delaySink = e.Delay(i&7, float64(i&1023)/1024)
		}
	})
	b.Run("cenkalti-v5", func(b *testing.B) {
		e := cenkalti5.NewExponentialBackOff()
		for i := range b.N {
			if i&7 == 0 {
				e.Reset()
			}
			delaySink = e.NextBackOff()
		}
	})
}

func BenchmarkDoSuccess(b *testing.B) {
	r := coreRetrier(b, retry.Config{MaxAttempts: 4})
	coreRun(b, "ours", func(ctx context.Context) error { return r.Do(ctx, succeed) })
	coreRun(b, "ours-no-retrier", func(ctx context.Context) error { return retry.Do(ctx, succeed) })
	coreRun(b, "sethvargo", func(ctx context.Context) error {
		return sethvargo.Do(ctx, sethvargo.WithMaxRetries(3, sethvargo.NewExponential(time.Second)), succeed)
	})
	coreRun(b, "cenkalti-v7", func(ctx context.Context) error {
		_, err := cenkalti7.Retry(ctx, func() (bool, error) { return true, nil }, cenkalti7.WithMaxTries(4))
		return err
	})
}

func BenchmarkDoManyKeys(b *testing.B) {
	for _, n := range []int{1, 1000, 100_000} {
		r := coreRetrier(b, retry.Config{})
		keys := make([]string, n)
		for i := range keys {
			keys[i] = "model-" + strconv.Itoa(i)
		}
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			b.ReportAllocs()
			for i := range b.N {
				if err := r.Do(b.Context(), succeed, retry.Key(keys[i%n])); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func BenchmarkDoThreeFailures(b *testing.B) {
	fourthTime := func(n *int) error {
		if *n++; *n < 4 {
			return errTransient
		}
		return nil
	}
	r := coreRetrier(b, retry.Config{MaxAttempts: 4, Backoff: backoff.Exponential{Initial: 1, Max: 1}})
	coreRun(b, "ours", func(ctx context.Context) error {
		n := 0
		return r.Do(ctx, func(context.Context) error { return fourthTime(&n) })
	})
	coreRun(b, "avast-v5", func(ctx context.Context) error {
		n := 0
		return avast.New(avast.Attempts(4), avast.Delay(1), avast.DelayType(avast.FixedDelay), avast.Context(ctx)).
			Do(func() error { return fourthTime(&n) })
	})
}

func BenchmarkLimitWithRoom(b *testing.B) {
	r := coreRetrier(b, retry.Config{Limits: []quota.Limit{{Count: 1 << 40, Per: time.Second}}})
	coreRun(b, "ours", func(ctx context.Context) error { return r.Do(ctx, succeed) })
	coreRun(b, "x-time-rate", rate.NewLimiter(1<<40, 1<<30).Wait)
}

func BenchmarkHedgeUnneeded(b *testing.B) {
	using := retry.Using(coreRetrier(b, retry.Config{HedgeAfter: time.Second}))
	coreRun(b, "ours", func(ctx context.Context) error {
		_, err := retry.DoHedged(ctx, func(context.Context) (bool, error) { return true, nil }, using)
		return err
	})
	executor := failsafe.With(hedgepolicy.NewWithDelay[bool](time.Second))
	coreRun(b, "failsafe-go", func(ctx context.Context) error {
		_, err := executor.WithContext(ctx).Get(func() (bool, error) { return true, nil })
		return err
	})
}
