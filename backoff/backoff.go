// Package backoff calculates how long to wait before a retry. Set an [Exponential] as the Backoff
// of a retry.Config, or use it in a loop of your own:
//
//	b := backoff.Exponential{Initial: 100 * time.Millisecond, Max: 5 * time.Second}
//	time.Sleep(b.Delay(attempt, rand.Float64()))
//
// The package keeps no state and reads no clock. The caller passes the random number, so a test can
// reproduce every delay.
package backoff

import (
	"fmt"
	"math"
	"time"

	"github.com/retry/retry/internal/enum"
)

const (
	defaultInitial = time.Second
	defaultMax     = 32 * time.Second
)

// Spread is the kind of jitter, the random part of a delay that keeps callers from retrying
// together. Below, step is Initial·Multiplier^attempt and u is a random number in [0, 1).
type Spread uint8

const (
	// Additive gives min(Max, step + u·Jitter). Delays that reach Max have no jitter.
	Additive Spread = iota
	// Full gives u·min(Max, step).
	Full
	// Equal gives between half and all of min(Max, step).
	Equal
	// Proportional gives min(Max, step) ±20%, as gRPC's built-in retry does.
	// It is the only Spread that can exceed Max.
	Proportional
	// None gives min(Max, step).
	None
)

// String returns the spread as a settings file spells it.
func (s Spread) String() string {
	return enum.Name(s, "additive", "full", "equal", "proportional", "none")
}

// Exponential is a backoff that grows with each attempt: min(Max, Initial·Multiplier^attempt +
// jitter). The zero value waits 1 s, 2 s, 4 s and so on up to 32 s, each with up to 1 s of jitter.
// It is safe for concurrent use.
type Exponential struct {
	// Initial is the first delay, before jitter. The default is 1 s.
	Initial time.Duration
	// Max caps the delay. The default is 32 s, or Initial if that is longer.
	Max time.Duration
	// Multiplier is the factor by which the delay grows with each attempt. The default is 2.
	Multiplier float64
	// Jitter is the most that Additive adds to a delay. The default is Initial. For no jitter, set
	// Spread to None.
	Jitter time.Duration
	// Spread is the kind of jitter. The default is Additive.
	Spread Spread
}

// Delay returns the wait after the given attempt, counted from 0. u is a random number in [0, 1).
//
// Delay never overflows or panics. It clamps an argument that is out of range, and uses the default
// for a field that is negative or not a number. Max applies even if it is less than Initial.
func (e Exponential) Delay(attempt int, u float64) time.Duration {
	initial, limit := e.Initial, e.Max
	if initial <= 0 {
		initial = defaultInitial
	}
	if limit <= 0 {
		limit = max(defaultMax, initial)
	}
	attempt = max(attempt, 0)

	step := limit
	if e.Multiplier > 0 && e.Multiplier != 2 && e.Multiplier <= math.MaxFloat64 {
		step = scale(initial, math.Pow(e.Multiplier, float64(attempt)), limit)
	} else if initial <= limit>>attempt {
		step = initial << attempt
	}

	switch e.Spread {
	case Full:
		return scale(step, u, step)
	case Equal:
		return step - step/2 + scale(step/2, u, step/2)
	case Proportional:
		swing := step / 5 * 2
		low := step - step/5
		return low + scale(swing, u, min(swing, math.MaxInt64-low))
	case None:
		return step
	default:
		jitter := e.Jitter
		if jitter <= 0 {
			jitter = initial
		}
		return step + scale(jitter, u, min(jitter, limit-step))
	}
}

// scale returns d·factor within [0, limit], and 0 for NaN.
func scale(d time.Duration, factor float64, limit time.Duration) time.Duration {
	product := float64(d) * factor
	if product >= float64(limit) {
		return limit
	}
	if product > 0 {
		return time.Duration(product)
	}
	return 0
}

// Validate returns an error that starts with the name of the first bad field.
func (e Exponential) Validate() error {
	switch {
	case e.Initial < 0:
		return fmt.Errorf("%s is %v; it must not be negative", "Initial", e.Initial)
	case e.Max < 0:
		return fmt.Errorf("%s is %v; it must not be negative", "Max", e.Max)
	case e.Jitter < 0:
		return fmt.Errorf("%s is %v; for no jitter set Spread to backoff.None", "Jitter", e.Jitter)
	case e.Max > 0 && e.Max < e.Initial:
		return fmt.Errorf("%s is %v; it must be at least Initial, %v", "Max", e.Max, e.Initial)
	case e.Multiplier < 0 || math.IsNaN(e.Multiplier) || math.IsInf(e.Multiplier, 0):
		return fmt.Errorf("%s is %v; it must be a positive number", "Multiplier", e.Multiplier)
	case e.Spread > None:
		return fmt.Errorf("%s is %d; it must be one of the backoff.Spread constants", "Spread", e.Spread)
	}
	return nil
}
