package gate

import "time"

// pace is the state of the pacing phase. Each round starts a little below the
// rate that the server took in the last and speeds up until refusals end it.
// The server has nothing saved up at either end, so a round measures its rate.
type pace struct {
	// rate is what the last round measured, and peak the pace at its end, a second.
	rate, peak float64
	// proven is the highest rate that the server has certainly taken.
	proven float64
	// A round that began at since is expected to last about length.
	since  instant
	length time.Duration
	lag    time.Duration
	// burst is how many the server had saved up before pacing began.
	burst  float64
	nextAt instant

	// The server has taken attempts sent after dryAt, the last at lastTakenAt.
	taken              int
	dryAt, lastTakenAt instant
	refused            int
	// noise is how many refusals a round allows for each success. It grows while
	// slowing down fails to stop them.
	noise float64
}

// newPace follows a ramp in which the server took burst attempts, some of which
// it refilled while the refusals were on their way.
func newPace(rate float64, burst int, lag time.Duration) pace {
	p := pace{rate: rate, peak: rate, burst: max(float64(burst)-2*rate*lag.Seconds(), 1), lag: lag}
	p.length = p.shortestRound()
	return p
}

// startPace follows a probe that got through.
func (c *control) startPace(now instant, p pace) {
	c.memory, c.pace = memory{}, p
	c.pace.restart(now, c.dryAt, 1)
	c.enter(pacing)
}

func (p *pace) shortestRound() time.Duration {
	return max(firstGap, p.lag, 2*p.interval())
}

func (p *pace) interval() time.Duration { return time.Duration(float64(time.Second) / p.rate) }

func (p *pace) restart(now, dryAt instant, taken int) {
	p.since, p.dryAt, p.lastTakenAt, p.taken, p.refused = now, dryAt, now, taken, 0
	p.nextAt = now + p.interval()/2
}

// rateAt is the pace. It is flat near the measured rate, where the limit
// probably is. Whatever the server takes beyond that speeds it up further, so
// it grows exponentially once a limit is lifted.
func (p *pace) rateAt(now instant) float64 {
	x := min(float64(now-p.since)/float64(p.length), 1)
	planned := p.rate*(0.95+0.05*x+0.25*x*x*x*x) + max(p.peak-1.25*p.rate, 0)*x
	surplus := float64(p.taken) - 1 - p.rate/(1+p.noise)*(p.lastTakenAt-p.dryAt).Seconds()
	if surplus <= 0 {
		return planned
	}
	// The longer a round was to last, the more a surplus proves.
	eFolding := p.length.Seconds() / 4
	eFolding = max(eFolding/(1+16*surplus/(p.rate*p.length.Seconds())), min(eFolding, 8*p.lag.Seconds(), 1))
	return planned + surplus/eFolding
}

func (p *pace) sent(now instant, lossy bool) {
	// Timers are coarse, so a fast pace may catch up a little. Callers that can't
	// wait may use all that a pause between their bursts has earned.
	credit := 2 * time.Millisecond
	if lossy {
		credit = 2 * time.Second
	}
	p.nextAt = min(max(p.nextAt, now-credit), now) + time.Duration(float64(time.Second)/p.rateAt(now))
}

func (p *pace) accepted(sentAt instant) {
	if sentAt > p.dryAt {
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
	taken, stalled := float64(p.taken), p.lastTakenAt == p.since
	for _, l := range c.leases[:max(g.number-c.firstLease, 0)] {
		if l.open && l.sentAt > p.dryAt {
			taken++
			stalled = stalled && l.sentAt > g.sentAt-c.lag/2
		}
	}
	p.refused++
	peak, elapsed := p.rateAt(g.sentAt), (g.sentAt - p.dryAt).Seconds()
	// The server was some way towards its next success, too. And one short round
	// is too small a sample to go by entirely.
	measured := (min(taken*(1+p.noise), taken+float64(p.refused)-1) + 0.4) / elapsed
	measured = min(max(measured, 0.7*p.rate), peak)
	switch refused := float64(p.refused); {
	case c.statedUntil-now > max(busyGap, shortWindow*c.lag, 4*p.interval()):
		// The server itself says that it is a window, and shut.
		c.close(now, g.sentAt)
		return
	case refused <= p.noise*(taken+noiseHeadStart):
		return
	case stalled && refused > 2 && (c.lag <= slowLag || g.sentAt-p.since > shortWindow*c.lag):
		p.rate, p.peak = min(p.rate, measured), 0
		c.challenge.misses++
		c.close(now, g.sentAt)
		return
	case stalled:
		p.nextAt = min(p.nextAt, now+p.interval()/2)
		return
	}

	if measured < 0.85*p.rate {
		c.challenge.misses++
	}
	if p.rate = measured; c.challenge.due(now) {
		c.close(now, g.sentAt)
		return
	}
	p.proven = max(p.proven, min((taken-1)/elapsed, peak))
	if peak < 0.85*p.proven {
		// A rate limit would not refuse well below a pace that it has taken.
		p.noise = min(max(2.5*p.noise, leastNoise), mostNoise)
		p.proven *= 0.9
		p.rate, peak = p.proven, p.proven
	} else if peak > p.proven {
		p.noise *= 0.8
	}
	// Attempts overtake each other on the way. A server that saves up fewer than
	// are under way then refuses some at any pace, and idles unless pushed.
	if crowding := p.proven * c.lag.Seconds() / p.burst; crowding > 0.3 {
		p.noise = max(p.noise, min(4*crowding, mostNoise))
	}
	p.peak, p.lag = min(peak, 4*p.rate), c.lag
	// Rounds lengthen while they agree, within the share of the trouble's age
	// that noticing its end may take.
	p.length = min(2*p.length, max(2*time.Second, 16*p.interval(), (now-c.began)/ageShare))
	if p.peak > 2*p.rate {
		p.length /= 4
	}
	p.length = max(p.length, p.shortestRound())
	c.dryAt = g.sentAt
	p.restart(now, c.dryAt, 0)
}

const (
	leastNoise, mostNoise = 0.06, 8
	// noiseHeadStart lets a noisy round survive bad luck in its first calls.
	noiseHeadStart = 8
)
