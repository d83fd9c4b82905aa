package backoff_test

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/backoff"
)

var almostOne = math.Nextafter(1, 0)

func TestDefaultsDoubleFromOneSecondToThirtyTwo(t *testing.T) {
	for attempt, ms := range []int64{1250, 2250, 4250, 8250, 16250, 32000, 32000} {
		assert.Equal(t, time.Duration(ms)*time.Millisecond, backoff.Exponential{}.Delay(attempt, 0.25))
	}
}

// exact is min(Max, Initial·Multiplier^attempt + u·Jitter) in rational numbers.
func exact(e backoff.Exponential, attempt int, u float64) time.Duration {
	sum := big.NewRat(int64(e.Initial), 1)
	for range attempt {
		sum.Mul(sum, new(big.Rat).SetFloat64(e.Multiplier))
	}
	sum.Add(sum, new(big.Rat).Mul(new(big.Rat).SetFloat64(u), big.NewRat(int64(e.Jitter), 1)))
	if sum.Cmp(big.NewRat(int64(e.Max), 1)) >= 0 {
		return e.Max
	}
	return time.Duration(new(big.Int).Quo(sum.Num(), sum.Denom()).Int64())
}

func TestDelayMatchesExactArithmetic(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	anyDuration := func() time.Duration { return time.Duration(max(1, rng.Int64()>>rng.IntN(63))) }
	for range 2000 {
		a, b := anyDuration(), anyDuration()
		e := backoff.Exponential{Initial: min(a, b), Max: max(a, b), Jitter: anyDuration(), Multiplier: 2}
		attempt, u := rng.IntN(70), rng.Float64()
		require.Equal(t, exact(e, attempt, 0), e.Delay(attempt, 0), "%+v, attempt %d", e, attempt)

		e.Multiplier = []float64{2, 1, 1.3, 3, 0.5}[rng.IntN(5)]
		want := exact(e, attempt, u)
		require.InDelta(t, want, e.Delay(attempt, u), 2+float64(want)*1e-13, "%+v, attempt %d, u %v", e, attempt, u)
	}
}

func TestExtremeArgumentsStayWithinTheCap(t *testing.T) {
	for _, spread := range []backoff.Spread{backoff.Additive, backoff.Full, backoff.Equal, backoff.None} {
		for _, e := range []backoff.Exponential{
			{Max: 32 * time.Second},
			{Initial: 1, Max: 1},
			{Initial: 1, Max: math.MaxInt64},
			{Initial: math.MaxInt64, Max: math.MaxInt64, Jitter: math.MaxInt64},
			{Max: time.Minute, Multiplier: 1e300},
			{Initial: time.Hour, Max: time.Second},
		} {
			e.Spread = spread
			for _, attempt := range []int{math.MinInt, -1, 0, 34, 62, 63, 64, math.MaxInt} {
				for _, u := range []float64{0, almostOne, 1, -1, 7, math.NaN(), math.Inf(1)} {
					d := e.Delay(attempt, u)
					require.True(t, d >= 0 && d <= e.Max, "%+v, attempt %d, u %v: %v", e, attempt, u, d)
				}
			}
		}
	}
	assert.Equal(t, 32*time.Second, backoff.Exponential{}.Delay(math.MaxInt, 0))
	assert.Equal(t, time.Second, backoff.Exponential{}.Delay(-1, 0))
	assert.Equal(t, 8*time.Nanosecond, backoff.Exponential{Initial: 1, Spread: backoff.None}.Delay(3, 0.9))
	assert.EqualValues(t, int64(math.MaxInt64), backoff.Exponential{Initial: math.MaxInt64, Spread: backoff.Proportional}.Delay(1, almostOne))
}

func TestEachSpreadCoversItsRange(t *testing.T) {
	for spread, want := range map[backoff.Spread][2]time.Duration{
		backoff.Additive:     {10 * time.Second, 15 * time.Second},
		backoff.Full:         {0, 10 * time.Second},
		backoff.Equal:        {5 * time.Second, 10 * time.Second},
		backoff.Proportional: {8 * time.Second, 12 * time.Second},
		backoff.None:         {10 * time.Second, 10*time.Second + 1},
	} {
		e := backoff.Exponential{Initial: 5 * time.Second, Spread: spread}
		assert.Equal(t, want, [2]time.Duration{e.Delay(1, 0), e.Delay(1, almostOne) + 1}, "spread %d", spread)
	}
}

func TestInvalidFieldIsNamedAndGetsItsDefault(t *testing.T) {
	require.NoError(t, backoff.Exponential{}.Validate())
	for field, bad := range map[string][]backoff.Exponential{
		"Initial":    {{Initial: -1}},
		"Max":        {{Max: -1}},
		"Jitter":     {{Jitter: -1}},
		"Multiplier": {{Multiplier: -1}, {Multiplier: math.NaN()}, {Multiplier: math.Inf(1)}},
		"Spread":     {{Spread: 99}},
	} {
		for _, e := range bad {
			require.ErrorContains(t, e.Validate(), field+" is ")
			assert.Equal(t, 4500*time.Millisecond, e.Delay(2, 0.5), "%+v", e)
		}
	}
	require.ErrorContains(t, backoff.Exponential{Initial: 2, Max: 1}.Validate(), "Max is ")
}

func TestDelayAllocatesNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10, func() { backoff.Exponential{Multiplier: 1.3}.Delay(3, 0.5) }))
}
