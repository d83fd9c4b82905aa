package gate

import (
	"cmp"
	"time"
)

func (c *control) enter(p phase) {
	c.phase, c.epoch = p, c.epoch+1
	c.firstLease += len(c.leases)
	c.leases, c.inFlight = nil, 0
}

// close starts holding, as the attempt sent at refusedAt found the server dry.
func (c *control) close(now, refusedAt instant) {
	c.probing = probing{
		since: now, sentAt: now, failedAt: longAgo,
		cycle: refusedAt - c.dryAt, wasPacing: c.phase == pacing,
	}
	rate := max(c.pace.rate, c.pace.proven)
	if c.phase == ramping {
		rate = float64(c.admitted) / max(now-c.openedAt, c.lag).Seconds()
	}
	c.dryAt = refusedAt
	c.enter(held)
	if c.challenge.due(now) && !c.timingOut {
		c.startChallenge(now, rate)
	}
}

// open lets callers back, as the probe sent at probedAt got through.
func (c *control) open(now, probedAt instant, latency time.Duration) {
	p, m := &c.probing, &c.memory
	closedFor, sinceOpened := probedAt-p.since, probedAt-c.openedAt
	lag := cmp.Or(c.lag, min(latency, usualLag))
	promptly, promptBefore := p.failedAt == longAgo && closedFor <= busyGap, c.openedPromptly
	c.delayedAt, c.freshRefused, c.retryServed, c.openedPromptly = now, 0, false, promptly
	switch {
	case c.timingOut || c.challenge.scattered():
		// Only the ramp keeps a server's queue short, or puts up with refusals.
		*m = memory{}
		c.startRamp(closedFor, lag)
	case p.wasPacing && closedFor <= max(time.Second, 4*c.pace.interval(), 2*lag):
		c.startPace(now, c.pace)
	case p.wasPacing || c.admitted == 0:
		c.remember(probedAt)
		c.startRamp(closedFor, lag)
	case c.admitted <= trickle && 0 < m.size && m.size <= trickle,
		c.lag > slowLag && sinceOpened < shortWindow*c.lag:
		c.startPace(now, newPace(float64(c.admitted)/sinceOpened.Seconds(), c.admitted, lag))
	case m.sure && sinceOpened < m.period/2:
		// This is still the same window: a sliding one frees its places in the
		// order that they were taken.
		c.startRamp(m.period, lag)
		return
	case closedFor < p.cycle/2 || promptly && promptBefore && !m.sure:
		// A window is seen to stay shut for most of its cycle, so this refills steadily.
		rate := float64(c.admitted) / p.cycle.Seconds()
		if p.failedAt == longAgo {
			// That is too low if the server had long been full.
			rate = max(rate, 1/max(closedFor, firstGap).Seconds())
		}
		c.startPace(now, newPace(rate, c.admitted, lag))
	default:
		c.remember(probedAt)
		c.startRamp(closedFor, lag)
	}
	c.admitted, c.openedAt = 0, probedAt
}
