package hold

import (
	"time"

	"github.com/retry/retry/internal/wait"
)

// controller guesses when the server will take the next attempt. It takes the
// time as an argument, and knows nothing of calls, queues or goroutines. Its
// fields are what outlasts a state.
type controller struct {
	state state
	// began is when it last stopped resting.
	began wait.Instant
	// lag is how long a failure takes to come back, or 0 if none has been timed.
	lag    time.Duration
	window window
	// rest is the length of the last rest, or 0 before the first.
	rest time.Duration

	// losses adds up the refusals under a pace, less the credit for each of its successes.
	losses, credit float64
	// settledAt is when the refusals under a first pace begin to count.
	settledAt wait.Instant
	// burst says that the server has been tested with one.
	burst bool
}

// state is *probing, *draining, *pacing, *bursting or *resting. Methods that return a state
// return the next, which may be the same.
type state interface {
	// advance lets time pass. It also returns when an attempt may next go or the
	// state may change, if no outcome comes before then. overdue says that a call
	// will give up unless a probe succeeds.
	advance(c *controller, now wait.Instant, overdue bool) (state, wait.Instant)
	// send notes an attempt and numbers it. queued says that it had to wait.
	send(c *controller, now wait.Instant, queued bool) int
	settle(c *controller, now wait.Instant, r result) state
}

func is[S state](s state) bool {
	_, ok := s.(S)
	return ok
}

// turn is what an attempt was sent under. Its state is nil if the attempt needed
// none, and sentAt is LongAgo if it left before anything had failed.
type turn struct {
	state  state
	number int
	sentAt wait.Instant
}

// result is the outcome of an attempt in the hold's scope.
type result struct {
	turn
	signal Signal
	// stated is the wait that the server stated, if any.
	stated time.Duration
}

// probe reports whether the hold chose the attempt's moment for its own ends: to test
// the server, or to be rid of its backlog.
func (t turn) probe() bool {
	return t.state != nil && !is[*pacing](t.state) && !is[*draining](t.state)
}

func newController(unpaced sample) controller {
	return controller{state: &resting{}, credit: unpaced.credit()}
}

// enter makes every transition.
func (c *controller) enter(now wait.Instant, next state) {
	if next == c.state {
		return
	}
	if is[*resting](c.state) {
		c.began, c.settledAt, c.window, c.losses = now, now+settleTime, window{openedAt: now}, 0
	}
	c.state = next
}

// nextSend returns when the next turn is, or when to ask again.
func (c *controller) nextSend(now wait.Instant, overdue bool) wait.Instant {
	for {
		next, at := c.state.advance(c, now, overdue)
		if next == c.state {
			return at
		}
		c.enter(now, next)
	}
}

func (c *controller) send(now wait.Instant, queued bool) turn {
	return turn{c.state, c.state.send(c, now, queued), now}
}

func (c *controller) settle(now wait.Instant, r result) {
	if r.signal.Failed() && r.sentAt > wait.LongAgo {
		lag := now - r.sentAt
		c.lag = max(lag, c.lag+time.Duration(float64(lag-c.lag)*lagWeight))
	}
	if p, ok := r.state.(*pacing); ok {
		p.flying-- // Also while probing, which may go back to this pace.
	}
	c.enter(now, c.state.settle(c, now, r))
}

// trip takes the detector's word that calls keep failing, the latest with r.
func (c *controller) trip(now wait.Instant, r result) {
	c.nextSend(now, false)
	rest, resting := c.state.(*resting)
	dealtWith := is[*pacing](c.state) || is[*bursting](c.state) || resting && now < rest.until
	if is[*probing](c.state) || r.signal == Throttled && dealtWith {
		return
	}
	p := newProbing(now, r)
	p.relapse = is[*draining](c.state)
	c.enter(now, p)
}

// silence is how long it takes to be fairly sure that no refusal is coming.
func (c *controller) silence() time.Duration { return silentLags * max(c.lag, minLag) }

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }
