package gate

import (
	"cmp"
	"time"
)

// control decides when a hold lets the next attempt go. It is a state machine
// that takes the time as an argument and knows nothing of goroutines.
//
//	held:    one probe at a time, at growing gaps. A success leads to ramping,
//	         or to pacing if the server was seen to refill steadily.
//	ramping: the attempts in flight grow with each success, as in TCP's slow
//	         start. A run of refusals leads back to held.
//	pacing:  attempts are spaced at the rate that the server was seen to take.
//
// docs/holds.md has the diagram and the reasons.
type control struct {
	phase phase
	// epoch changes with the phase. An outcome from an earlier one is old news.
	epoch int
	began instant
	// throttled says that the latest refusal was a quota's, not an outage's.
	throttled bool
	// timingOut says that it was a timeout.
	timingOut bool
	// lag is how long a refusal takes to come back, or 0 if not yet known.
	lag         time.Duration
	statedUntil instant
	// delayedAt is the last time that a call had to wait.
	delayedAt instant
	// lossy says that calls have failed on the client although the server was
	// taking some. Delay then costs more than refusals do.
	lossy bool

	// leases are the attempts sent in this epoch, the oldest first, from the
	// grant numbered firstLease on. inFlight of them are still open.
	leases     []lease
	firstLease int
	inFlight   int
	// presumedUpTo is when the last attempt that silence vouched for was sent.
	presumedUpTo instant

	// admitted counts the attempts that the server has taken since the probe
	// that was sent at openedAt. It last ran dry at dryAt.
	admitted        int
	openedAt, dryAt instant
	// openedPromptly says that this probe was the first, and soon.
	openedPromptly bool
	// freshServedAt is when a call that came after openedAt last succeeded, and
	// freshRefused the share of the latest such calls that did not.
	freshServedAt instant
	freshRefused  float64
	// retryServed says that a retry has succeeded since the last probe did.
	retryServed bool

	probing   probing
	memory    memory
	ramp      ramp
	pace      pace
	challenge challenge
}

const (
	// usualLag stands in for the lag until a refusal has been timed.
	usualLag = 50 * time.Millisecond
	// Refusals slower than slowLag delay nobody for the first lagsToLearn lags.
	slowLag     = 250 * time.Millisecond
	lagsToLearn = 12
	// With such refusals, a window of under shortWindow lags is over before a
	// probe and a ramp can fill it.
	shortWindow = 6
	// A server that keeps admitting no more than a trickle has no window to fill.
	trickle = 2
)

type phase uint8

const (
	held phase = iota
	ramping
	pacing
)

// lease is an attempt's place among those in flight. It expires, so that a long
// poll or an idle stream blocks nobody.
type lease struct {
	sentAt instant
	open   bool
}

// grant is what an attempt was sent under.
type grant struct {
	epoch, number int
	sentAt        instant
	// fresh marks a call that has neither failed nor sat out the hold.
	fresh bool
	// retry marks one that has failed.
	retry bool
}

func newControl(now instant, lag time.Duration, o *Outcome) control {
	c := control{
		began: now, lag: lag, statedUntil: longAgo, delayedAt: now,
		openedAt: now, dryAt: now, freshServedAt: longAgo, presumedUpTo: longAgo,
	}
	c.challenge.allowedAt, c.challenge.commonAt = now, now
	c.noteAnswer(now, o)
	c.probing = probing{since: now, sentAt: now, failedAt: longAgo}
	return c
}

func (c *control) noteAnswer(now instant, o *Outcome) {
	c.throttled, c.timingOut = o.Signal == Throttled, o.Signal == TimedOut
	if o.Wait > 0 {
		c.statedUntil = now + o.Wait
	}
	if o.Limit > 0 && o.Period > 0 && c.memory.size == 0 && c.phase == held && c.epoch == 0 {
		c.memory.statedSize = int(min(o.Limit, 1<<30))
	}
}

func (c *control) noteDelay(now instant) { c.delayedAt = now }

// calm reports that calls have flowed freely for long enough to drop the hold.
func (c *control) calm(now instant) bool {
	quiet := max(2*time.Second, 4*c.lag, c.memory.period)
	return c.phase != held && now-max(c.delayedAt, c.openedAt, c.challenge.commonAt) > quiet
}

// nextSend returns when an attempt may go, if nothing comes back before then. A
// waiter needs a probe by urgentAt.
func (c *control) nextSend(now, urgentAt instant) instant {
	c.advance(now)
	if c.phase == pacing && now-c.pace.since > max(2*c.pace.length, 2*time.Second) && c.lossy {
		// Calls come in bursts too short to speed the pace up, and none is refused.
		c.startRamp(0, c.pace.lag)
		c.admitted, c.openedAt = 0, now
	}
	next := c.nextInPhase(now, urgentAt)
	if next > now && c.throttled && c.lag > slowLag {
		// Each lesson costs a few lags, which short trouble can't make up for.
		if c.delayedAt = now; now < c.began+lagsToLearn*c.lag {
			return now
		}
	}
	return next
}

