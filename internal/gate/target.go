package gate

import (
	"strings"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/retry/retry/quota"
)

// target is a host or a key. While it is healthy it is only counters.
type target struct {
	gate *Gate
	name string
	// trouble is nil unless the target has failed lately.
	trouble atomic.Pointer[trouble]
	// debt is how far the retry budget is below full, in thousandths of a token.
	debt atomic.Int64
	// sweptCalls is the count of calls at the last sweep.
	sweptCalls int64

	calls    stripedCounter
	unsent   atomic.Int64 // calls that made no attempt
	retries  atomic.Int64
	waited   atomic.Int64 // in microseconds, as many callers' waits would overflow a Duration
	waiting  atomic.Int64
	failures [quota.CodeCount]atomic.Int64
	// hedgeDebt is how far the allowance for hedges is below where it starts.
	hedgeDebt atomic.Int64
}

func (g *Gate) targetFor(name string) *target {
	if name == "" {
		return g.unnamed
	}
	if t := g.first.Load(); t != nil && t.name == name {
		return t
	}
	return g.findTarget(name)
}

const quickTargets = 64

func (g *Gate) quickSlot(name string) *atomic.Pointer[target] {
	return &g.quick[(len(name)+int(name[0])*7+int(name[len(name)/2])*3+int(name[len(name)-1]))%quickTargets]
}

func (g *Gate) findTarget(name string) *target {
	if t := g.quickSlot(name).Load(); t != nil && t.name == name {
		return t
	}
	if t, ok := g.targets.Load(name); ok {
		return t.(*target)
	}
	if g.targetCount.Load() >= int64(g.cfg.MaxTargets) || !claim(&g.targetCount, g.cfg.MaxTargets) {
		return g.others
	}
	name = strings.Clone(name) // It may be part of a long URL.
	t, existed := g.targets.LoadOrStore(name, &target{gate: g, name: name})
	if existed {
		g.targetCount.Add(-1)
	} else {
		g.first.CompareAndSwap(nil, t.(*target))
		g.quickSlot(name).CompareAndSwap(nil, t.(*target))
	}
	return t.(*target)
}

func (g *Gate) eachTarget(visit func(*target)) {
	visit(g.unnamed)
	for _, t := range g.targets.Range {
		visit(t.(*target))
	}
}

const sweepInterval = 10 * time.Second

// sweep drops the state of targets whose trouble is over and, if there is no
// room for more targets, those that had no call since the sweep before. Only
// failures run it, so it needs no timer and a success never pays for it.
func (g *Gate) sweep(now instant) {
	if !g.sweeping.TryLock() {
		return
	}
	if now < g.sweptAt+sweepInterval {
		g.sweeping.Unlock()
		return
	}
	g.sweptAt = now
	full := g.targetCount.Load() >= int64(g.cfg.MaxTargets)
	g.eachTarget(func(t *target) {
		calls := t.calls.sum()
		idle := calls == t.sweptCalls && t.trouble.Load() == nil && t.waiting.Load() == 0
		t.sweptCalls = calls
		if full && idle && t != g.unnamed {
			g.first.CompareAndSwap(t, nil)
			g.quickSlot(t.name).CompareAndSwap(t, nil)
			g.targets.Delete(t.name)
			g.targetCount.Add(-1)
			g.others.absorb(t)
		}
	})
	g.sweeping.Unlock()

	g.eachTarget(func(t *target) {
		if tr := t.lockTrouble(false); tr != nil {
			tr.tidy(now)
			tr.Unlock()
		}
	})
}

// absorb keeps the totals of a target that is being forgotten.
func (t *target) absorb(gone *target) {
	t.calls.add(gone.calls.sum())
	t.unsent.Add(gone.unsent.Load())
	t.retries.Add(gone.retries.Load())
	t.waited.Add(gone.waited.Load())
	for code := range t.failures {
		t.failures[code].Add(gone.failures[code].Load())
	}
}

// stripedCounter keeps goroutines on different cores off each other's cache line.
type stripedCounter struct {
	_       [cacheLine]byte
	stripes [1 << stripeBits]struct {
		n atomic.Int64
		_ [cacheLine - 8]byte
	}
}

const (
	cacheLine  = 64
	stripeBits = 4
)

func (c *stripedCounter) add(n int64) {
	// A stack address tells goroutines apart at no cost. It is never dereferenced.
	var onStack byte
	stack := uint64(uintptr(unsafe.Pointer(&onStack))) >> 11 //nolint:gosec // See above.
	c.stripes[stack*0x9E3779B97F4A7C15>>(64-stripeBits)].n.Add(n)
}

func (c *stripedCounter) sum() int64 {
	var total int64
	for i := range c.stripes {
		total += c.stripes[i].n.Load()
	}
	return total
}
