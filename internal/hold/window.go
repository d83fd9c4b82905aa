package hold

import (
	"math"
	"time"

	"github.com/retry/retry/internal/wait"
)

// window is a quota that opens, serves some attempts and stays shut for a while.
type window struct {
	// served attempts have been taken since openedAt, and the pace cut so many times.
	openedAt     wait.Instant
	served, cuts int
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
	if left <= 0 {
		return min(usual, max(-left, least))
	}
	gap := min(max(seconds(approach*left.Seconds()), least), w.shut)
	if w.spent() || failures >= barrenRefusals && 2*w.served >= w.size {
		return gap
	}
	return min(gap, usual)
}

// reopen starts the next window.
func (w *window) reopen(at wait.Instant, shut time.Duration) {
	*w = window{openedAt: at, served: 1, size: w.served, shut: shut, period: at - w.openedAt}
}

// pace returns the rate and the step to use the window up with.
func (w *window) pace() (rate, step float64) {
	if w.size < minWindow {
		return startRate, maxStep // The hold began when the last one was spent.
	}
	period := w.period.Seconds()
	return max(windowStart*float64(w.size)/period, startRate), max(windowSteps/period, windowStep)
}
