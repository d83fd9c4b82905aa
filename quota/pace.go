package quota

import "time"

// pace is the state of the pacing phase. Each round starts a little below the
// rate that the server took in the last and speeds up until refusals end it.
// The server has nothing saved up at either end, so a round measures its rate.
type pace struct {
	// rate is what the last round measured, and peak the pace at its end, a second.
	rate, peak float64
	// A round that began at since is expected to last about length.
	since  instant
	length time.Duration
	nextAt instant

	taken, refused int
	// lastTakenAt is when the latest attempt that was taken was sent.
	lastTakenAt instant
	// noise is how many refusals a round allows for each success. It grows while
	// slowing down fails to stop them.
	noise float64
}

func newPace(now instant, rate float64, lag time.Duration) pace {
	p := pace{rate: rate, peak: rate}
	p.length = p.shortestRound(lag)
	p.restart(now)
	return p
}

func (p *pace) shortestRound(lag time.Duration) time.Duration {
	return max(firstGap, lag, 2*p.interval())
}

func (p *pace) interval() time.Duration { return time.Duration(float64(time.Second) / p.rate) }

func (p *pace) restart(now instant) {
	p.since, p.lastTakenAt, p.taken, p.refused = now, now, 0, 0
	p.nextAt = now + p.interval()/2
}

// rateAt is the pace. It is flat near the measured rate, where the limit
// probably is. Whatever the server takes beyond that speeds it up further, so
// it grows exponentially once a limit is lifted.
func (p *pace) rateAt(now instant) float64 {
	x := min(float64(now-p.since)/float64(p.length), 1)
	planned := p.rate*(0.95+0.05*x+0.25*x*x*x*x) + max(p.peak-1.25*p.rate, 0)*x
	surplus := float64(p.taken) - 1 - p.rate/(1+p.noise)*(p.lastTakenAt-p.since).Seconds()
	return planned + 4*max(surplus, 0)/p.length.Seconds()
}

func (p *pace) sent(now instant) {
	// Timers are coarse, so a fast pace may catch up a little.
	p.nextAt = min(max(p.nextAt, now-2*time.Millisecond), now) + time.Duration(float64(time.Second)/p.rateAt(now))
}

func (p *pace) accepted(sentAt instant) {
	if sentAt >= p.since {
		p.taken++
		p.lastTakenAt = max(p.lastTakenAt, sentAt)
	}
}

// paceRefused ends the round, unless it can put the refusal down to noise.
func (c *control) paceRefused(now instant, g grant) {
	p := &c.pace
	if g.sentAt < p.since {
		return // It left before the pace was last corrected.
	}
	// Those sent before it are still in flight if successes are slow.
	taken := float64(p.taken)
	for _, l := range c.leases[:max(g.number-c.firstLease, 0)] {
		if l.open && l.sentAt >= p.since {
			taken++
		}
	}
	p.refused++
	switch refused := float64(p.refused); {
	case refused <= p.noise*(taken+noiseHeadStart):
		return
	case taken == 0 && refused > 2:
		c.close(now, g.sentAt)
		return
	case taken == 0:
		p.nextAt = min(p.nextAt, now+p.interval()/2)
		return
	}

	peak := p.rateAt(g.sentAt)
	measured := (min(taken*(1+p.noise), taken+float64(p.refused)-1) + 0.4) / (g.sentAt - p.since).Seconds()
	if peak < p.rate {
		// A rate limit would not refuse a pace that it has just taken.
		p.noise = min(max(2*p.noise, leastNoise), mostNoise)
		measured = max(measured, 0.9*p.rate)
	} else {
		p.noise *= 0.9
	}
	p.rate = min(measured, peak)
	p.peak = min(peak, 4*p.rate)
	// Rounds lengthen while they agree, within the share of the trouble's age
	// that noticing its end may take.
	p.length = min(2*p.length, max(2*time.Second, 16*p.interval(), (now-c.began)/ageShare))
	if p.peak > 2*p.rate {
		p.length /= 4
	}
	p.length = max(p.length, p.shortestRound(c.lag))
	p.restart(now)
}

const (
	leastNoise, mostNoise = 0.06, 8
	// noiseHeadStart lets a noisy round survive bad luck in its first calls.
	noiseHeadStart = 8
)
