package gate

import (
	"slices"

	"github.com/retry/retry/quota"
)

// lane is a queue of attempts that need the same limits.
type lane struct {
	queue
	needs
	// calls and cost add up the queue.
	calls, cost int64
	// short is what stopped the front when it last tried.
	short shortage
}

func (l *limiter) lane(n needs) *lane {
	for _, ln := range l.lanes {
		if ln.needs == n {
			return ln
		}
	}
	return nil
}

// await queues the attempt. Only the front of a lane watches the clock; short is
// what stops the attempt, if that is known already.
func (l *limiter) await(w *wait, d demand, now instant, short shortage) (limitSet, *quota.Refusal) {
	deadline := w.deadline(now)
	ln := l.lane(d.needs)
	forecast, refusal := l.forecast(now, d, ln, deadline)
	switch {
	case refusal != nil:
		return 0, refusal
	case !w.enlist():
		return 0, forecast.limit.refusal(quota.TooManyWaiters, forecast.wait)
	case ln == nil:
		ln = &lane{needs: d.needs}
		l.lanes = append(l.lanes, ln)
	}
	l.arrivals++
	me := newWaiter()
	me.cost, me.arrival, d.arrival = d.cost, l.arrivals, l.arrivals
	ln.push(me)
	ln.calls, ln.cost = ln.calls+1, ln.cost+me.cost
	defer w.delist()
	defer l.dequeue(ln, me)
	if short.wait == never {
		short = shortage{} // It may have happened while the Store was being asked.
	}

	for {
		if short.limit == nil && (ln.front == me || me.invited) {
			var flying limitSet
			if flying, short = l.take(w.ctx, now, d); short.limit == nil {
				l.inviteAfter(me)
				return flying, nil
			}
			me.invited = false
		}
		until := never
		if ln.front == me && short.limit != nil {
			forecast.limit = short.limit
			l.noteShortage(ln, short)
			if short.wait < never {
				if until = now + short.wait; until >= deadline || short.wait > l.gate.cfg.MaxWait {
					return 0, short.limit.refusal(quota.Limited, short.wait)
				}
			}
		}
		var stayed bool
		if now, stayed = w.block(&l.mu, me.signal, now, until); !stayed {
			return 0, forecast.limit.refusal(quota.Limited, 0)
		}
		short = shortage{}
	}
}

// inviteAfter lets two more waiters ask the Store without being at the front, so
// that a queue drains ever faster while there is room, not one round trip at a time.
func (l *limiter) inviteAfter(me *waiter) {
	if l.gate.cfg.LimitStore == nil {
		return
	}
	for w, left := me.next, 2; w != nil && left > 0; w = w.next {
		if !w.invited {
			w.invited, left = true, left-1
			w.wake()
		}
	}
}

func (l *limiter) noteShortage(ln *lane, short shortage) {
	if before := ln.short.limit; before != nil && before != short.limit {
		ln.short = shortage{}
		l.nudge()
	}
	ln.short = short
}

// nudge wakes the lanes that wait for something to happen.
func (l *limiter) nudge() {
	for _, ln := range l.lanes {
		if ln.short.wait == never {
			ln.front.wake()
		}
	}
}

// promised returns a limit that the attempt needs and that an earlier waiter in
// another lane is short of, or nil. Small calls would otherwise starve a large one.
func (l *limiter) promised(d demand) *declared {
	for _, ln := range l.lanes {
		limit := ln.short.limit
		// That waiter may be waiting for a nested attempt's parent to land.
		stuck := d.within != 0 && ln.short.wait == never
		if limit != nil && d.limits&limit.bit != 0 && ln.needs != d.needs && ln.front.arrival < d.arrival && !stuck {
			return limit
		}
	}
	return nil
}

// forecast finds the limit that will keep an attempt waiting longest behind the
// calls in its lane, and refuses the attempt if that is of no use.
func (l *limiter) forecast(now instant, d demand, ln *lane, deadline instant) (shortage, *quota.Refusal) {
	worst := shortage{limit: l.first(d.limits)}
	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count == 0 {
			continue
		}
		amount := limit.charge(d.cost)
		if amount > limit.Count {
			refusal := limit.refusal(quota.Limited, 0)
			refusal.Cost = amount
			return worst, refusal
		}
		switch {
		case ln != nil && limit.Weighted:
			amount += ln.cost
		case ln != nil:
			amount += ln.calls
		}
		limit.window.expire(now)
		wait := limit.window.roomIn(now, amount, limit.Count)
		// A long queue is fine while it moves, which it does once a span.
		if min(wait, limit.window.span) > l.gate.cfg.MaxWait {
			return worst, limit.refusal(quota.Limited, wait)
		}
		if wait > worst.wait {
			worst = shortage{limit, wait}
		}
	}
	if now+worst.wait >= deadline {
		return worst, worst.limit.refusal(quota.Limited, worst.wait)
	}
	return worst, nil
}

func (l *limiter) dequeue(ln *lane, me *waiter) {
	wasFront := ln.front == me
	me.leave()
	ln.calls, ln.cost = ln.calls-1, ln.cost-me.cost
	if ln.front == nil {
		l.lanes = slices.DeleteFunc(l.lanes, func(other *lane) bool { return other == ln })
	} else if wasFront {
		ln.front.wake()
	}
	if wasFront {
		l.nudge()
	}
}