func (c *control) nextInPhase(now, urgentAt instant) instant {
	expiry := never
	if c.inFlight > 0 {
		expiry = c.leases[0].sentAt + c.leaseTime()
	}
	switch {
	case c.phase == pacing:
		return c.pace.nextAt
	case c.phase == ramping && c.inFlight < int(c.ramp.window):
		return now
	case c.phase == ramping:
		return expiry
	case c.bursting(now):
		return now
	case c.inFlight > 0:
		// A slow refusal must not stretch the gaps without end.
		if next := max(c.nextProbe(urgentAt), c.probing.sentAt+busyGap); next < expiry {
			return next
		}
		return expiry
	}
	return c.nextProbe(urgentAt)
}

// leaseTime is how long it takes to be fairly sure that no refusal is coming.
// After an outage silence may mean a queue, so it is trusted less.
func (c *control) leaseTime() time.Duration {
	if c.throttled {
		return 2*cmp.Or(c.lag, usualLag) + 5*time.Millisecond
	}
	return time.Second
}

// send records an attempt by a call that first met the trouble at since.
func (c *control) send(now instant, first bool, since instant) grant {
	g := grant{epoch: c.epoch, number: c.firstLease + len(c.leases), sentAt: now, fresh: first && since >= c.openedAt, retry: !first}
	switch c.phase {
	case held:
		if c.probing.arrivals >= arrivalsPerProbe {
			c.challenge.misses = max(c.challenge.misses, 1) // With so many held, doubt sooner.
		}
		c.probing.sentAt, c.probing.arrivals = now, 0
		c.challengeSent(now, g.number)
	case ramping:
		c.brake(g.number)
	case pacing:
		c.pace.sent(now, c.lossy)
	}
	c.leases = append(c.leases, lease{sentAt: now, open: true})
	c.inFlight++
	return g
}

// advance expires leases. An attempt that outlasts any refusal was accepted.
func (c *control) advance(now instant) {
	for len(c.leases) > 0 {
		first, leaseTime := c.leases[0], c.leaseTime()
		if first.open && now < first.sentAt+leaseTime {
			return
		}
		number := c.firstLease
		c.leases, c.firstLease = c.leases[1:], number+1
		if !first.open {
			continue
		}
		c.inFlight--
		if c.trustsSilence() {
			c.presumedUpTo = first.sentAt
			c.accept(first.sentAt+leaseTime, grant{epoch: c.epoch, number: number, sentAt: first.sentAt}, leaseTime)
		}
	}
}

func (c *control) trustsSilence() bool { return (c.lag > 0 || c.throttled) && c.leaseTime() >= 2*c.lag }

// settle takes an attempt's outcome, and reports whether it was a failed probe.
func (c *control) settle(now instant, g grant, latency time.Duration, o *Outcome) bool {
	c.advance(now)
	current := g.epoch == c.epoch
	// counted is set if silence has stood in for this outcome already.
	counted := g.number < c.firstLease && g.sentAt <= c.presumedUpTo
	if i := g.number - c.firstLease; current && i >= 0 {
		c.leases[i].open = false
		c.inFlight--
	}

	switch o.Signal {
	case Silent:
		if current && c.phase == held {
			c.probing.sentAt = longAgo
		}
		return false
	case Served:
		c.retryServed = c.retryServed || g.retry
		if g.fresh {
			c.freshServedAt, c.freshRefused = now, c.freshRefused*15/16
		}
		if !counted {
			c.accept(now, g, latency)
		}
		return false
	}

	c.lag = max(latency, (3*cmp.Or(c.lag, latency)+latency)/4, time.Microsecond)
	if counted && g.sentAt >= c.openedAt {
		c.admitted = max(c.admitted-1, 0)
	}
	if g.fresh {
		c.freshRefused += (1 - c.freshRefused) / 16
	}
	switch {
	case !current || c.phase == held && c.challenge.includes(g):
	case c.phase == held:
		c.probing.fail(g.sentAt)
		c.dryAt = g.sentAt
		return true
	case c.phase == ramping && c.challenge.scattered():
		if c.scatteredRefusal(now, g) {
			c.close(now, g.sentAt)
		}
	case !g.fresh && c.onlyOldCallsFail(now):
	case c.phase == ramping:
		if c.rampRefused(g) {
			c.close(now, g.sentAt)
		}
	default:
		c.paceRefused(now, g)
	}
	return false
}

// onlyOldCallsFail reports whether old calls seem to fail for their own reasons.
// New calls also get through when they take each place that a rate limit frees,
// so a ramp assumes no such thing of a quota, or of a server that took a retry.
func (c *control) onlyOldCallsFail(now instant) bool {
	if c.timingOut || c.phase == ramping && (c.throttled || c.retryServed) {
		return false
	}
	return now-c.freshServedAt < time.Second && c.freshRefused < 0.2
}

func (c *control) accept(now instant, g grant, latency time.Duration) {
	current := g.epoch == c.epoch
	if current && c.phase == held {
		if c.challenge.includes(g) {
			c.challengeAccepted(now, g)
		} else {
			c.open(now, g.sentAt, latency)
		}
		current = false // It may have sat in a queue, so its latency is no baseline.
	}
	if g.sentAt >= c.openedAt {
		c.admitted++
	}
	switch {
	case !current:
	case c.phase == ramping:
		c.ramp.accepted(g.number, latency)
		c.challenge.served(g)
	case c.phase == pacing:
		c.pace.accepted(g.sentAt)
	}
}
