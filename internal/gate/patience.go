package gate

import (
	"time"

	"github.com/retry/retry/quota"
)

// noteStatedWait extends a waiter's patience by the first stated wait that it
// hears of. Later ones don't, or a server that always states one would keep it
// for ever.
func (h *hold) noteStatedWait(me *trace, now instant) {
	if until := h.control.statedUntil; until > now && me.statedUntil < max(me.since, h.servedAt) {
		me.statedUntil = until
	}
}

// dueAt returns when a waiter would have given up by itself.
func (h *hold) dueAt(me *trace) instant {
	s := me.schedule
	if s.Waits >= never/2 {
		return never
	}
	start := max(me.since, h.servedAt)
	perRetry := func(d time.Duration) time.Duration {
		return time.Duration(min(float64(d)*float64(s.Retries), float64(never/4)))
	}
	due := max(max(start, me.statedUntil)+s.Waits, start+perRetry(h.last.Wait))
	return min(due+perRetry(h.control.lag), never)
}

// urgency returns when a waiter needs a probe for its last chance.
func (h *hold) urgency(me *trace) instant {
	due := h.dueAt(me)
	if me.deadline < never {
		due = min(due, me.deadline-(me.deadline-me.queuedAt)/4-2*h.control.lag)
	}
	return due
}

// giveUp refuses the waiters whose time was up when a failed probe was sent.
func (h *hold) giveUp(probedAt, now instant) {
	h.urgentAt = never
	for _, q := range []*queue{&h.waiting, &h.late} {
		var next *waiter
		for w := q.front; w != nil; w = next {
			next = w.next
			h.noteStatedWait(w.trace, now)
			if h.dueAt(w.trace) > probedAt {
				h.urgentAt = min(h.urgentAt, h.urgency(w.trace))
				continue
			}
			w.trace.refusal = h.refusal(quota.Held, now)
			w.leave()
			w.wake()
		}
	}
}
