package fuzz_test

import (
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/backoff"
)

func FuzzDelay(f *testing.F) {
	f.Add(int64(time.Second), int64(32*time.Second), int64(0), 2.0, uint8(0), 5, 0.5)
	f.Add(int64(1), int64(math.MaxInt64), int64(math.MaxInt64), 1.3, uint8(3), 63, 0.999)
	f.Add(int64(-1), int64(-1), int64(-1), math.NaN(), uint8(9), math.MaxInt, math.Inf(1))
	f.Fuzz(func(t *testing.T, initial, limit, jitter int64, multiplier float64, spread uint8, attempt int, u float64) {
		e := backoff.Exponential{
			Initial: time.Duration(initial), Max: time.Duration(limit), Jitter: time.Duration(jitter),
			Multiplier: multiplier, Spread: backoff.Spread(spread),
		}
		d := e.Delay(attempt, u)
		require.GreaterOrEqual(t, d, e.Delay(attempt, 0), "a larger draw never shortens the delay")
		require.GreaterOrEqual(t, e.Delay(attempt, 0), time.Duration(0))
		if e.Max > 0 && e.Spread != backoff.Proportional {
			require.LessOrEqual(t, d, e.Max)
		}
		if (multiplier == 0 || multiplier >= 1.01) && attempt < math.MaxInt {
			require.LessOrEqual(t, e.Delay(attempt, 0), e.Delay(attempt+1, 0), "steps never shrink")
		}
	})
}
