package hold

import (
	"sync"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// admit waits for the call's turn, and returns the time. It gives up the lock meanwhile.
func (h *hold) admit(lock sync.Locker, c *wait.Caller, call *Call, now wait.Instant) (wait.Instant, *quota.Refusal) {
	ownFrom, leaveAt := ownTimeFrom(call.since, c.Deadline(now), c.MaxWait), wait.Never
	if h.breaker {
		ownFrom, leaveAt = wait.LongAgo, now+failFastWait
	}
	nextAt := h.nextSend(now)
	if call.queued = false; h.exempt(now, call, now >= ownFrom) || h.tooSlowFor(now, ownFrom) {
		h.sentAt = now
		return now, nil
	}
	p, probing := h.control.state.(*probing)
	if probing && !call.Retry {
		p.arrive(&h.control, now)
		nextAt = h.nextSend(now)
	}
	switch {
	case probing && h.dueAt(call) <= h.failedAt:
		return now, h.refusal(quota.Held, now)
	case h.queue.keeper() == nil && nextAt <= now && h.reserve(call) == 0:
		h.grant(now, call, false)
		return now, nil
	case probing && h.breaker && (!p.pending || p.failures > 0):
		// Only a first probe is waited for: it may lead a burst that deserves its answer.
		return now, h.refusal(quota.Held, now)
	}

	call.queued = true
	me := wait.NewWaiter(place{call: call, queuedAt: now})
	defer func() {
		h.remove(me)
		h.dispatch(now)
	}()
	c.For = quota.Wait{Reason: quota.WaitHold, Name: h.name, Left: max(nextAt-now, 0)}
	if nextAt >= wait.Never {
		c.For.Left = 0
	}
	now, result := c.Until(lock, me.Signal, now, func(now wait.Instant) (bool, wait.Instant) {
		return h.poll(me, now, ownFrom, leaveAt)
	})
	call.lost += now - me.Value.queuedAt
	switch {
	case me.Value.verdict == admitted && c.Ctx.Err() == nil:
		return now, nil
	case result == wait.Full:
		return now, h.refusal(quota.TooManyWaiters, now)
	}
	return now, h.refusal(quota.Held, now)
}

// poll reports whether a waiter is done, or else when it must look again.
func (h *hold) poll(me *waiter, now, ownFrom, leaveAt wait.Instant) (bool, wait.Instant) {
	w := &me.Value
	dueAt := h.dueAt(w.call)
	switch w.wakeAt = now; {
	case w.verdict != waiting:
	case h.exempt(now, w.call, now >= ownFrom):
		w.verdict, h.sentAt = admitted, now
	case now >= leaveAt:
		w.verdict = refused
	default:
		h.queue.file(me, now >= ownFrom, now >= dueAt)
		h.dispatch(now)
	}
	w.wakeAt = leaveAt
	for _, at := range [...]wait.Instant{ownFrom, dueAt} {
		if at > now {
			w.wakeAt = min(w.wakeAt, at)
		}
	}
	if h.queue.keeper() == me {
		w.wakeAt = min(w.wakeAt, h.nextAt)
	}
	return w.verdict != waiting, w.wakeAt
}

func (h *hold) nextSend(now wait.Instant) wait.Instant {
	at := h.control.nextSend(now, h.queue.overdue.Len > 0)
	h.follow(now)
	return at
}

// dispatch gives out turns for as long as the controller allows, and has the
// queue's keeper wake when it next may.
func (h *hold) dispatch(now wait.Instant) {
	for keeper := h.queue.keeper(); keeper != nil; keeper = h.queue.keeper() {
		h.delayedAt, h.nextAt = now, h.nextSend(now)
		h.nextAt = max(h.nextAt, h.pausedUntil)
		if h.nextAt <= now {
			h.giveTurn(now)
			continue
		}
		if owed := h.queue.owed.Front; owed != nil && h.yields() {
			// With nothing being sent, a retry in its own time would never see a success.
			if h.nextAt = min(h.nextAt, h.sentAt+firstGap); h.nextAt <= now {
				h.sentAt, owed.Value.call.probe = now, true
				h.dismiss(owed, admitted)
				continue
			}
		}
		if keeper.Value.wakeAt > h.nextAt {
			keeper.Wake()
		}
		return
	}
}

// giveTurn admits the next waiter, or starts saving up for it.
func (h *hold) giveTurn(now wait.Instant) {
	next := h.reserved
	if next == nil {
		next = h.queue.pick(now, h.control.state)
		if pause := h.reserve(next.Value.call); pause > 0 {
			h.reserved, h.reservedAt, h.pausedUntil = next, now, now+pause
			next.Value.call.reserved = pause
			return
		}
	}
	h.grant(now, next.Value.call, true)
	h.dismiss(next, admitted)
	h.pausedUntil = now + h.releaseGap
}

func (h *hold) grant(now wait.Instant, call *Call, queued bool) {
	call.turn, h.sentAt = h.control.send(now, queued), now
	call.probe = call.turn.probe()
}

func (h *hold) dismiss(w *waiter, v verdict) {
	w.Value.verdict = v
	h.remove(w)
	w.Wake()
}

func (h *hold) remove(w *waiter) {
	if w.Leave(); h.reserved == w {
		h.reserved, h.pausedUntil = nil, 0
	}
}
