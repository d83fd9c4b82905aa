package hold

import (
	"cmp"
	"time"

	"github.com/retry/retry/internal/wait"
)

// draining lets the backlog of an outage back. The attempts in flight grow with
// each success, as in TCP's slow start, until latency shows a queue at the server.
// A quick refusal shows a server that is keeping up, and changes nothing.
type draining struct {
	since wait.Instant
	// slow says that the server is timing out, as it last did at slowAt. relapsed says
	// that it has done so during a drain, so new calls take turns too.
	slow, relapsed bool
	slowAt         wait.Instant
	// timeouts counts those since the last success.
	timeouts int
	// window is how many attempts may be in flight. Only those numbered above from
	// count, the latest of which left at sentAt.
	window             float64
	flying, sent, from int
	sentAt             wait.Instant

	// baseline is the latency of an idle server, and least the lowest seen.
	baseline, least time.Duration
	samples         int
}

func newDraining(now wait.Instant, slow, relapse bool) *draining {
	return &draining{since: now, slow: slow, slowAt: now, relapsed: slow && relapse, window: firstWindow, sentAt: now}
}

func (d *draining) advance(_ *controller, now wait.Instant, _ bool) (state, wait.Instant) {
	switch {
	case d.flying < int(d.window):
	case now < d.sentAt+slotTime:
		return d, d.sentAt + slotTime
	default:
		if d.flying, d.from = 0, d.sent; !d.slow {
			d.window *= 2
		}
	}
	return d, now
}

func (d *draining) send(_ *controller, now wait.Instant, _ bool) int {
	d.flying, d.sent, d.sentAt = d.flying+1, d.sent+1, now
	return d.sent
}

func (d *draining) settle(_ *controller, now wait.Instant, r result) state {
	if r.state == state(d) && r.number > d.from {
		d.flying--
	}
	switch {
	case r.signal == TimedOut && r.sentAt >= d.since:
		if d.window, d.timeouts = d.window-1, d.timeouts+1; d.timeouts >= relapseRun {
			d.relapse(now, now-r.sentAt)
		}
	case r.signal == Served && r.sentAt > wait.LongAgo:
		d.window, d.timeouts = d.window+d.growth(now-r.sentAt), 0
		if now-d.slowAt > slowTime {
			d.slow, d.relapsed = false, false
		}
	}
	d.window = max(d.window, 1)
	return d
}

// relapse follows a run of attempts that timed out after the given time.
func (d *draining) relapse(now wait.Instant, timeout time.Duration) {
	if !d.relapsed {
		d.baseline = max(d.least, timeout/timeoutShare) // The first samples were taken in a queue.
	}
	d.slow, d.relapsed, d.slowAt = true, true, now
}

// growth returns what a success with this latency adds to the window.
func (d *draining) growth(latency time.Duration) float64 {
	d.least = min(cmp.Or(d.least, latency), latency)
	if d.samples < baselineSamples {
		d.samples++
		d.baseline = max(d.baseline, latency)
	}
	queued := (latency - d.baseline).Seconds() / (queueShare*d.baseline.Seconds() + queueDelay.Seconds())
	return min(max(1-queued, -mostShrink), 1)
}
