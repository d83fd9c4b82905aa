// Package clock is the library's source of time. [Real] is the default, and also works under
// testing/synctest. Use a [Fake] where a test has to step time itself:
//
//	var fake clock.Fake
//	r, err := retry.New(retry.Config{Clock: &fake})
//	// Start a call in a goroutine, then:
//	waited, err := fake.AdvanceToNext(ctx) // Ends its first wait.
package clock

import "time"

// Clock tells the time and makes timers. Its methods match package time's
// functions of the same names and must be safe for concurrent use.
type Clock interface {
	Now() time.Time
	Since(t time.Time) time.Duration
	NewTimer(d time.Duration) Timer
	AfterFunc(d time.Duration, f func()) Timer
}

// Timer behaves like [time.Timer]: after Stop or Reset returns, no earlier
// tick is received. C is nil for a timer made by AfterFunc.
type Timer interface {
	C() <-chan time.Time
	Stop() bool
	Reset(d time.Duration) bool
}

// Real is the Clock of package time.
type Real struct{}

// Now calls [time.Now].
func (Real) Now() time.Time { return time.Now() }

// Since calls [time.Since], which costs about half as much as Now.
func (Real) Since(t time.Time) time.Duration { return time.Since(t) }

// NewTimer calls [time.NewTimer].
func (Real) NewTimer(d time.Duration) Timer { return realTimer{time.NewTimer(d)} }

// AfterFunc calls [time.AfterFunc].
func (Real) AfterFunc(d time.Duration, f func()) Timer { return realTimer{time.AfterFunc(d, f)} }

type realTimer struct{ *time.Timer }

func (t realTimer) C() <-chan time.Time { return t.Timer.C }
