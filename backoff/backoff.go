// Package backoff calculates how long to wait before a retry. It keeps no
// state, reads no clock and draws no random numbers: the caller passes the
// attempt and the draw, so every delay can be reproduced.
package backoff

import (
	"fmt"
	"math"
	"time"
)

const (
	defaultInitial = time.Second
	defaultMax     = 32 * time.Second
)

// Spread says how the random draw u varies the step, Initial·Multiplier^attempt.
type Spread uint8

const (
	// Additive gives min(Max, step + u·Jitter). It has no spread at the cap.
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

// Exponential is the schedule min(Max, Initial·Multiplier^attempt + jitter).
// The zero value waits 1 s, 2 s, 4 s and so on up to 32 s, each with up to 1 s
// of jitter. It is safe for concurrent use.
type Exponential struct {
	// Initial is the first step. The default is 1 s.
	Initial time.Duration
	// Max caps the delay. The default is 32 s, or Initial if that is longer.
	Max time.Duration
	// Multiplier grows the step with each attempt. The default is 2.
	Multiplier float64
	// Jitter bounds what Additive adds. The default is Initial.
	Jitter time.Duration
	// Spread is the kind of jitter. The default is Additive.
	Spread Spread
}

// Delay returns the wait after the given attempt, counted from 0, for a random
// draw u in [0, 1). It never overflows or panics: an argument out of range is
// clamped, and a field that is invalid in itself gets its default. Max holds
// even if it is less than Initial.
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
