package quota

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// limiter enforces the declared limits. A call is charged to all of its limits
// at once, at the moment that it is let through, so a waiter that leaves has
// spent nothing.
type limiter struct {
	gate      *Gate
	storeDown atomic.Bool

	mu     sync.Mutex
	limits []declared
	// Calls that need the same limits queue in one lane, so that a call stuck
	// on a daily limit doesn't block one that shares only its per-minute limit.
	lanes []*lane
}

type lane struct {
	queue
	limits limitSet
	// A nested call can't queue behind calls that wait for its parent to land.
	nested bool
	// calls and cost add up the queue.
	calls, cost int64
}

// demand is what an attempt needs from the limits.
type demand struct {
	limits limitSet
	cost   int64
	nested bool
}

// shortage is the limit that stops an attempt, and for how long. The wait is
// never if it is for an attempt in flight to land.
type shortage struct {
	limit *declared
	wait  time.Duration
}

func newLimiter(g *Gate) (*limiter, error) {
	switch n := len(g.cfg.Limits); {
	case n == 0:
		return nil, nil
	case n > maxLimits:
		return nil, fmt.Errorf("%s has %d entries; the most is %d", "Limits", n, maxLimits)
	}
	l := &limiter{gate: g}
	for i, limit := range g.cfg.Limits {
		d, err := declare(limit)
		if err == nil && slices.ContainsFunc(l.limits, func(other declared) bool { return other.Name == d.Name }) {
			err = fmt.Errorf("%s %q is taken by an earlier limit", "Name", d.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s[%d].%w", "Limits", i, err)
		}
		l.limits = append(l.limits, d)
	}
	return l, nil
}

func (l *limiter) match(t *Ticket) (set limitSet) {
	for i := range l.limits {
		d := &l.limits[i]
		if (d.Key == "" || d.Key == t.Key) && (len(d.methods) == 0 || d.methods.Match(t.Verb, t.Host, t.Path)) {
			set |= 1 << i
		}
	}
	return set
}

// first returns the lowest limit of a set; set &= set-1 steps to the next.
func (l *limiter) first(set limitSet) *declared {
	return &l.limits[bits.TrailingZeros64(uint64(set))]
}

// acquire charges an attempt, and returns the limits whose in-flight caps it
// now counts against.
func (l *limiter) acquire(w *wait, d demand) (limitSet, *Refusal) {
	now := l.gate.now()
	l.mu.Lock()
	var short shortage
	if len(l.lanes) == 0 || l.lane(d) == nil {
		var flying limitSet
		if flying, short = l.take(w.ctx, now, d); short.limit == nil {
			l.mu.Unlock()
			return flying, nil
		}
	}
	flying, refusal := l.await(w, d, now, short)
	l.mu.Unlock()
	return flying, refusal
}

func (l *limiter) lane(d demand) *lane {
	for _, ln := range l.lanes {
		if ln.limits == d.limits && ln.nested == d.nested {
			return ln
		}
	}
	return nil
}

// await queues the attempt. Only the front of a lane watches the clock; short is
// what stops it, if that is known already.
func (l *limiter) await(w *wait, d demand, now instant, short shortage) (limitSet, *Refusal) {
	deadline := w.deadline(now)
	ln := l.lane(d)
	forecast, refusal := l.forecast(now, d, ln, deadline)
	switch {
	case refusal != nil:
		return 0, refusal
	case !w.enlist():
		return 0, forecast.limit.refusal(TooManyWaiters, forecast.wait)
	case ln == nil:
		ln = &lane{limits: d.limits, nested: d.nested}
		l.lanes = append(l.lanes, ln)
	}
	me := newWaiter()
	me.cost = d.cost
	ln.push(me)
	ln.calls, ln.cost = ln.calls+1, ln.cost+me.cost
	defer w.delist()
	defer l.dequeue(ln, me)

	for {
		until := never
		if ln.front == me {
			if short.limit == nil {
				var flying limitSet
				if flying, short = l.take(w.ctx, now, d); short.limit == nil {
					return flying, nil
				}
			}
			forecast.limit = short.limit
			if short.wait < never {
				if until = now + short.wait; until >= deadline || short.wait > l.gate.cfg.MaxWait {
					return 0, short.limit.refusal(Limited, short.wait)
				}
			}
		}
		short = shortage{}
		l.mu.Unlock()
		var stayed bool
		now, stayed = w.block(me.signal, now, until)
		l.mu.Lock()
		if !stayed {
			return 0, forecast.limit.refusal(Limited, 0)
		}
	}
}

// forecast finds the limit that will keep an attempt waiting longest behind the
// calls in its lane, and refuses the attempt if that is of no use.
func (l *limiter) forecast(now instant, d demand, ln *lane, deadline instant) (shortage, *Refusal) {
	worst := shortage{limit: l.first(d.limits)}
	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count == 0 {
			continue
		}
		amount := limit.charge(d.cost)
		if amount > limit.Count {
			refusal := limit.refusal(Limited, 0)
			refusal.cost = amount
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
			return worst, limit.refusal(Limited, wait)
		}
		if wait > worst.wait {
			worst = shortage{limit, wait}
		}
	}
	if now+worst.wait >= deadline {
		return worst, worst.limit.refusal(Limited, worst.wait)
	}
	return worst, nil
}

