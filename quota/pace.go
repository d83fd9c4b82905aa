package quota

import (
	"math"
	"time"
)

// pace is the state of the pacing phase. Each round starts a little below the
// rate that the server took in the last and speeds up until a refusal ends it.
// The server has nothing saved up at either end, so a round measures its rate.
type pace struct {
	// rate is what the last round measured, and peak the pace at its end, a second.
	rate, peak float64
	// A round that began at since is expected to last about length.
	since  instant
	length time.Duration
	nextAt instant

	taken int
	// refusals counts those in a row. surprises counts the rounds in a row that
	// ended below a rate that the server had just taken.
	refusals, surprises int
}

const maxSurprises = 3

func newPace(now instant, rate float64, lag time.Duration) pace {
	p := pace{rate: rate, peak: rate}
	p.length = p.shortestRound(lag)
	p.restart(now)
	return p
}

func (p *pace) shortestRound(lag time.Duration) time.Duration {
	return max(firstGap, 4*lag, 8*p.interval())
}

func (p *pace) interval() time.Duration { return time.Duration(float64(time.Second) / p.rate) }

func (p *pace) restart(now instant) {
	p.since, p.taken, p.refusals = now, 0, 0
	p.nextAt = now + p.interval()
}

// rateAt is the pace: flat near the measured rate, where the limit probably is,
// and then ever steeper, in case it was lifted.
func (p *pace) rateAt(now instant) float64 {
	x := float64(now-p.since) / float64(p.length)
	surge := 0.25 * x * x * x * x
	if x > 1 {
		surge = 0.25 * math.Exp(min(4*(x-1), 30))
	}
	return p.rate*(0.95+0.05*min(x, 1)+surge) + max(p.peak-1.25*p.rate, 0)*min(x, 1)
}

func (p *pace) sent(now instant) {
	// Timers are coarse, so a fast pace may catch up a little.
	p.nextAt = max(p.nextAt, now-2*time.Millisecond) + time.Duration(float64(time.Second)/p.rateAt(now))
}

func (p *pace) accepted(sentAt instant) {
	if sentAt >= p.since {
		p.taken++
		p.refusals = 0
	}
}

// paceRefused ends a round.
func (c *control) paceRefused(now instant, g grant) {
	p := &c.pace
	if g.sentAt < p.since {
		return // It left before the pace was last corrected.
	}
	// Those sent before it are still in flight if successes are slow.
	taken := p.taken
	for _, l := range c.leases[:max(g.number-c.firstLease, 0)] {
		if l.open && l.sentAt >= p.since {
			taken++
		}
	}
	refusals := p.refusals + 1
	if taken == 0 && refusals > 1 {
		c.close(now, g.sentAt)
		return
	}
	if taken > 0 {
		measured := float64(taken) / (g.sentAt - p.since).Seconds()
		if p.surprises++; p.rateAt(g.sentAt) >= p.rate {
			p.surprises = 0
		}
		p.peak, p.rate = p.rateAt(g.sentAt), min(measured, p.rateAt(g.sentAt))
		// Rounds lengthen while they agree, within the share of the trouble's
		// age that noticing its end may take.
		p.length = min(2*p.length, max(2*time.Second, (now-c.began)/ageShare))
		if p.peak > 1.5*p.rate {
			p.length = 0
		}
		p.length = max(p.length, p.shortestRound(c.lag))
	}
	if p.surprises >= maxSurprises {
		// Slowing down doesn't stop these refusals, so they are not a rate limit's.
		c.ramp.tolerance *= 2
		c.startRamp(0, c.lag)
		c.ramp.window += p.rate * c.lag.Seconds()
		return
	}
	p.restart(now)
	p.refusals = refusals
}
