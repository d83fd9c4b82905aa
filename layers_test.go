package retry_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

func TestLayersDoNotMultiply(t *testing.T) {
	wrap := func(err error) error { return fmt.Errorf("syncing: %w", err) }
	hide := func(err error) error { return errors.New(err.Error()) }
	for name, tc := range map[string]struct {
		inner    int
		opt      retry.Option
		err      error
		handOn   func(error) error
		attempts int
		reason   retry.Reason
	}{
		"same limit":          {7, nil, errFlaky, wrap, 7, retry.AttemptsSpent},
		"smaller inner limit": {3, nil, errFlaky, wrap, 7, retry.AttemptsSpent},
		"hidden error":        {7, nil, errFlaky, hide, 7, retry.AttemptsSpent},
		"hidden, smaller":     {2, nil, errFlaky, hide, 7, retry.AttemptsSpent},
		"permanent is final":  {7, nil, retry.Permanent(errFlaky), wrap, 1, retry.NotRetryable},
		"unsafe is final":     {7, retry.AtMostOnce(), errFlaky, wrap, 1, retry.Unsafe},
		"unsafe, hidden":      {7, retry.AtMostOnce(), errFlaky, hide, 1, retry.Unsafe},
	} {
		inBubble(t, name, func(t *testing.T) {
			inner, fn := newRetrier(t, retry.Config{MaxAttempts: tc.inner}), failing(tc.err)
			err := retry.Do(t.Context(), func(ctx context.Context) error {
				return tc.handOn(inner.Do(ctx, fn.run, tc.opt))
			})
			assert.Len(t, fn.times, tc.attempts)
			assert.Equal(t, tc.reason, asError(t, err).Reason)
		})
	}

	inBubble(t, "inner calls that succeed cost nothing", func(t *testing.T) {
		outer := failing(errFlaky)
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			for range 10 {
				if retry.Attempt(ctx) < 7 {
					require.NoError(t, retry.Do(ctx, failing(errFlaky, nil).run))
				}
			}
			return outer.run(ctx)
		})
		assert.Len(t, outer.times, 7)
		assert.Equal(t, 7, asError(t, err).Attempts)
	})

	inBubble(t, "a write cut short by the outer timeout is not repeated", func(t *testing.T) {
		writes := 0
		err := newRetrier(t, retry.Config{AttemptTimeout: time.Second}).Do(t.Context(), func(ctx context.Context) error {
			return retry.Do(ctx, func(ctx context.Context) error {
				writes++
				<-ctx.Done()
				return ctx.Err()
			}, retry.AtMostOnce())
		})
		assert.Equal(t, 1, writes)
		assert.Equal(t, retry.Unsafe, asError(t, err).Reason)
	})

	inBubble(t, "a read cut short by the outer timeout is", func(t *testing.T) {
		err := newRetrier(t, retry.Config{AttemptTimeout: time.Second}).Do(t.Context(), func(ctx context.Context) error {
			return retry.Do(ctx, func(ctx context.Context) error { return sleep(ctx, 3*time.Second) })
		})
		assert.NoError(t, err)
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
