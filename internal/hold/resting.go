package hold

import "github.com/retry/retry/internal/wait"

// resting holds nobody, and measures what is served without a pace. A controller
// starts in this state, with a rest that is over.
type resting struct {
	// served counts the successes between from and until, when the rest ends.
	from, until wait.Instant
	served      int
	// paced is the rate that an audit interrupted, or 0.
	paced float64
}

func newResting(now, until wait.Instant) *resting {
	return &resting{from: max(now, until-measureTime), until: until}
}

// lose counts refusals against the pace.
func (c *controller) lose(now wait.Instant, n int) {
	if c.rest > 0 || now > c.settledAt {
		c.losses += n
	}
}

// giveUp starts a rest, which is longer than the last unless the pace had worked for long.
func (c *controller) giveUp(now wait.Instant) state {
	if now-c.began > restGrowth*c.rest {
		c.rest = 0
	}
	c.rest = min(max(restGrowth*c.rest, firstRest), longestRest)
	return newResting(now, (now+measureTime/2).Truncate(c.rest)+c.rest)
}

// auditDue reports whether a slow pace must now be compared with none. That is done
// once, at the same time in processes that began together: one that rested alone
// would be served far more than its part. So a later time takes a much slower pace.
func (c *controller) auditDue(now wait.Instant, p *pacing) bool {
	first, end := auditEnd(c.began+firstRest/2), auditEnd(now)
	inWindow := p.boost > 0 && c.window.size >= minWindow
	switch left := end - now; {
	case c.rest > 0 || inWindow || end < first || left < measureTime/2 || left > measureTime:
		return false
	case end == first:
		return p.rate < auditRate && !p.steady()
	}
	return p.rate < lateAuditShare*min(auditRate, p.baseline)
}

// steady reports whether a pace keeps the rate that it began with, and is seldom refused.
func (p *pacing) steady() bool {
	round := max(p.lastRound, p.sent-p.dry-p.refused)
	return p.baseline > 0 && p.rate >= steadyShare*p.baseline && round >= steadyRound && p.barren == 0
}

func auditEnd(after wait.Instant) wait.Instant { return after.Truncate(firstRest) + firstRest }

func (c *controller) audit(now wait.Instant, p *pacing) state {
	c.rest = firstRest
	rest := newResting(now, auditEnd(now))
	rest.paced = p.rate
	return rest
}

func (s *resting) advance(_ *controller, now wait.Instant, _ bool) (state, wait.Instant) {
	if now < s.until || s.served == 0 {
		return s, now
	}
	measured := float64(s.served) / (s.until - s.from).Seconds()
	rate := measured
	if s.paced > 0 {
		rate = (measured + s.paced) / 2 // So few successes are a poor measure.
	}
	p := newPacing(now, rate, 0)
	p.setBaseline(measured, measuredFloor)
	return p, now
}

func (s *resting) send(*controller, wait.Instant, bool) int { return 0 }

func (s *resting) settle(_ *controller, now wait.Instant, r result) state {
	if r.signal == Served && s.from <= now && now < s.until {
		s.served++
	}
	return s
}
