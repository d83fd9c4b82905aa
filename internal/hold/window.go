package hold

import (
	"math"
	"time"

	"github.com/retry/retry/internal/wait"
)

// window is a quota that opens, serves some attempts and stays shut for a while.
type window struct {
	// served attempts have been taken since openedAt.
	openedAt wait.Instant
	served   int
	// The window before took size attempts, was shut for shut, and lasted period,
	// which is 0 if there was none.
	size         int
	shut, period time.Duration
}

// spent reports whether the window has served about as many as the last.
func (w *window) spent() bool {
	return w.size >= minWindow && math.Abs(float64(w.served-w.size)) <= sizeShare*float64(w.size)
}

// gap returns the wait from a probe at last to the next, in place of the usual
// one, after so many have failed. A quota that was refused early, as a sliding
// window may be, is likely to be short only for a moment.
func (w *window) gap(last wait.Instant, usual time.Duration, failures int) time.Duration {
	left, least := w.openedAt+w.period-last, seconds(periodShare*w.period.Seconds())
	switch {
	case left <= 0:
		return min(usual, max(-left, least))
	case w.spent() || failures >= barrenRefusals && 2*w.served >= w.size:
		return min(max(seconds(approach*left.Seconds()), least), w.shut)
	}
	return usual
}

// reopen starts the next window, and returns the rate and the step to use it up with.
func (w *window) reopen(at wait.Instant, shut time.Duration) (rate, step float64) {
	last := *w
	*w = window{openedAt: at, served: 1, size: last.served, shut: shut, period: at - last.openedAt}
	if w.size < minWindow && (last.period == 0 || last.size >= minWindow) {
		return startRate, maxStep // The hold began, or the last probe passed, late in that window.
	}
	size, period := float64(w.size), w.period.Seconds()
	return windowStart * max(size, 1) / period, max(windowSteps/period, windowStep*min(size/largeWindow, 1))
}
