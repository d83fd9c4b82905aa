package wait

import (
	"cmp"
	"slices"
	"sync"

	"github.com/retry/retry/quota"
)

// Gauge counts a target's waiting calls by what they wait for. The zero value is ready to use.
type Gauge struct {
	mu     sync.Mutex
	groups map[cause]group
	// unsent counts the calls that have made no attempt.
	unsent int64
}

type cause struct {
	reason quota.WaitReason
	name   string
}

type group struct {
	calls int
	until Instant
}

// Entry is one call in a Gauge.
type Entry struct {
	cause
	unsent bool
}

// Enter counts a call until [Gauge.Leave].
func (g *Gauge) Enter(now Instant, w quota.Wait, unsent bool) Entry {
	e := Entry{cause{w.Reason, w.Name}, unsent}
	g.add(e, 1, now+min(w.Left, Never))
	return e
}

// Leave stops counting a call.
func (g *Gauge) Leave(e Entry) { g.add(e, -1, LongAgo) }

func (g *Gauge) add(e Entry, n int, until Instant) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if e.unsent {
		g.unsent += int64(n)
	}
	if g.groups == nil {
		g.groups = map[cause]group{}
	}
	if old := g.groups[e.cause]; old.calls+n > 0 {
		if e.reason == quota.WaitHold && n > 0 {
			old.until = LongAgo // A hold's next turn is the same for all, so use the newest estimate.
		}
		g.groups[e.cause] = group{old.calls + n, max(old.until, until)}
	} else {
		delete(g.groups, e.cause)
	}
}

// Empty reports whether no call is waiting.
func (g *Gauge) Empty() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(g.groups) == 0
}

// Usage returns the groups in order, and how many of their calls have made no attempt.
func (g *Gauge) Usage(now Instant) (waits []quota.WaitUsage, unsent int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for c, group := range g.groups {
		waits = append(waits, quota.WaitUsage{Wait: quota.Wait{Reason: c.reason, Name: c.name, Left: max(group.until-now, 0)}, Calls: group.calls})
	}
	slices.SortFunc(waits, func(a, b quota.WaitUsage) int {
		return cmp.Or(cmp.Compare(a.Reason, b.Reason), cmp.Compare(a.Name, b.Name))
	})
	return waits, g.unsent
}