func (l *limiter) dequeue(ln *lane, me *waiter) {
	wasFront := ln.front == me
	me.leave()
	ln.calls, ln.cost = ln.calls-1, ln.cost-me.cost
	switch {
	case ln.front == nil:
		l.lanes = slices.DeleteFunc(l.lanes, func(other *lane) bool { return other == ln })
	case wasFront:
		ln.front.wake()
	}
}

// take charges the attempt to all of its limits or to none. It gives up the
// lock while it asks the Store.
func (l *limiter) take(ctx context.Context, now instant, d demand) (flying limitSet, short shortage) {
	crowded := shortage{}
	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count > 0 {
			limit.window.expire(now)
			if wait := limit.window.roomIn(now, min(limit.charge(d.cost), limit.Count+1), limit.Count); wait > short.wait {
				short = shortage{limit, wait}
			}
		}
		if limit.InFlight > 0 && !d.nested {
			flying |= set & -set
			if limit.inFlight >= limit.InFlight {
				crowded = shortage{limit, never}
			}
		}
	}
	switch {
	case short.limit != nil:
		return 0, short
	case crowded.limit != nil:
		return 0, crowded
	}

	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count > 0 {
			limit.window.add(now, limit.charge(d.cost))
		}
		if flying&set&-set != 0 {
			limit.inFlight++
		}
	}
	if l.gate.cfg.LimitStore != nil {
		if short = l.takeShared(ctx, now, d); short.limit != nil {
			l.landLocked(flying)
			return 0, short
		}
	}
	return flying, shortage{}
}

// land ends an attempt's time in flight.
func (l *limiter) land(flying limitSet) {
	l.mu.Lock()
	l.landLocked(flying)
	l.mu.Unlock()
}

func (l *limiter) landLocked(flying limitSet) {
	for set := flying; set != 0; set &= set - 1 {
		l.first(set).inFlight--
	}
	for _, ln := range l.lanes {
		if ln.limits&flying != 0 {
			ln.front.wake()
		}
	}
}

func (l *limiter) usage(now instant) []LimitUsage {
	l.mu.Lock()
	defer l.mu.Unlock()
	usage := make([]LimitUsage, len(l.limits))
	for i := range l.limits {
		d := &l.limits[i]
		d.window.expire(now)
		usage[i] = LimitUsage{Name: d.Name, Count: d.Count, Per: d.Per, Used: d.window.used, InFlight: d.inFlight}
		if now < d.sharedAt+d.window.span {
			usage[i].Used = max(d.window.used, d.sharedUse)
		}
	}
	return usage
}
