package limit

import (
	"fmt"
	"math/bits"
	"slices"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// table enforces one list of declared limits. An attempt is charged to all of its
// limits at once, at the moment that it is let through, so a waiter that leaves
// has spent nothing.
type table struct {
	*Limiter
	limits []declared
	capped bitset // those with InFlight
	store  quota.Store

	// The padding keeps writes off the cache line that every call reads.
	_      [cacheLine]byte
	queues []*queue
	// arrivals numbers the waiters of all queues.
	arrivals uint64
}

// needs is the limits that apply to an attempt.
type needs struct {
	limits bitset
	// within are the InFlight caps that the attempts around it already count against. It skips
	// those, or it would wait for its own parent to end.
	within bitset
}

// demand is what an attempt asks of the limits.
type demand struct {
	needs
	cost int64
	// parent is the nearest attempt around it that took a place, or nil.
	parent *Places
	// arrival is its number if it is waiting, and otherwise the highest there is.
	arrival uint64
}

// shortage is the limit that stops an attempt, and for how long. The delay is Never if the attempt
// waits for an event: for another attempt to end, or an earlier waiter to go.
type shortage struct {
	limit *declared
	delay time.Duration
}

// newTable's errors start with the name of a bad field.
func newTable(owner *Limiter, limits []quota.Limit, store quota.Store) (*table, error) {
	if n := len(limits); n > maxLimits {
		return nil, fmt.Errorf("%s has %d entries; the most is %d", "Limits", n, maxLimits)
	}
	l := &table{Limiter: owner, store: store}
	for i, limit := range limits {
		d, err := declare(limit)
		if err == nil && slices.ContainsFunc(l.limits, func(other declared) bool { return other.claim == d.claim }) {
			err = fmt.Errorf("%s %q is taken by an earlier limit", "Name", d.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s[%d].%w", "Limits", i, err)
		}
		if slices.ContainsFunc(l.limits, func(other declared) bool { return other.Name == d.Name }) {
			d.Name = fmt.Sprintf("%s (Limits[%d])", d.Name, i) // They differ only in what is masked.
		}
		if d.bit = 1 << i; d.InFlight > 0 {
			l.capped |= d.bit
		}
		l.limits = append(l.limits, d)
	}
	return l, nil
}

// match returns the limits that apply to a call.
func (l *table) match(r *Request) (set bitset) {
	for i := range l.limits {
		d := &l.limits[i]
		if (d.Key == "" || d.Key == r.Key) && (len(d.methods) == 0 || d.methods.Match(r.Verb, r.Host, r.Path)) {
			set |= d.bit
		}
	}
	return set
}

// first returns the lowest limit of a set; set &= set-1 steps to the next.
func (l *table) first(set bitset) *declared {
	return &l.limits[bits.TrailingZeros64(uint64(set))]
}

// acquire waits until the limits have room and charges an attempt to them. It
// returns those whose in-flight caps the attempt counts against.
func (l *table) acquire(c *wait.Caller, d demand, now wait.Instant) (bitset, *quota.Refusal) {
	var short shortage
	if l.queue(d.needs) == nil {
		var flying bitset
		if flying, short = l.take(c, now, &d); short.limit == nil {
			return flying, nil
		}
	}
	return l.await(c, d, now, short)
}

// take charges the attempt to all of its limits or to none. It gives up the
// lock while it asks the Store.
func (l *table) take(c *wait.Caller, now wait.Instant, d *demand) (flying bitset, short shortage) {
	blocker := l.promised(d)
	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count > 0 {
			if delay := limit.window.roomIn(now, min(limit.charge(d.cost), limit.Count+1), limit.Count); delay > short.delay {
				short = shortage{limit, delay}
			}
		}
		if limit.InFlight > 0 && d.within&limit.bit == 0 {
			flying |= limit.bit
			if limit.full() && !l.deadlocked(d, limit) {
				blocker = limit
			}
		}
	}
	switch {
	case short.limit != nil:
		return 0, short
	case blocker != nil:
		return 0, shortage{blocker, wait.Never}
	}

	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count > 0 && l.store == nil {
			limit.window.add(now, limit.charge(d.cost))
		}
		if flying&limit.bit != 0 {
			limit.inFlight++
		}
	}
	if l.store != nil {
		if short = l.takeShared(c, now, d, flying); short.limit != nil {
			return 0, short
		}
	}
	return flying, shortage{}
}

func (l *table) release(flying bitset) {
	for set := flying; set != 0; set &= set - 1 {
		l.first(set).inFlight--
	}
	if now := l.current.Load(); flying != 0 && now != nil {
		now.wakeBlocked()
	}
}
