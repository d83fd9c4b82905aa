package retry_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
)

func TestProgressStartsTheAttemptsAfresh(t *testing.T) {
	for name, cfg := range map[string]retry.Config{"plain": {}, "with MaxElapsed": {MaxElapsed: 2 * time.Minute}} {
		inBubble(t, name, func(t *testing.T) {
			var waits []time.Duration
			failedAt := time.Now()
			err := newRetrier(t, cfg).Do(t.Context(), func(ctx context.Context) error {
				if waits = append(waits, time.Since(failedAt)); len(waits) == 1 || len(waits) == 7 {
					time.Sleep(time.Hour)
					retry.Progress(retry.With(ctx, retry.Key("feed")))
				}
				failedAt = time.Now()
				return errUnavailable
			})
			assert.Equal(t, seconds(0, 1, 2, 4, 8, 16, 32, 1, 2, 4, 8, 16, 32), waits)
			assert.Equal(t, retry.AttemptsSpent, asError(t, err).Reason)
		})
	}
	inBubble(t, "for nested calls too", func(t *testing.T) {
		inner := failing(errFlaky, errFlaky, nil)
		require.NoError(t, retry.Do(t.Context(), func(ctx context.Context) error {
			if retry.Attempt(ctx) < 7 {
				return errFlaky
			}
			retry.Progress(ctx)
			return retry.Do(ctx, inner.run)
		}))
	})
	inBubble(t, "but repeats no write", func(t *testing.T) {
		write := failing(errUnavailable)
		err := retry.Do(t.Context(), func(ctx context.Context) error {
			_ = retry.Do(ctx, write.run, retry.AtMostOnce())
			retry.Progress(ctx)
			return retry.After(time.Second, errRunning)
		})
		assert.Equal(t, retry.Unsafe, asError(t, err).Reason)
		assert.Len(t, write.times, 1)
	})
	assert.NotPanics(t, func() { retry.Progress(t.Context()) })
}

var errRunning = errors.New("still running")

func TestPollingReadsAsPolling(t *testing.T) {
	inBubble(t, "50 jobs", func(t *testing.T) {
		var log eventLog
		r := newRetrier(t, retry.Config{OnEvent: log.add, Budget: quota.Budget{MaxTokens: 2, TokenRatio: 0.1}})
		began := time.Now()
		var jobs sync.WaitGroup
		for range 50 {
			jobs.Go(func() {
				assert.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
					if time.Since(began) >= 10*time.Minute {
						return nil
					}
					retry.Progress(ctx)
					return retry.After(5*time.Second, errRunning)
				}, retry.Method("export")))
			})
		}
		jobs.Wait()
		assert.Equal(t, 10*time.Minute, time.Since(began))
		assert.Subset(t, []retry.EventKind{retry.EventAttempt, retry.EventPoll, retry.EventSuccess}, log.kinds())
		assert.Contains(t, log.kinds(), retry.EventPoll)
		assert.Zero(t, r.Usage().Targets[0].Failures)
	})
	inBubble(t, "out of time", func(t *testing.T) {
		err := newRetrier(t, retry.Config{MaxElapsed: time.Minute}).Do(t.Context(), func(ctx context.Context) error {
			retry.Progress(ctx)
			return retry.After(100*time.Millisecond, errRunning)
		})
		require.ErrorIs(t, err, errRunning)
		require.ErrorContains(t, err, "stopped polling: no time left")
	})
}
