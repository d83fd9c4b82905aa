// Package limit keeps calls within quotas that are known: those that the user
// declared ([Limiter]), and those that a server states in its responses ([Stated]).
package limit

import (
	"fmt"
	"math"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// Limiter enforces the declared limits. An attempt is charged to all of its
// limits at once, at the moment that it is let through, so a waiter that leaves
// has spent nothing.
type Limiter struct {
	limits    []declared
	capped    Set // those with InFlight
	store     quota.Store
	onStore   func(error)
	storeDown atomic.Bool

	// The padding keeps writes off the cache line that every call reads.
	_ [cacheLine]byte
	// mu guards the rest, and the use of each limit.
	mu     sync.Mutex
	queues []*queue
	// arrivals numbers the waiters of all queues.
	arrivals uint64
}

// needs is the limits that apply to an attempt.
type needs struct {
	limits Set
	// within are the in-flight caps that attempts around it count against. It
	// skips those, or it would wait for its own parent to end.
	within Set
}

// demand is what an attempt asks of the limits.
type demand struct {
	needs
	cost int64
	// arrival is its number if it is waiting, and otherwise the highest there is.
	arrival uint64
}

// shortage is the limit that stops an attempt, and for how long. The delay is
// Never if it is for something to happen: an attempt ending, or an earlier
// waiter going first.
type shortage struct {
	limit *declared
	delay time.Duration
}

// New returns a Limiter, which is nil if there are no limits, or an error that
// starts with the name of a bad field. store may be nil. onStore is called, with
// no lock held, with the store's error when it fails and with nil when it recovers.
func New(limits []quota.Limit, store quota.Store, onStore func(error)) (*Limiter, error) {
	switch n := len(limits); {
	case n == 0:
		return nil, nil
	case n > maxLimits:
		return nil, fmt.Errorf("%s has %d entries; the most is %d", "Limits", n, maxLimits)
	}
	l := &Limiter{store: store, onStore: onStore}
	for i, limit := range limits {
		d, err := declare(limit)
		if err == nil && slices.ContainsFunc(l.limits, func(other declared) bool { return other.Name == d.Name }) {
			err = fmt.Errorf("%s %q is taken by an earlier limit", "Name", d.Name)
		}
		if err != nil {
			return nil, fmt.Errorf("%s[%d].%w", "Limits", i, err)
		}
		if d.bit = 1 << i; d.InFlight > 0 {
			l.capped |= d.bit
		}
		l.limits = append(l.limits, d)
	}
	return l, nil
}

// Match returns the limits that apply to a call.
func (l *Limiter) Match(key, verb, host, path string) (set Set) {
	for i := range l.limits {
		d := &l.limits[i]
		if (d.Key == "" || d.Key == key) && (len(d.methods) == 0 || d.methods.Match(verb, host, path)) {
			set |= d.bit
		}
	}
	return set
}

// first returns the lowest limit of a set; set &= set-1 steps to the next.
func (l *Limiter) first(set Set) *declared {
	return &l.limits[bits.TrailingZeros64(uint64(set))]
}

// Acquire waits until the limits have room and charges an attempt to them. It
// returns those whose in-flight caps the attempt counts against until Release.
// within are the caps that the attempts around it count against.
func (l *Limiter) Acquire(c *wait.Caller, limits, within Set, cost int64) (Set, *quota.Refusal) {
	d := demand{needs{limits, within}, cost, math.MaxUint64}
	now := c.Room.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	var short shortage
	if l.queue(d.needs) == nil {
		var flying Set
		if flying, short = l.take(c, now, &d); short.limit == nil {
			return flying, nil
		}
	}
	return l.await(c, d, now, short)
}

// TryCharge is Acquire for the commonest call: it has no key or cost, and its
// limits are local counts with room that nobody waits for. It does nothing otherwise.
func (l *Limiter) TryCharge(room *wait.Room, verb, host, path string) bool {
	limits := l.Match("", verb, host, path)
	if limits == 0 || limits&l.capped != 0 || l.store != nil {
		return limits == 0
	}
	now := room.Now()
	l.mu.Lock()
	free := len(l.queues) == 0
	for set := limits; set != 0 && free; set &= set - 1 {
		limit := l.first(set)
		limit.window.expire(now)
		free = limit.window.used < limit.Count
	}
	for set := limits; set != 0 && free; set &= set - 1 {
		l.first(set).window.add(now, 1)
	}
	l.mu.Unlock()
	return free
}

// take charges the attempt to all of its limits or to none. It gives up the
// lock while it asks the Store.
func (l *Limiter) take(c *wait.Caller, now wait.Instant, d *demand) (flying Set, short shortage) {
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
		if limit.Count > 0 {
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

// Release ends an attempt's time in flight.
func (l *Limiter) Release(flying Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.release(flying)
}

func (l *Limiter) release(flying Set) {
	for set := flying; set != 0; set &= set - 1 {
		l.first(set).inFlight--
	}
	if flying != 0 {
		l.wakeBlocked()
	}
}

// Usage returns the use of each limit. l may be nil.
func (l *Limiter) Usage(now wait.Instant) (usage []quota.LimitUsage) {
	if l == nil {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range l.limits {
		d := &l.limits[i]
		d.window.expire(now)
		u := quota.LimitUsage{Name: d.Name, Count: d.Count, Per: d.Per, Used: d.window.used, InFlight: d.inFlight}
		if now < d.sharedAt+d.window.span {
			u.Used = max(u.Used, d.sharedUse)
		}
		usage = append(usage, u)
	}
	return usage
}
