// Package limit keeps calls within quotas that are known: those that the user
// declared ([Limiter]), and those that a server states in its responses ([Stated]).
package limit

import (
	"math"
	"sync"
	"sync/atomic"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// Limiter enforces the declared limits, which may be replaced while calls run.
type Limiter struct {
	// OnStore must be set. It is called, with no lock held, with the store's error
	// when it fails and with nil when it recovers.
	OnStore func(error)

	// current is nil while there are no limits.
	current   atomic.Pointer[table]
	storeDown atomic.Bool

	_ [cacheLine]byte // As in table.
	// mu guards the queues of every table, and the use of each limit.
	mu sync.Mutex
}

// Request is an attempt that asks for room.
type Request struct {
	Key, Verb, Host, Path string
	Cost                  int64
	// Within is the Places of the attempt that this one is nested in, or nil.
	Within *Places
}

// Places records which InFlight caps an attempt counts against: it has a place under each. A nil
// *Places has none.
type Places struct {
	table *table
	caps  bitset
	// outer are those of the attempts around it, which may belong to other Limiters.
	outer *Places
	all   bool
	// released is read by nested calls, which may outlive the attempt.
	released atomic.Bool
}

// AllPlaces returns a place under every cap of every Limiter.
func AllPlaces() *Places { return &Places{all: true} }

// Release ends the attempt's time in flight. It may be called again.
func (p *Places) Release() {
	if p != nil {
		p.release()
	}
}

func (p *Places) release() {
	if p.released.Swap(true) {
		return
	}
	p.table.mu.Lock()
	defer p.table.mu.Unlock()
	p.table.release(p.caps)
}

// in returns the caps of t that p and those around it count against.
func (p *Places) in(t *table) (caps bitset) {
	for ; p != nil; p = p.outer {
		if p.all {
			return t.capped
		}
		for set := t.capped; set != 0; set &= set - 1 {
			if limit := t.first(set); p.has(limit) {
				caps |= limit.bit
			}
		}
	}
	return caps
}

// has reports whether p itself counts against a cap, or against the one that it replaced.
func (p *Places) has(limit *declared) bool {
	for set := p.caps; set != 0; set &= set - 1 {
		if p.table.first(set).use == limit.use {
			return !p.released.Load()
		}
	}
	return false
}

// Empty reports whether there are no limits.
func (l *Limiter) Empty() bool { return l.current.Load() == nil }

// Acquire waits until the limits that apply have room, and charges the attempt to them.
func (l *Limiter) Acquire(c *wait.Caller, r *Request) (*Places, *quota.Refusal) {
	t, d := l.demandOf(r)
	if d.limits == 0 {
		return nil, nil
	}
	now := c.Room.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	// After an update, waiters move to the new table one at a time from the front, holding the
	// lock. That keeps their order.
	for d.limits != 0 {
		if !t.replaced() {
			switch caps, refusal := t.acquire(c, d, now); {
			case caps != 0:
				return &Places{table: t, caps: caps, outer: r.Within}, nil
			case refusal != moved:
				return nil, refusal
			}
		}
		t, d = l.demandOf(r)
		now = c.Room.Now()
	}
	return nil, nil
}

// TryCharge is a fast path for Acquire, for a call with no key or cost. If its limits are local counts that
// have room and no waiters, it charges them and reports true. Otherwise it does nothing.
func (l *Limiter) TryCharge(room *wait.Room, verb, host, path string) bool {
	t, d := l.demandOf(&Request{Verb: verb, Host: host, Path: path})
	if d.limits == 0 || d.limits&t.capped != 0 || t.store != nil {
		return d.limits == 0
	}
	now := room.Now()
	l.mu.Lock()
	free := len(t.queues) == 0 && !t.replaced()
	for set := d.limits; set != 0 && free; set &= set - 1 {
		limit := t.first(set)
		limit.window.expire(now)
		free = limit.window.used < limit.Count
	}
	for set := d.limits; set != 0 && free; set &= set - 1 {
		t.first(set).window.add(now, 1)
	}
	l.mu.Unlock()
	return free
}

// moved tells a waiter to ask again under the new limits.
var moved = &quota.Refusal{}

func (l *Limiter) demandOf(r *Request) (*table, demand) {
	t := l.current.Load()
	if t == nil {
		return nil, demand{}
	}
	return t, demand{needs{t.match(r), r.Within.in(t)}, r.Cost, r.Within, math.MaxUint64}
}

// Usage returns the use of each limit.
func (l *Limiter) Usage(now wait.Instant) (usage []quota.LimitUsage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.current.Load()
	if t == nil {
		return nil
	}
	for _, d := range t.limits {
		d.window.expire(now)
		u := quota.LimitUsage{Name: d.Name, Declared: true, Count: d.Count, Per: d.Per, Used: d.window.used, InFlight: d.inFlight, MaxInFlight: d.InFlight}
		if now < d.sharedAt+d.window.span {
			u.Used = max(u.Used, d.sharedUse)
		}
		usage = append(usage, u)
	}
	return usage
}
