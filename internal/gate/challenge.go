package gate

import "time"

// challenge tests the assumption behind a hold: that the server refuses because
// it has run dry. A dry server takes nothing from a burst that follows a
// refusal at once. One that refuses at random, or refuses calls for something
// that can't be seen, takes its usual share, and holding would only do harm.
type challenge struct {
	// misses counts the refusals that the hold did not see coming.
	misses    int
	allowedAt instant
	pause     time.Duration
	// size is that of the last burst. Each is larger, to find a smaller share.
	size int

	// The burst's grants are numbered below end, and toSend more may go. If
	// toPass more succeed, the server was not dry.
	end, toSend, toPass int

	// share is how many first attempts succeed, once refusals are known to be
	// scattered, and run counts those that failed in a row.
	share float64
	run   int
	// commonAt is the last time that scattered refusals were common.
	commonAt instant
}

const (
	missesToChallenge = 2
	smallestBurst     = 16
	largestBurst      = 256
	longestPause      = 5 * time.Minute
)

func (ch *challenge) scattered() bool { return ch.share > 0 }

func (ch *challenge) due(now instant) bool {
	return ch.misses >= missesToChallenge && now >= ch.allowedAt && !ch.scattered()
}

// startChallenge follows a refusal by a server that seems to take rate a second.
func (c *control) startChallenge(now instant, rate float64) {
	ch := &c.challenge
	refilled := rate * (now - c.dryAt + c.lag).Seconds()
	ch.toPass = 3 + int(min(1.5*refilled, 1<<20))
	ch.size = min(max(2*ch.size, smallestBurst), largestBurst)
	if ch.toSend = max(ch.size, 4*ch.toPass); ch.toSend > largestBurst {
		ch.toSend = 0 // So many get through that holding does little harm.
	}
	ch.pause = min(max(2*ch.pause, time.Second), longestPause)
	ch.misses, ch.allowedAt = 0, now+ch.pause
}

// bursting reports whether more of the burst may go. A late attempt would prove nothing.
func (c *control) bursting(now instant) bool {
	return c.challenge.toSend > 0 && now <= c.probing.since+c.lag/2
}

func (c *control) challengeSent(now instant, number int) {
	if ch := &c.challenge; c.bursting(now) {
		ch.toSend, ch.end = ch.toSend-1, number+1
	} else {
		ch.toSend = 0
	}
}

func (ch *challenge) includes(g grant) bool { return g.number < ch.end }

func (c *control) challengeAccepted(now instant, g grant) {
	ch := &c.challenge
	if ch.toPass--; ch.toPass > 0 {
		return
	}
	burst := float64(ch.end - min(g.number, c.firstLease))
	ch.share, ch.run, ch.toSend, ch.commonAt = 1/max(burst, 2), 0, 0, now
	c.memory = memory{}
	c.startRamp(0, c.lag)
	c.ramp.window += burst
	c.admitted, c.openedAt = 0, g.sentAt
}

// shareWeight is how much each first attempt moves the share.
const shareWeight = 1.0 / 64

func (ch *challenge) served(g grant) {
	if ch.scattered() && g.fresh {
		ch.share, ch.run = ch.share+(1-ch.share)*shareWeight, 0
	}
}

// scatteredRefusal reports whether a refusal shows real trouble after all: it
// is a timeout, or ends a run too long for chance.
func (c *control) scatteredRefusal(now instant, g grant) bool {
	ch := &c.challenge
	if c.timingOut {
		ch.share = 0
		return false
	}
	// A quick refusal shows a server that is keeping up, as a success does.
	c.ramp.window = min(c.ramp.window+c.ramp.growth, maxWindow)
	if !g.fresh {
		return false
	}
	if ch.run++; ch.run <= minRun {
		ch.share -= ch.share * shareWeight
	}
	if ch.share < 0.8 {
		ch.commonAt = now
	}
	return float64(ch.run) > 2*minRun/ch.share
}
