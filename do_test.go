package retry_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

func TestDoStopsForTheRightReason(t *testing.T) {
	notFound := status.Error(codes.NotFound, "no such document")
	refusedDial := &net.OpError{Op: "dial", Net: "tcp", Err: errors.New("connection refused")}
	retryNotFound := map[codes.Code]policy.Action{codes.NotFound: policy.Retry}
	rules := []retry.Rule{
		{Methods: []string{"sync-*"}, MaxAttempts: 2, Backoff: backoff.Exponential{Initial: 5 * time.Second}},
		{Methods: []string{"charge", "sync-all"}, AtMostOnce: true},
	}
	for name, tc := range map[string]struct {
		cfg    retry.Config
		opts   []retry.Option
		errs   []error
		gaps   []float64
		reason retry.Reason // Empty for a success.
	}{
		"success":                   {errs: []error{nil}},
		"unknown error":             {errs: []error{errFlaky, errFlaky, nil}, gaps: []float64{1, 2}},
		"seven attempts":            {errs: []error{errUnavailable}, gaps: []float64{1, 2, 4, 8, 16, 32}, reason: retry.AttemptsSpent},
		"table says stop":           {errs: []error{notFound}, reason: retry.NotRetryable},
		"wrapped status":            {errs: []error{fmt.Errorf("get: %w", notFound)}, reason: retry.NotRetryable},
		"permanent":                 {errs: []error{retry.Permanent(errUnavailable)}, reason: retry.NotRetryable},
		"permanent in a join":       {errs: []error{errors.Join(errFlaky, retry.Permanent(errFlaky))}, reason: retry.NotRetryable},
		"permanent nil":             {errs: []error{retry.Permanent(nil)}},
		"unlimited, then permanent": {cfg: retry.Config{MaxAttempts: retry.Unlimited}, errs: []error{errFlaky, retry.Permanent(errFlaky)}, gaps: []float64{1}, reason: retry.NotRetryable},
		"unlimited outlasts seven":  {cfg: retry.Config{MaxAttempts: retry.Unlimited, MaxElapsed: 130 * time.Second}, errs: []error{errFlaky}, gaps: []float64{1, 2, 4, 8, 16, 32, 32, 32}, reason: retry.OutOfTime},
		"stated wait is a floor":    {errs: []error{retry.After(45*time.Second, errFlaky), retry.After(time.Millisecond, errFlaky), nil}, gaps: []float64{45, 2}},
		"stated wait gets jitter":   {cfg: retry.Config{Rand: func() float64 { return 0.5 }}, errs: []error{retry.After(10*time.Second, errFlaky), nil}, gaps: []float64{10.5}},
		"stated wait not positive":  {errs: []error{retry.After(0, errFlaky), retry.After(-1, errFlaky), nil}, gaps: []float64{1, 2}},
		"stated wait beats table":   {errs: []error{retry.After(3*time.Second, notFound), nil}, gaps: []float64{3}},
		"stated wait too long":      {errs: []error{retry.After(time.Hour, errFlaky)}, reason: retry.WaitTooLong},
		"stated wait for ever":      {cfg: retry.Config{MaxStatedWait: math.MaxInt64, MaxElapsed: time.Hour}, errs: []error{retry.After(math.MaxInt64, errFlaky)}, reason: retry.OutOfTime},
		"action by code":            {cfg: retry.Config{Actions: retryNotFound}, errs: []error{notFound, nil}, gaps: []float64{1}},
		"action for one call":       {cfg: retry.Config{Actions: retryNotFound}, opts: []retry.Option{retry.On(codes.NotFound, policy.Stop)}, errs: []error{notFound}, reason: retry.NotRetryable},
		"off":                       {opts: []retry.Option{retry.Off()}, errs: []error{errFlaky}, reason: retry.AttemptsSpent},
		"at most once":              {opts: []retry.Option{retry.AtMostOnce()}, errs: []error{refusedDial, errUnavailable}, gaps: []float64{1}, reason: retry.Unsafe},
		"first rule wins":           {cfg: retry.Config{Rules: rules}, opts: []retry.Option{retry.Method("sync-all")}, errs: []error{errFlaky}, gaps: []float64{5}, reason: retry.AttemptsSpent},
		"rule marks at most once":   {cfg: retry.Config{Rules: rules}, opts: []retry.Option{retry.Method("charge")}, errs: []error{errFlaky}, reason: retry.Unsafe},
		"call's mark beats rule":    {cfg: retry.Config{Rules: rules}, opts: []retry.Option{retry.Method("charge"), retry.Idempotent()}, errs: []error{errFlaky, nil}, gaps: []float64{1}},
		"rule's timeout":            {cfg: retry.Config{Rules: []retry.Rule{{Methods: []string{"*"}, Timeout: 5 * time.Second}}}, errs: []error{errFlaky}, gaps: []float64{1, 2}, reason: retry.OutOfTime},
		"interactive":               {cfg: retry.Interactive(), errs: []error{errFlaky}, gaps: []float64{0.02, 0.04}, reason: retry.AttemptsSpent},
	} {
		inBubble(t, name, func(t *testing.T) {
			fn := failing(tc.errs...)
			err := newRetrier(t, tc.cfg).Do(t.Context(), fn.run, tc.opts...)
			assert.Equal(t, seconds(tc.gaps...), fn.gaps())
			assert.Zero(t, time.Since(fn.times[len(fn.times)-1]), "waited after the last attempt")
			if tc.reason == "" {
				require.NoError(t, err)
				return
			}
			e := asError(t, err)
			assert.Equal(t, tc.reason, e.Reason)
			assert.Len(t, fn.times, e.Attempts)
			require.ErrorIs(t, err, tc.errs[len(tc.errs)-1])
			assert.NotEmpty(t, e.Advice)
			if e.Attempts == 1 && (e.Reason == retry.NotRetryable || e.Reason == retry.AttemptsSpent) {
				require.EqualError(t, err, tc.errs[0].Error(), "the library did nothing about it")
			} else {
				assert.Contains(t, err.Error(), e.Advice)
			}
		})
	}
}

func TestDoValueReturnsTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{MaxAttempts: 3})
		third := func(ctx context.Context) (int, error) {
			if retry.Attempt(ctx) < 3 {
				return 0, errFlaky
			}
			return retry.Attempt(ctx), nil
		}
		got, err := retry.DoValue(t.Context(), third, retry.Using(r))
		require.NoError(t, err)
		assert.Equal(t, 3, got)
		assert.EqualValues(t, 3, r.Usage().Targets[0].Attempts)
	})
}

func TestOptionsInAContextAddUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent := retry.With(t.Context(), retry.On(codes.Aborted, policy.Retry))
		child := retry.With(parent, retry.On(codes.Unavailable, policy.Stop))
		errs := []error{status.Error(codes.Aborted, ""), errUnavailable, nil}

		assert.Equal(t, 2, asError(t, retry.Do(child, failing(errs...).run)).Attempts)
		assert.NoError(t, retry.Do(parent, failing(errs...).run), "the child changed its parent")
	})
}

func TestBadOptionEndsTheCallBeforeAnyAttempt(t *testing.T) {
	for want, opt := range map[string]retry.Option{
		"retry.Cost is -1":               retry.Cost(-1),
		"not the gRPC code of a failure": retry.On(99, policy.Retry),
		"a closing parenthesis":          retry.Fields("results(parent"),
	} {
		fn := failing(nil)
		err := retry.Do(t.Context(), fn.run, opt)
		require.ErrorContains(t, err, want)
		assert.Equal(t, retry.BadOption, asError(t, err).Reason)
		assert.Empty(t, fn.times)
	}
}

func TestClassifierTeachesAnSDKsErrors(t *testing.T) {
	errSlowDown, errNoSuchKey := errors.New("SlowDown"), errors.New("NoSuchKey")
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{Classify: func(f policy.Failure) policy.Failure {
			switch {
			case errors.Is(f.Err, errSlowDown):
				return policy.Failure{Code: codes.ResourceExhausted, Wait: 9 * time.Second}
			case errors.Is(f.Err, errNoSuchKey):
				f.Code = codes.NotFound
			}
			return f
		}})
		fn := failing(errSlowDown, errNoSuchKey)
		err := r.Do(t.Context(), fn.run)
		require.ErrorIs(t, err, errNoSuchKey)
		assert.Equal(t, seconds(9), fn.gaps())
		assert.Equal(t, codes.NotFound, r.Classify(errNoSuchKey).Code)
	})
}

func TestCallersContextEndsTheCall(t *testing.T) {
	inBubble(t, "during a wait", func(t *testing.T) {
		errShutdown := errors.New("shutting down")
		ctx, cancel := context.WithCancelCause(t.Context())
		start := time.Now()
		time.AfterFunc(1500*time.Millisecond, func() { cancel(errShutdown) })
		err := newRetrier(t, retry.Config{}).Do(ctx, failing(errUnavailable).run)

		assert.Equal(t, 1500*time.Millisecond, time.Since(start))
		for _, want := range []error{context.Canceled, errShutdown, errUnavailable} {
			require.ErrorIs(t, err, want)
		}
		assert.Equal(t, codes.Canceled, status.Code(err))
	})
	inBubble(t, "before the first attempt", func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		cancel()
		fn := failing(nil)
		require.ErrorIs(t, retry.Do(ctx, fn.run), context.Canceled)
		assert.Empty(t, fn.times)
	})
	inBubble(t, "a wait that would pass the deadline is not begun", func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		start := time.Now()
		err := retry.Do(ctx, failing(retry.After(30*time.Second, errUnavailable)).run)

		assert.Zero(t, time.Since(start))
		assert.Equal(t, 30*time.Second, asError(t, err).Wait)
		assert.Equal(t, codes.Unavailable, status.Code(err))
	})
}

func TestFakeClockDrivesTheWaits(t *testing.T) {
	var fake clock.Fake
	r := newRetrier(t, retry.Config{Clock: &fake})
	done := make(chan error)
	go func() { done <- r.Do(t.Context(), failing(errFlaky, errFlaky, nil).run) }()
	for _, want := range seconds(1, 2) {
		got, err := fake.AdvanceToNext(t.Context())
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	assert.NoError(t, <-done)
}

func TestTestPresetNeverWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fn := failing(errFlaky, retry.After(time.Minute, errFlaky), nil)
		require.NoError(t, newRetrier(t, retrytest.Config()).Do(t.Context(), fn.run))
		assert.Equal(t, seconds(0, 0), fn.gaps())
	})
}
