package gate

import "time"

const (
	// firstGap is the wait before a hold's first probe.
	firstGap = 250 * time.Millisecond
	// busyGap is the longest gap while new calls keep coming: they may differ
	// from the refused ones in a way that can't be seen.
	busyGap = 2 * time.Second
	// One in arrivalsPerProbe of them probes, if that is sooner.
	arrivalsPerProbe = 64
	// Otherwise gaps grow to an eighth of the trouble's age, so noticing its
	// end adds at most that share to it, and up to longestGap.
	ageShare   = 8
	longestGap = 32 * time.Second
)

// probing is the state of the held phase.
type probing struct {
	since instant
	// sentAt and failedAt are when the latest probe, and the latest that
	// failed, were sent.
	sentAt, failedAt instant
	// arrivals counts the new calls since the latest probe.
	arrivals int
	// cycle is the time from the refusal before the last release to the one
	// that ended it.
	cycle     time.Duration
	wasPacing bool
}

func (p *probing) fail(sentAt instant) { p.failedAt = max(p.failedAt, sentAt) }

// memory is what the last release showed of a quota's window.
type memory struct {
	// size is how many attempts a window admits. statedSize stands in for it
	// until one has been counted.
	size, statedSize int
	// period is when to look for the next window, from the start of a release.
	period time.Duration
	// sure says that the server was seen to stay shut for most of the period.
	sure bool
	// trim is the share that comes off period when it proves long enough.
	trim float64
}

func (c *control) noteArrival(now instant) {
	// Calls that were in flight when the hold began bring others for a moment.
	if c.phase == held && now > c.probing.since+4*c.lag {
		c.probing.arrivals++
	}
}

func (c *control) nextProbe(urgentAt instant) instant {
	p, m := &c.probing, &c.memory
	last := p.sentAt
	if last == longAgo {
		return last
	}
	gap := min(max((last-c.began)/ageShare, time.Second), longestGap)
	if foreseen := m.sure && c.admitted >= m.size*15/16 && c.admitted > 0; !foreseen && c.statedUntil <= last+busyGap {
		gap = min(gap, max(last-p.since, firstGap))
	}
	switch {
	case p.arrivals >= arrivalsPerProbe:
		gap = firstGap
	case p.arrivals > 0:
		gap = min(gap, busyGap)
	}
	next := min(last+gap, max(urgentAt, last+min(gap, busyGap)))

	expected := never
	if c.statedUntil > last {
		expected = max(c.statedUntil, last+firstGap)
	}
	if due := c.openedAt + m.period; m.period > 0 && due > last {
		expected = min(expected, due)
	} else if m.period > 0 {
		// The window is overdue, so probably near.
		expected = min(expected, last+max(last-due, m.period/50, c.lag))
	}
	if expected < next+gap/2 && urgentAt >= expected && gap > busyGap {
		return expected // One probe serves for both.
	}
	return min(next, expected)
}

// remember learns from a window that opened for the probe sent at probedAt.
func (c *control) remember(probedAt instant) {
	p, m := &c.probing, &c.memory
	if !c.throttled {
		*m = memory{}
		return
	}
	if m.size = c.admitted; p.wasPacing || c.admitted == 0 {
		m.size = m.statedSize
	}
	elapsed := probedAt - c.openedAt
	const leastTrim, mostTrim = 0.01, 0.25
	switch onTime := m.period > 0 && elapsed >= m.period; {
	case p.wasPacing:
		m.period, m.sure = 0, p.failedAt > longAgo
	case p.failedAt > longAgo && (!onTime || p.failedAt >= c.openedAt+m.period):
		// It opened between the last two probes.
		m.period, m.sure, m.trim = elapsed-(probedAt-p.failedAt)/2, true, leastTrim
	default:
		// It may have opened sooner, so look a little earlier each time.
		m.sure = p.failedAt > longAgo || m.sure && onTime && m.trim < mostTrim
		m.trim = max(m.trim, leastTrim)
		m.period = elapsed - time.Duration(m.trim*float64(elapsed))
		m.trim = min(2*m.trim, mostTrim)
	}
}
