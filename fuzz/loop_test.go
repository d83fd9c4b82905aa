package fuzz_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
)

// drawnFailure is an error that carries its own classification.
type drawnFailure struct{ policy.Failure }

func (drawnFailure) Error() string { return "drawn" }

func drawFailure(r *rand.Rand) policy.Failure {
	passing := []codes.Code{codes.Unavailable, codes.ResourceExhausted, codes.DeadlineExceeded}
	f := policy.Failure{Code: passing[r.IntN(3)], Fate: policy.Fate(r.IntN(3)), Final: r.IntN(30) == 0}
	if r.IntN(10) == 0 {
		f.Code = codes.Code(1 + r.IntN(16))
	}
	if r.IntN(5) == 0 {
		f.Wait = time.Duration(r.Int64N(int64(6 * time.Minute)))
	}
	return f
}

// FuzzLoop runs a call with a random policy against random failures.
func FuzzLoop(f *testing.F) {
	for seed := range uint64(500) {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, seed uint64) {
		synctest.Test(t, func(t *testing.T) { checkLoop(t, rand.New(rand.NewPCG(seed, 0))) })
	})
}

func checkLoop(t *testing.T, random *rand.Rand) {
	initial := time.Duration(1 + random.Int64N(int64(5*time.Second)))
	cfg := retry.Config{
		Backoff: backoff.Exponential{
			Initial: initial, Max: initial << random.IntN(6), Multiplier: 1 + 3*random.Float64(),
			Spread: []backoff.Spread{backoff.Additive, backoff.Full, backoff.Equal, backoff.None}[random.IntN(4)],
		},
		MaxAttempts: 1 + random.IntN(10),
		MaxElapsed:  time.Duration(random.IntN(3)) * time.Minute,
		Rand:        random.Float64,
		Classify: func(f policy.Failure) policy.Failure {
			drawn, _ := errors.AsType[drawnFailure](f.Err)
			return drawn.Failure
		},
	}
	r, err := retry.New(cfg)
	require.NoError(t, err)
	deadline := time.Duration(1 + random.Int64N(int64(10*time.Minute)))
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	atMostOnce, mark := random.IntN(3) == 0, retry.Idempotent()
	if atMostOnce {
		mark = retry.AtMostOnce()
	}

	var (
		start, failedAt = time.Now(), time.Now()
		last            policy.Failure
		attempts, ran   int
		succeeded       bool
	)
	err = r.Do(ctx, func(ctx context.Context) error {
		require.False(t, succeeded, "an attempt followed a success")
		if attempts++; attempts > 1 {
			waited := time.Since(failedAt)
			require.False(t, last.Final || policy.Lookup(last.Code).Action == policy.Stop, "retried %v", last)
			require.GreaterOrEqual(t, waited, last.Wait)
			require.LessOrEqual(t, waited, max(cfg.Backoff.Max, last.Wait+time.Second))
			require.LessOrEqual(t, last.Wait, 5*time.Minute)
		}
		require.Equal(t, attempts, retry.Attempt(ctx))
		last, failedAt = drawFailure(random), time.Now()
		if succeeded = random.IntN(8) == 0; succeeded || last.Fate != policy.NotSent {
			ran++
		}
		if succeeded {
			return nil
		}
		return drawnFailure{last}
	}, mark)

	require.Equal(t, succeeded, err == nil)
	require.LessOrEqual(t, attempts, cfg.MaxAttempts)
	require.Zero(t, time.Since(failedAt), "waited after the last attempt")
	require.Less(t, time.Since(start), deadline)
	if cfg.MaxElapsed > 0 {
		require.LessOrEqual(t, time.Since(start), cfg.MaxElapsed)
	}
	if atMostOnce {
		require.LessOrEqual(t, ran, 1)
	}
	if e, ok := errors.AsType[*retry.Error](err); ok {
		require.Equal(t, attempts, e.Attempts)
		require.Equal(t, last.Code, e.Code)
	}
}
