package clock

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

// Fake is a Clock that moves only when told to. The zero value is ready to use
// and stands at the start of 2000, UTC. It is safe for concurrent use.
type Fake struct {
	mu      sync.Mutex
	elapsed time.Duration
	pending []*fakeTimer // by due time, then by when they were set
	added   chan struct{}
}

var fakeEpoch = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// Now returns the fake time.
func (f *Fake) Now() time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	return fakeEpoch.Add(f.elapsed)
}

// Since returns the fake time that has passed since t.
func (f *Fake) Since(t time.Time) time.Duration { return f.Now().Sub(t) }

// NewTimer returns a timer that ticks once the clock has moved by d.
func (f *Fake) NewTimer(d time.Duration) Timer {
	t := &fakeTimer{clock: f, ticks: make(chan time.Time, 1)}
	t.Reset(d)
	return t
}

// AfterFunc calls fn from Advance once the clock has moved by d. If d is not
// positive, it calls fn at once in a goroutine.
func (f *Fake) AfterFunc(d time.Duration, fn func()) Timer {
	t := &fakeTimer{clock: f, fn: fn}
	t.Reset(d)
	return t
}

// Advance moves the clock by d and fires the timers that fall due, in order.
func (f *Fake) Advance(d time.Duration) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.advanceTo(f.after(d))
}

// after returns what f.elapsed will be in d. It stops at the longest Duration, so that a timer set
// to "never" does not overflow.
func (f *Fake) after(d time.Duration) time.Duration {
	return f.elapsed + min(d, math.MaxInt64-f.elapsed)
}

// advanceTo needs f.mu, which it releases while a timer's function runs.
func (f *Fake) advanceTo(end time.Duration) {
	for len(f.pending) > 0 && f.pending[0].due <= end {
		t := f.pending[0]
		f.pending = slices.Delete(f.pending, 0, 1)
		f.elapsed = max(f.elapsed, t.due)
		if t.fn == nil {
			t.ticks <- fakeEpoch.Add(f.elapsed)
			continue
		}
		f.runUnlocked(t.fn)
	}
	f.elapsed = max(f.elapsed, end)
}

func (f *Fake) runUnlocked(fn func()) {
	f.mu.Unlock()
	defer f.mu.Lock() // If fn panics, the caller's deferred Unlock still runs.
	fn()
}

// AdvanceToNext blocks until a timer is pending, moves the clock to the
// earliest one and returns how far it moved. It fails only if ctx ends first.
func (f *Fake) AdvanceToNext(ctx context.Context) (time.Duration, error) {
	for {
		f.mu.Lock()
		if len(f.pending) > 0 {
			defer f.mu.Unlock()
			d := f.pending[0].due - f.elapsed
			f.advanceTo(f.pending[0].due)
			return d, nil
		}
		if f.added == nil {
			f.added = make(chan struct{})
		}
		added := f.added
		f.mu.Unlock()
		select {
		case <-added:
		case <-ctx.Done():
			return 0, ctx.Err()
		}
	}
}

type fakeTimer struct {
	clock *Fake
	due   time.Duration
	ticks chan time.Time
	fn    func()
}

func (t *fakeTimer) C() <-chan time.Time { return t.ticks }

func (t *fakeTimer) Stop() bool {
	t.clock.mu.Lock()
	defer t.clock.mu.Unlock()
	return t.stopLocked()
}

func (t *fakeTimer) stopLocked() bool {
	select {
	case <-t.ticks:
		return true
	default:
	}
	i := slices.Index(t.clock.pending, t)
	if i >= 0 {
		t.clock.pending = slices.Delete(t.clock.pending, i, i+1)
	}
	return i >= 0
}

func (t *fakeTimer) Reset(d time.Duration) bool {
	f := t.clock
	f.mu.Lock()
	defer f.mu.Unlock()
	wasPending := t.stopLocked()
	switch {
	case d <= 0 && t.fn != nil:
		go t.fn()
	case d <= 0:
		t.ticks <- fakeEpoch.Add(f.elapsed)
	default:
		t.due = f.after(d)
		i := slices.IndexFunc(f.pending, func(p *fakeTimer) bool { return p.due > t.due })
		if i < 0 {
			i = len(f.pending)
		}
		f.pending = slices.Insert(f.pending, i, t)
		if f.added != nil {
			close(f.added)
			f.added = nil
		}
	}
	return wasPending
}
