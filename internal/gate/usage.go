package gate

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/retry/retry/quota"
)

// Usage returns a snapshot.
func (g *Gate) Usage() quota.Usage {
	now := g.now()
	var u quota.Usage
	var stated []quota.LimitUsage
	add := func(t *target) {
		tu := t.usage()
		if tr := t.lockTrouble(false); tr != nil {
			tr.tidy(now)
			for _, w := range tr.watches {
				tu.Holds += len(w.holds)
				stated = w.appendLimits(stated, now)
			}
			tr.Unlock()
		}
		if tu.Calls > 0 {
			u.Targets = append(u.Targets, tu)
		}
	}
	g.eachTarget(add)
	add(g.others)
	slices.SortFunc(u.Targets, func(a, b quota.TargetUsage) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(stated, func(a, b quota.LimitUsage) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Name, b.Name), cmp.Compare(b.Used, a.Used))
	})
	if g.limiter != nil {
		u.Limits = g.limiter.usage(now)
	}
	// Credentials and paths have no names here, so the fullest stands for all.
	u.Limits = append(u.Limits, slices.CompactFunc(stated, func(a, b quota.LimitUsage) bool {
		return a.Target == b.Target && a.Name == b.Name
	})...)
	return u
}

func (t *target) usage() quota.TargetUsage {
	sent := t.calls.sum()
	u := quota.TargetUsage{
		Name:     t.name,
		Calls:    sent + t.unsent.Load(),
		Attempts: sent + t.retries.Load(),
		Waited:   time.Duration(min(t.waited.Load(), math.MaxInt64/1000)) * time.Microsecond,
		Waiting:  int(t.waiting.Load()),
	}
	for code := range u.Failures {
		u.Failures[code] = t.failures[code].Load()
	}
	return u
}
