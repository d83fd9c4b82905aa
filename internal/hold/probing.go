package hold

import (
	"cmp"
	"time"

	"github.com/retry/retry/internal/wait"
)

// probing sends one attempt at a time, at growing gaps, until one gets through.
type probing struct {
	since wait.Instant
	// cause is the latest failure's, and statedUntil the end of the latest stated wait.
	cause       Signal
	statedUntil wait.Instant

	// sent counts the probes, and failures those that failed. The latest left at
	// sentAt, and has no answer yet if pending. arrivals counts new calls since.
	sent, failures, arrivals int
	sentAt                   wait.Instant
	pending                  bool

	// pace is the one that was interrupted, if any.
	pace *pacing
	// demand is the rate at which new calls came before the latest probe.
	demand float64
	// relapse says that the server failed again while it was being drained.
	relapse bool
}

func newProbing(now wait.Instant, r result) *probing {
	return &probing{since: now, sentAt: now, cause: r.signal, statedUntil: now + r.stated}
}

// contested reports whether other clients seem to be taking the quota. A window serves
// many attempts and then none, but a contested quota refuses one every so often. Only
// then do failed probes count against the pace.
func (p *probing) contested(c *controller) bool {
	w := &c.window
	return p.pace != nil && (w.served < minWindow*max(w.cuts, 1) || w.cuts > windowCuts)
}

func (p *probing) advance(c *controller, now wait.Instant, overdue bool) (state, wait.Instant) {
	if p.contested(c) && c.auditDue(now, p.pace) {
		return c.audit(now, p.pace), now
	}
	next := p.nextProbe(c, overdue)
	if !p.pending {
		return p, next
	}
	// A success may take much longer than a refusal, or stay open for good. After
	// an outage silence may mean a queue, so it is trusted less.
	silence := slotTime
	if p.cause == Throttled && c.lag > 0 {
		silence = minSilence
	}
	switch heardBy := p.sentAt + max(c.silence(), silence); {
	case p.cause == TimedOut:
		return p, max(next, heardBy)
	case now < heardBy:
		return p, heardBy
	}
	c.lag = cmp.Or(c.lag, silence) // A refusal may be as slow as this success.
	return p.open(c, now, p.sentAt), now
}

func (p *probing) firstGap(c *controller) time.Duration {
	if p.cause != Throttled || p.pace == nil {
		return firstGap
	}
	return max(c.silence(), p.pace.interval())
}

func (p *probing) nextProbe(c *controller, overdue bool) wait.Instant {
	last := p.sentAt
	gap := min(last-p.since, max((last-c.began)/ageShare, steadyGap), longestGap)
	switch {
	case p.statedUntil > last && p.shutForAll(c):
		gap = p.statedUntil - last
	case p.cause != Throttled:
	case c.window.period == 0:
		gap = align(last+gap, gap, c.began) - last
	default:
		gap = c.window.gap(last, gap, p.failures)
	}
	switch {
	case p.arrivals >= arrivalsPerProbe:
		gap = min(gap, firstGap)
	case p.arrivals > 0 || overdue:
		gap = min(gap, busyGap)
	}
	return last + max(gap, p.firstGap(c))
}

// shutForAll reports whether a wait that the server stated to one call can be taken for
// all. A server that refuses at random states waits too, and goes on serving the others.
func (p *probing) shutForAll(c *controller) bool {
	mostlyRefused := p.pace == nil && c.credit == fullCredit
	return mostlyRefused || c.window.spent() || p.failures >= confirmingProbes
}

// align moves a probe to a round time on the wall clock, so that the processes
// which share a window find it open together. If they probed at the very same instant,
// a bucket would serve the same one each time. So each adds a small delay of its own,
// taken from the microseconds of salt.
func align(at wait.Instant, gap, salt time.Duration) wait.Instant {
	grid := wait.Cycle
	for grid > max(gap, firstGap) {
		grid /= 2
	}
	late := seconds(min(grid, steadyGap).Seconds() * float64(salt%time.Millisecond) / float64(time.Millisecond))
	return (at + grid/2 - late).Truncate(grid) + late
}

// arrive notes a new call. In a pool, the attempts that were in flight when probing
// began are followed by new calls for a moment, and those are no news.
func (p *probing) arrive(c *controller, now wait.Instant) {
	if now > p.since+c.silence() {
		p.arrivals++
	}
}

func (p *probing) send(_ *controller, now wait.Instant, _ bool) int {
	p.demand = float64(p.arrivals) / max(now-p.sentAt, firstGap).Seconds()
	p.sent, p.sentAt, p.pending, p.arrivals = p.sent+1, now, true, 0
	return p.sent
}

func (p *probing) settle(c *controller, now wait.Instant, r result) state {
	if r.signal == Served && r.sentAt >= p.since {
		return p.open(c, now, r.sentAt)
	}
	probe := r.state == state(p)
	if probe && r.number == p.sent {
		p.pending = false
	}
	if !r.signal.Failed() {
		return p
	}
	if p.cause = r.signal; r.stated > 0 {
		p.statedUntil = now + r.stated
	}
	if !probe {
		return p
	}
	if p.failures++; p.cause == Throttled && p.contested(c) {
		// Later probes weigh more, as each stands for a longer gap.
		if c.lose(now, p.failures); p.pace.futile(c) {
			return c.giveUp(now)
		}
	}
	return p
}

// open follows the attempt sent at sentAt, which got through. A pace starts at no
// less than the demand, so that it shows at once whether the server takes it all.
func (p *probing) open(c *controller, now, sentAt wait.Instant) state {
	if p.cause != Throttled {
		c.window = window{openedAt: now}
		return newDraining(now, p.cause == TimedOut, p.relapse)
	}
	if p.demand > startRate {
		c.settledAt, c.credit = min(c.settledAt, now+busySettleTime), min(c.credit, busyCredit)
	}
	w, shut := &c.window, sentAt-p.since
	brief := shut < max(windowGaps*p.firstGap(c), w.shut/briefShare)
	switch {
	case brief && p.pace == nil:
		return newPacing(now, max(p.demand, startRate), maxStep)
	case p.contested(c), brief && w.size < smallWindow:
		return p.pace.resume(c, now, sentAt, p.firstGap(c))
	case !brief:
		w.reopen(sentAt, shut)
		c.losses, c.credit = 0, fullCredit
	}
	rate, step := w.pace()
	return newPacing(now, max(rate, p.demand), step)
}
