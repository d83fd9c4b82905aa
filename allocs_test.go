//go:build !race

package retry_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/quota"
)

func TestAllocations(t *testing.T) {
	plain := newRetrier(t, retry.Config{MaxAttempts: 4, Backoff: backoff.Exponential{Initial: 1, Max: 1}})
	limited := newRetrier(t, retry.Config{Limits: []quota.Limit{{Count: 1 << 40, Per: time.Hour}}})
	failTimes := func(r *retry.Retrier, n int, opts ...retry.Option) error {
		return r.Do(t.Context(), func(context.Context) error {
			if n--; n >= 0 {
				return errFlaky
			}
			return nil
		}, opts...)
	}
	// Each attempt takes one, for the context through which nested calls report.
	for name, tc := range map[string]struct {
		call func() error
		most float64
	}{
		"no Retrier":     {func() error { return failTimes(nil, 0) }, 1},
		"Retrier":        {func() error { return failTimes(plain, 0) }, 1},
		"declared limit": {func() error { return failTimes(limited, 0) }, 1},
		"three failures": {func() error { return failTimes(plain, 3) }, 6},
		"value and options": {func() error {
			_, err := retry.DoValue(t.Context(), func(context.Context) (string, error) { return "value", nil },
				retry.Using(plain), retry.Key("model"), retry.Cost(3))
			return err
		}, 1},
	} {
		var err error
		assert.LessOrEqual(t, testing.AllocsPerRun(100, func() { err = tc.call() }), tc.most, name)
		assert.NoError(t, err, name)
	}
}
