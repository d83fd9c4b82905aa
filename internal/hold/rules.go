package hold

import (
	"math"
	"time"

	"github.com/retry/retry/internal/wait"
)

// Rule 1: a hold takes only time that the caller can spare.

// ownTimeFrom returns when the time begins that a hold may not take from a call.
// A caller that accepts only short waits from a server has none to spare.
func ownTimeFrom(since, deadline wait.Instant, maxWait time.Duration) wait.Instant {
	switch {
	case maxWait <= ownTime:
		return wait.LongAgo
	case deadline == wait.Never:
		return wait.Never
	}
	return deadline - max(ownTime, (deadline-since)/2)
}

// yields reports whether the hold leaves calls their own time. It doesn't while
// the server is timing out, when more calls would only lengthen its queue, or
// as an open circuit breaker.
func (h *hold) yields() bool {
	switch s := h.control.state.(type) {
	case *probing:
		return s.cause != TimedOut && !h.breaker
	case *draining:
		return !s.slow
	}
	return true
}

// exempt reports whether an attempt goes without waiting for a turn.
func (h *hold) exempt(now wait.Instant, call *Call, ownTime bool) bool {
	switch {
	case is[*resting](h.control.state) && !call.queued, h.frees(call):
		return true
	case !ownTime || !h.yields():
		return false
	}
	// A retry waits only while nothing gets through, when it would be spent in vain.
	return !call.Retry || !is[*probing](h.control.state) || h.evidence.servedAt >= min(call.failedAt, now-stallTime)
}

// CatchUp takes a backoff that is longer than the time that the call has left. If it
// would have fitted but for the call's waits in holds, CatchUp shortens it to fit.
func (c *Call) CatchUp(backoff, left time.Duration) time.Duration {
	if left <= 0 || backoff-left >= c.lost {
		return backoff
	}
	c.lost -= backoff - left/2
	return left / 2
}

// tooSlowFor reports whether a pace won't get through its queue before a call's own
// time. Waiting would then only leave the call less time for its retries.
func (h *hold) tooSlowFor(now, ownFrom wait.Instant) bool {
	p, ok := h.control.state.(*pacing)
	return ok && now < ownFrom && ownFrom < wait.Never && float64(h.queue.len()) > p.rate*(ownFrom-now).Seconds()
}

// Rule 2: unavailable is not a rate. Only [probing.open] starts a first pace, and
// only after throttling.

// stalled is the only evidence on which an outage starts a hold.
func (d *detector) stalled(now wait.Instant) bool {
	return now-d.runSince >= stallTime && d.unlikelyRun(minRun)
}

// frees reports whether a call is new and came after an outage's first success.
func (h *hold) frees(call *Call) bool {
	d, ok := h.control.state.(*draining)
	return ok && !d.relapsed && !call.Retry && !call.queued
}

// Rule 3: a pace has to earn its keep.

// futile reports whether the pace saves too few refusals, or costs too many successes.
func (p *pacing) futile(c *controller) bool {
	return c.losses >= maxLosses || p.rate < max(p.floor, slowestRate)
}

// Rule 4: nobody starves. [queue.pick] gives turns to the oldest call, and the
// engine does not count a probe as one of a call's attempts, unless it may make only one.

// reserve returns how long everyone waits before a call's turn, so that a quota
// of tokens saves up for a call that is larger than the rest.
func (h *hold) reserve(call *Call) time.Duration {
	p, ok := h.control.state.(*pacing)
	if !ok || call.failures < reserveAfter || call.pacedFailures == 0 {
		return 0
	}
	var pause float64
	if call.stated > statedRounding && !h.waitedOut(call) {
		// The server stated what was still missing after the last pause.
		pause = (call.reserved + call.stated).Seconds()
	}
	if n := call.pacedFailures - reserveAfter; n > 0 {
		pause = max(pause, math.Pow(reserveGrowth, float64(n))/p.rate)
	}
	if pause > longestGap.Seconds() {
		return 0 // It may never fit, and must not stop the others for good.
	}
	return seconds(pause)
}

// waitedOut reports whether everyone has waited since a call was told to. A window refuses
// many calls at once, and one such wait does for all of them. A large call will be refused again.
func (h *hold) waitedOut(call *Call) bool {
	w := &h.control.window
	return w.openedAt > call.failedAt && 2*w.shut > call.stated || call.pacedFailures == 1 && h.reservedAt > call.failedAt
}

// dueAt returns when a call would have given up by itself: a whole schedule
// after it came or after the latest success, so a queue that moves keeps everyone.
// The call is refused once an attempt that left after that has failed.
func (h *hold) dueAt(call *Call) wait.Instant {
	retries, stated := float64(call.Schedule.Retries), h.longestStated.Seconds()
	waits := max(call.Schedule.Waits.Seconds()+min(retries, 1)*stated, retries*stated)
	lasts := waits + retries*h.control.lag.Seconds()
	if lasts >= wait.Never.Seconds()/2 {
		return wait.Never
	}
	return max(call.since, h.evidence.servedAt) + seconds(lasts)
}
