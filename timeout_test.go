package retry_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/clock"
)

// otherClock is real time that the engine can't tell is real.
type otherClock struct{ clock.Real }

func TestAttemptTimeoutGrows(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg      retry.Config
		opt      retry.Option
		deadline time.Duration
		want     []float64
		reason   retry.Reason
	}{
		"up to eight times":      {cfg: retry.Config{MaxAttempts: 5}, want: []float64{1, 2, 4, 8, 8}, reason: retry.AttemptsSpent},
		"up to a set cap":        {cfg: retry.Config{MaxAttempts: 4, MaxAttemptTimeout: 3 * time.Second}, want: []float64{1, 2, 3, 3}, reason: retry.AttemptsSpent},
		"on an injected clock":   {cfg: retry.Config{MaxAttempts: 3, Clock: otherClock{}}, want: []float64{1, 2, 4}, reason: retry.AttemptsSpent},
		"within the deadline":    {deadline: 7 * time.Second, want: []float64{1, 2, 1}, reason: retry.ContextEnded},
		"at once if not to redo": {opt: retry.AtMostOnce(), want: []float64{8}, reason: retry.Unsafe},
	} {
		inBubble(t, name, func(t *testing.T) {
			ctx := t.Context()
			if tc.deadline > 0 {
				var cancel context.CancelFunc
				ctx, cancel = context.WithTimeout(ctx, tc.deadline)
				defer cancel()
			}
			tc.cfg.AttemptTimeout = time.Second
			var lasted []time.Duration
			err := newRetrier(t, tc.cfg).Do(ctx, func(ctx context.Context) error {
				start := time.Now()
				ctx, cancel := context.WithCancel(ctx)
				defer cancel()
				<-ctx.Done()
				lasted = append(lasted, time.Since(start))
				return ctx.Err()
			}, tc.opt)

			assert.Equal(t, seconds(tc.want...), lasted)
			require.ErrorIs(t, err, context.DeadlineExceeded)
			e := asError(t, err)
			assert.Equal(t, tc.reason, e.Reason)
			assert.Equal(t, codes.DeadlineExceeded, e.Code)
			assert.True(t, e.Timeout())
		})
	}

	inBubble(t, "not after other failures", func(t *testing.T) {
		var allowed []time.Duration
		r := newRetrier(t, retry.Config{MaxAttempts: 3, AttemptTimeout: time.Second})
		require.Error(t, r.Do(t.Context(), func(ctx context.Context) error {
			deadline, _ := ctx.Deadline()
			allowed = append(allowed, time.Until(deadline))
			return errUnavailable
		}))
		assert.Equal(t, seconds(1, 1, 1), allowed)
	})
}
