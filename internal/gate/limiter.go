package gate

import (
	"context"
	"fmt"
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/quota"
)

// limiter enforces the declared limits. A call is charged to all of its limits
// at once, at the moment that it is let through, so a waiter that leaves has
// spent nothing.
type limiter struct {
	gate      *Gate
	storeDown atomic.Bool
	limits    []declared

	// The padding keeps writes off the cache line that every call reads.
	_ [cacheLine]byte
	// mu guards the rest, and the use of each limit.
	mu sync.Mutex
	// Calls that need the same limits queue in one lane, so that a call stuck
	// on a daily limit doesn't block one that shares only its per-minute limit.
	lanes []*lane
	// arrivals numbers the waiters of all lanes.
	arrivals uint64
}

// needs is the limits that apply to an attempt.
type needs struct {
	limits limitSet
	// within are the in-flight caps that attempts around it count against. It
	// skips those, or it would wait for its own parent to land.
	within limitSet
}

// demand is what an attempt asks of the limits.
type demand struct {
	needs
	cost int64
	// arrival is its number if it is waiting, and otherwise the highest there is.
	arrival uint64
}

// shortage is the limit that stops an attempt, and for how long. The wait is
// never if it is for something to happen: an attempt landing, or an earlier
// waiter going first.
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
		d.bit = 1 << i
		l.limits = append(l.limits, d)
	}
	return l, nil
}

func (l *limiter) match(t *Ticket) (set limitSet) {
	for i := range l.limits {
		d := &l.limits[i]
		if (d.Key == "" || d.Key == t.Key) && (len(d.methods) == 0 || d.methods.Match(t.Verb, t.Host, t.Path)) {
			set |= d.bit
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
func (l *limiter) acquire(w *wait, d demand) (limitSet, *quota.Refusal) {
	now := l.gate.now()
	l.mu.Lock()
	defer l.mu.Unlock()
	var short shortage
	if l.lane(d.needs) == nil {
		var flying limitSet
		if flying, short = l.take(w.ctx, now, d); short.limit == nil {
			return flying, nil
		}
	}
	return l.await(w, d, now, short)
}

// take charges the attempt to all of its limits or to none. It gives up the
// lock while it asks the Store.
func (l *limiter) take(ctx context.Context, now instant, d demand) (flying limitSet, short shortage) {
	crowded := shortage{l.promised(d), never}
	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count > 0 {
			limit.window.expire(now)
			if wait := limit.window.roomIn(now, min(limit.charge(d.cost), limit.Count+1), limit.Count); wait > short.wait {
				short = shortage{limit, wait}
			}
		}
		if limit.InFlight > 0 && d.within&limit.bit == 0 {
			flying |= limit.bit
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
		if flying&limit.bit != 0 {
			limit.inFlight++
		}
	}
	if l.gate.cfg.LimitStore != nil {
		if short = l.takeShared(ctx, now, d, flying); short.limit != nil {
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
	if flying != 0 {
		l.nudge()
	}
}

func (l *limiter) usage(now instant) []quota.LimitUsage {
	l.mu.Lock()
	defer l.mu.Unlock()
	usage := make([]quota.LimitUsage, len(l.limits))
	for i := range l.limits {
		d := &l.limits[i]
		d.window.expire(now)
		usage[i] = quota.LimitUsage{Name: d.Name, Count: d.Count, Per: d.Per, Used: d.window.used, InFlight: d.inFlight}
		if now < d.sharedAt+d.window.span {
			usage[i].Used = max(d.window.used, d.sharedUse)
		}
	}
	return usage
}
