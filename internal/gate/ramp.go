package gate

import "time"

const (
	// tolerance is the score of refusals at which a ramp gives up. Each
	// success takes half a point off, so scattered failures never reach it.
	tolerance = 4
	// Fewer than successesPerRefusal over a whole ramp also end it.
	successesPerRefusal = 8
	// baselineSamples is how many successes set the latency of an idle server.
	baselineSamples = 8
	maxWindow       = 1 << 30
)

// ramp is the state of the ramping phase.
type ramp struct {
	// window is how many attempts may be in flight. Each success adds growth.
	window, growth float64
	// Only grants numbered from this one on change the window.
	from   int
	braked bool

	score float64
	// refused counts all of the ramp's refusals.
	refused int

	samples  int
	baseline time.Duration
}

func (c *control) startRamp(closedFor, lag time.Duration) {
	growth := 1.0
	if c.throttled && !c.lossy {
		// Whatever is in flight when a quota runs out is refused, so grow as
		// slowly as is cheap: in about 3% of the time spent waiting.
		const steps = 8
		budget := max(closedFor/32, time.Second/2)
		growth = min(max(steps*lag.Seconds()/budget.Seconds(), 0.125), 1000)
	}
	c.enter(ramping)
	c.ramp = ramp{window: 1, growth: growth, from: c.firstLease}
	c.ramp.window += growth
}

// brake starts the ramp over at the size of the last window, so that finding
// the end of this one costs a single refusal.
func (c *control) brake(number int) {
	if r := &c.ramp; !r.braked && c.memory.size > 0 && c.admitted+c.inFlight+1 >= c.memory.size {
		r.braked, r.window, r.from = true, 1, number+1
	}
}

func (r *ramp) accepted(number int, latency time.Duration) {
	r.score = max(r.score-0.5, 0)
	if r.samples < baselineSamples {
		r.samples++
		r.baseline = max(r.baseline, latency)
	}
	if number < r.from {
		return
	}
	// Rising latency means that a queue is forming at the server.
	slack := r.baseline/2 + 100*time.Millisecond
	headroom := 1 - float64(latency-r.baseline)/float64(slack)
	r.window = min(max(r.window+r.growth*min(max(headroom, -0.5), 1), 1), maxWindow)
}

// rampRefused reports whether the server has run dry.
func (c *control) rampRefused(g grant) bool {
	r := &c.ramp
	r.score++
	r.refused++
	if g.number >= r.from {
		r.window = max(r.window-min(r.growth, r.window/2), 1)
	}
	foreseen := r.braked && c.admitted <= c.memory.size+1
	// Against a bucket, callers that back off settle at a share of refusals that
	// is too low for the score.
	steady := r.refused >= minRun && r.refused*successesPerRefusal > c.admitted
	switch {
	case foreseen && c.memory.size >= minRun:
		c.challenge.misses = 0
	case foreseen || r.score >= tolerance || steady:
		c.challenge.misses++
	default:
		return false
	}
	return true
}
