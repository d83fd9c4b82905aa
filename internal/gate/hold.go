package gate

import (
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/quota"
)

// hold queues the calls of one scope and lets them go when its control says so.
// The trouble's lock guards it.
type hold struct {
	watch   *watch
	scope   scope
	control control
	// last is the server's latest refusal.
	last quota.Answer
	// servedAt is the time of the latest success, and usedAt that of the latest
	// call or outcome.
	servedAt, usedAt instant
	ended            bool

	// Waiters move to late when their deadline is close, so that under lasting
	// overload the server's capacity goes to calls that can still use it.
	waiting, late queue
	turns         int
	// urgentAt is the earliest that a waiter needs a probe to be sent.
	urgentAt instant
	timer    clock.Timer
	timerAt  instant
}

const (
	// holdIdle is how long a hold outlives its last call.
	holdIdle = time.Minute
	// New calls go first, but every so many turns the oldest waiter does. A pace
	// may last for good, so it is fairer.
	rampOldestEvery, paceOldestEvery = 8, 2
	// hurry is the time to its deadline below which a call is in a hurry.
	hurry = time.Second
	// failFastWait is the longest that HoldFailFast lets a call wait.
	failFastWait = 250 * time.Millisecond
	// probeChoice bounds the search for the best probe.
	probeChoice = 64
)

func startHold(w *watch, s scope, now instant, o *Outcome) *hold {
	h := &hold{
		watch: w, scope: s, last: o.Answer, control: newControl(now, w.history.lag, o),
		servedAt: longAgo, usedAt: now, urgentAt: never, timerAt: never,
	}
	h.announce(Change{Kind: HoldStarted, Last: o.Answer})
	return h
}

func (h *hold) announce(c Change) {
	tr := h.watch.trouble
	c.Target, c.Verb, c.Prefix = tr.target.name, h.scope.verb, h.scope.prefix
	tr.changes = append(tr.changes, c)
}

func (h *hold) empty() bool { return h.waiting.front == nil && h.late.front == nil }

// endIfOver ends a hold that nobody is waiting on or is likely to need.
func (h *hold) endIfOver(now instant) bool {
	c := &h.control
	c.advance(now)
	idle := now-max(h.usedAt, c.statedUntil) > max(holdIdle, c.memory.period)
	if h.ended || !h.empty() || !c.calm(now) && !idle {
		return h.ended
	}
	h.end()
	return true
}

func (h *hold) end() {
	h.ended = true
	delete(h.watch.holds, h.scope)
	h.watch.history.forget(h.scope)
	h.announce(Change{Kind: HoldEnded, Lasted: max(h.control.delayedAt, h.control.openedAt) - h.control.began})
}

// pass waits for the call's turn, and returns the time. It gives up the
// trouble's lock meanwhile.
func (h *hold) pass(w *wait, me *trace, now instant) (instant, *quota.Refusal) {
	if h.endIfOver(now) {
		return now, nil
	}
	c := &h.control
	// Only a retry can tell that it is alone: a new call may lead a burst.
	if me.failures > 0 && !me.queued && h.empty() && !h.watch.crowded(now) {
		h.end()
		return now, nil
	}
	if me.queued && c.phase == held && h.dueAt(me) <= c.probing.failedAt {
		return now, h.refusal(quota.Held, now)
	}
	h.usedAt = now
	me.queuedAt, me.deadline, me.refusal = now, w.deadline(now), nil
	if me.failures == 0 {
		c.noteArrival(now)
	}
	next := c.nextSend(now, min(h.urgentAt, h.urgency(me)))
	failFast := w.gate.cfg.Hold == quota.HoldFailFast
	me.hurried = me.failures == 0 && (failFast || me.deadline-now < hurry)
	if h.empty() && next <= now || h.wavesThrough(me) {
		h.let(me, now)
		return now, nil
	}

	c.noteDelay(now)
	// The first probe may be a burst's first call, and the rest deserve its answer.
	hopeful := c.inFlight > 0 && c.probing.failedAt == longAgo
	if c.phase == held && (failFast && !hopeful || c.inFlight == 0 && c.nextSend(now, now) >= me.deadline) {
		return now, h.refusal(quota.Held, now)
	}
	if failFast {
		defer func(giveUpAt time.Time) { w.giveUpAt = giveUpAt }(w.giveUpAt)
		w.giveUpAt = w.gate.epoch.Add(min(w.ownDeadline(now), now+failFastWait))
	}
	if !w.enlist() {
		return now, h.refusal(quota.TooManyWaiters, now)
	}
	defer w.delist()
	waiter := newWaiter()
	waiter.trace, me.queued = me, true
	h.waiting.push(waiter)
	h.noteStatedWait(me, now)
	h.urgentAt = min(h.urgentAt, h.urgency(me))
	h.dispatch(now)

	defer func() {
		if waiter.queue != nil {
			h.control.lossy = h.control.lossy || h.control.phase != held
			waiter.leave()
			h.dispatch(now)
		}
	}()
	now, stayed := w.block(h.watch.trouble, waiter.signal, now, never)
	if !stayed && me.refusal == nil {
		me.refusal = h.refusal(quota.Held, now)
	}
	return now, me.refusal
}

