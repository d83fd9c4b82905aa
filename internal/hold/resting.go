package hold

import "github.com/retry/retry/internal/wait"

// resting holds nobody, and measures what is served without a pace. A controller
// starts in this state, with a rest that is over.
type resting struct {
	// The rest ends at until, and so does its sample.
	until wait.Instant
	sample
	// paced is the rate that an audit interrupted, or 0.
	paced float64
}

func newResting(now, until wait.Instant) *resting {
	return &resting{until: until, sample: sample{since: max(now, until-measureTime)}}
}

// lose counts refusals against the pace.
func (c *controller) lose(now wait.Instant, n int) {
	if c.rest > 0 || now > c.settledAt {
		c.losses += float64(n)
	}
}

// giveUp starts a rest, which is longer than the last unless the pace had worked for long.
func (c *controller) giveUp(now wait.Instant) state {
	if now-c.began > longestRest {
		c.rest = 0
	}
	c.rest, c.credit = min(max(restGrowth*c.rest, firstRest), longestRest), fullCredit
	return newResting(now, (now+leastMeasure).Truncate(c.rest)+c.rest)
}

// auditDue reports whether it is time for the audit: one short rest, to see if a slow pace
// is served less than no pace would be. Processes that began together take it together,
// since one that rested alone would be served far more than its part.
func (c *controller) auditDue(now wait.Instant, p *pacing) bool {
	if left := auditEnd(c.began+firstRest/2) - now; c.rest > 0 || left < leastMeasure || left > measureTime {
		return false
	}
	w := &c.window
	return (p.rate < auditRate || w.cuts > auditCuts && w.served < auditRound*w.cuts) && !p.steady()
}

// steady reports whether a pace keeps the rate that it began with, and is seldom refused.
func (p *pacing) steady() bool {
	round := max(p.lastRound, p.sent-p.dry-p.refused)
	return p.initial > 0 && p.rate >= steadyShare*p.initial && round >= steadyRound && p.barren == 0
}

func auditEnd(after wait.Instant) wait.Instant { return after.Truncate(firstRest) + firstRest }

func (c *controller) audit(now wait.Instant, p *pacing) state {
	c.rest = firstRest
	rest := newResting(now, auditEnd(now))
	rest.paced = p.rate
	return rest
}

func (s *resting) advance(c *controller, now wait.Instant, _ bool) (state, wait.Instant) {
	if now < s.until || s.served == 0 {
		return s, now
	}
	c.credit = s.credit()
	measured := s.served / (s.until - s.since).Seconds()
	rate := measured
	if s.paced > 0 {
		rate = (measured + s.paced) / 2 // So few successes are a poor measure.
	}
	p := newPacing(now, max(rate, slowRate), 0)
	p.setInitial(measured, measuredFloor)
	return p, now
}

func (s *resting) send(*controller, wait.Instant, bool) int { return 0 }

func (s *resting) settle(_ *controller, now wait.Instant, r result) state {
	switch {
	case now < s.since || now >= s.until:
	case r.signal == Served:
		s.served++
	case r.signal.Failed():
		s.failed++
	}
	return s
}
