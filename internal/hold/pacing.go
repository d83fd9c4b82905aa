package hold

import (
	"math"
	"time"

	"github.com/retry/retry/internal/wait"
)

// pacing spaces attempts evenly. Each raises the rate, and a refusal cuts it.
// The time from one cut to the next is a round.
type pacing struct {
	nextAt wait.Instant
	// rate is the pace, and base what it was after the last cut.
	rate, base float64
	// boost is the least step, until the limit has been found.
	boost float64
	// Attempts go at once while fewer than places are in flight. A server that
	// limits those has room as soon as one ends.
	flying, places int

	// sent counts the attempts, which gives each a number.
	sent int
	// The round began when the attempt numbered dry, sent at dryAt, was refused.
	dry   int
	dryAt wait.Instant
	// refused counts this round's refusals, and lastRound the successes of the round before.
	refused, lastRound int
	// Attempts numbered up to heeded were in flight at the last cut, so their refusals are
	// old news. barren counts the other refusals, since anything was last served.
	heeded, barren int

	// served counts the successes since the limit was found, at foundAt. Earlier
	// ones may have been saved up.
	served  int
	foundAt wait.Instant
	// initial is the rate that was served when the pace began, or 0 until that is known.
	// The pace is given up at floor.
	initial, floor float64
}

func newPacing(now wait.Instant, rate, boost float64) *pacing {
	p := &pacing{dryAt: now, rate: rate, base: rate, boost: boost}
	p.nextAt = now + p.interval()
	return p
}

func (p *pacing) interval() time.Duration { return seconds(1 / p.rate) }

func (p *pacing) setInitial(rate, floorShare float64) {
	p.initial, p.floor = rate, max(floorShare*rate-floorMargin, lowestFloor*rate)
}

func (p *pacing) advance(c *controller, now wait.Instant, _ bool) (state, wait.Instant) {
	switch {
	case c.auditDue(now, p):
		return c.audit(now, p), now
	case p.flying < p.places:
		return p, now
	}
	return p, p.nextAt
}

func (p *pacing) send(c *controller, now wait.Instant, queued bool) int {
	if queued { // A rate that is not being used has not been tested.
		p.rate += p.step(c, now)
	}
	p.nextAt = min(max(p.nextAt, now-timerSlack), now) + p.interval()
	p.sent++
	p.flying++
	return p.sent
}

// step returns what one attempt adds to the rate.
func (p *pacing) step(c *controller, now wait.Instant) float64 {
	step := baseStep * min(math.Sqrt(max(p.rate, 1)), p.rate/slowRate) * math.Pow(p.rate/p.base, stepPower)
	if c.rest == 0 {
		step = max(step, min(earlyStep/(now-c.began+earlyTime).Seconds(), earlyShare*(p.rate-1)))
	}
	return min(max(step, p.boost), maxStep, p.rate*stepShare, lagStep/max(c.lag, minLag).Seconds())
}

func (p *pacing) settle(c *controller, now wait.Instant, r result) state {
	if r.state != state(p) || r.signal != Throttled {
		return p
	}
	if p.refused++; r.number <= p.heeded {
		return p
	}
	p.heeded, p.barren = p.sent, p.barren+1
	if p.places = int(cutShare * float64(p.flying-(p.sent-r.number))); p.places < minPlaces {
		p.places = 0
	}
	if served := r.number - p.dry - p.refused; served > 0 {
		p.cut(c, r.turn, served, float64(r.number-p.dry))
	}
	switch c.lose(now, 1); {
	case p.futile(c):
		return c.giveUp(now)
	case c.window.spent() || p.barren >= barrenRefusals:
		next := newProbing(now, r)
		next.pace = p
		return next
	case c.burstDue(r):
		c.burst = true
		return &bursting{pace: p, since: now, sentAt: now}
	}
	return p
}

// resume follows a short spell of probing, which was a round with one success
// where there might have been one in each gap.
func (p *pacing) resume(c *controller, now, probedAt wait.Instant, gap time.Duration) state {
	p.cut(c, turn{number: p.sent, sentAt: probedAt}, 1, float64(probedAt-p.dryAt)/float64(gap))
	if p.nextAt = now + p.interval(); p.futile(c) {
		return c.giveUp(now)
	}
	return p
}

// cut ends the round at the attempt last, and lowers the rate. The round had so many turns,
// and served of them succeeded. The rate moves toward that share, but only part of the way
// if the round was short.
func (p *pacing) cut(c *controller, last turn, served int, turns float64) {
	c.window.served += served
	c.window.cuts++
	c.losses = max(c.losses-c.credit*float64(served), 0)
	if p.dry == 0 {
		p.foundAt = last.sentAt
	} else {
		p.served += served
	}
	if elapsed := last.sentAt - p.foundAt; p.initial == 0 && elapsed > sampleTime {
		p.setInitial(float64(p.served)/elapsed.Seconds(), guessedFloor)
	}
	share := min((float64(served)+cutWeight)/(turns+cutWeight), cutShare)
	p.rate *= share
	if p.base = p.rate; float64(served) < boostShare*turns {
		p.boost = 0
	}
	p.dry, p.dryAt, p.refused, p.barren, p.lastRound = last.number, last.sentAt, 0, 0, served
}