// wavesThrough reports whether a call skips the ramp or the pace. One in a hurry would
// be lost in the queue, while the server may well have room for it, and it adds
// no retries. Only a server that is timing out must be spared it.
func (h *hold) wavesThrough(me *trace) bool {
	return me.hurried && h.control.phase != held && !h.control.timingOut
}

func (h *hold) refusal(kind quota.RefusalKind, now instant) *quota.Refusal {
	r := &quota.Refusal{Kind: kind, Last: h.last, Wait: max(h.control.statedUntil-now, 0)}
	r.Last.Wait = r.Wait
	return r
}

func (h *hold) let(me *trace, now instant) {
	me.hold, me.grant = h, h.control.send(now, me.failures == 0, me.since)
}

// dispatch lets waiters go for as long as the control allows, and sets the
// timer for when it next may. The timer runs only while someone waits.
func (h *hold) dispatch(now instant) {
	next := never
	for !h.empty() {
		h.control.noteDelay(now)
		next = h.control.nextSend(now, h.urgentAt)
		w := h.waiting.back
		if w == nil || !h.wavesThrough(w.trace) {
			if next > now {
				break
			}
			w = h.pick(now)
		}
		next = never
		w.leave()
		h.let(w.trace, now)
		w.wake()
	}
	if h.empty() {
		h.urgentAt = never
	}
	switch {
	case next == h.timerAt:
	case next == never:
		h.timer.Stop()
		h.timer = nil
	case h.timer == nil:
		h.timer = h.watch.trouble.target.gate.cfg.Clock.AfterFunc(next-now, h.tick)
	default:
		h.timer.Reset(next - now)
	}
	h.timerAt = next
}

func (h *hold) tick() {
	tr := h.watch.trouble
	tr.mu.Lock()
	defer tr.Unlock()
	if h.timer != nil {
		h.timerAt = longAgo
		h.dispatch(tr.target.gate.now())
	}
}

// pick chooses who goes next.
func (h *hold) pick(now instant) *waiter {
	for w := h.waiting.front; w != nil && w.trace.nearDeadline(now); w = h.waiting.front {
		w.leave()
		h.late.push(w)
	}
	newest := h.waiting.back
	if newest == nil {
		return h.late.back
	}
	if h.control.phase == held {
		// A call that has never failed is the fairest test of the server, and
		// has the most attempts to spare.
		best := newest
		for w, n := newest, 0; w != nil && n < probeChoice && best.trace.failures > 0; w, n = w.prev, n+1 {
			if w.trace.failures < best.trace.failures {
				best = w
			}
		}
		return best
	}

	// New calls stay fast while a backlog drains, and show how the server is now.
	oldestEvery := rampOldestEvery
	if h.control.phase == pacing {
		oldestEvery = paceOldestEvery
	}
	if h.turns++; h.turns%oldestEvery != 0 && newest.trace.failures == 0 && now-newest.trace.queuedAt < time.Second {
		return newest
	}
	return h.waiting.front
}

func (me *trace) nearDeadline(now instant) bool {
	return me.deadline < never && me.deadline-now < (me.deadline-me.queuedAt)/8
}

// settle takes the outcome of an attempt that the hold let go.
func (h *hold) settle(me *trace, now instant, o *Outcome) {
	if h.ended {
		return
	}
	h.hear(now, o)
	if h.control.settle(now, me.grant, now-me.sentAt, o) {
		h.giveUp(me.grant.sentAt, now)
	}
	h.dispatch(now)
}

// overhear takes the outcome of an attempt that was sent before the hold began.
func (h *hold) overhear(now instant, o *Outcome) {
	h.hear(now, o)
	h.dispatch(now)
}

func (h *hold) hear(now instant, o *Outcome) {
	h.usedAt = now
	switch o.Signal {
	case Served:
		h.servedAt = now
	case Throttled, Down, TimedOut:
		h.last = o.Answer
		h.control.noteAnswer(now, o)
	}
}
