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
	now := g.room.Now()
	u := quota.Usage{Limits: g.limiter.Usage(now)}
	var stated []quota.LimitUsage
	for _, t := range append(slices.Collect(g.targets.all), g.targets.others) {
		t.stated.Sweep(now)
		holds, named := t.holds.Sweep(now)
		for _, l := range append(named, t.stated.Usage(now)...) {
			l.Target = t.name
			stated = append(stated, l)
		}
		if tu := t.usage(holds); tu.Calls > 0 {
			u.Targets = append(u.Targets, tu)
		}
	}
	slices.SortFunc(u.Targets, func(a, b quota.TargetUsage) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(stated, func(a, b quota.LimitUsage) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Name, b.Name), cmp.Compare(b.Used, a.Used))
	})
	// Credentials and paths have no names here, so the fullest stands for all.
	u.Limits = append(u.Limits, slices.CompactFunc(stated, func(a, b quota.LimitUsage) bool {
		return a.Target == b.Target && a.Name == b.Name
	})...)
	return u
}

func (t *target) usage(holds int) quota.TargetUsage {
	sent := t.calls.Load()
	u := quota.TargetUsage{
		Name:     t.name,
		Calls:    sent + t.unsent.Load() + t.waiting.Unsent.Load(),
		Attempts: sent + t.retries.Load(),
		Waited:   time.Duration(min(t.waited.Load(), math.MaxInt64/1000)) * time.Microsecond,
		Waiting:  int(t.waiting.All.Load()),
		Holds:    holds,
	}
	for code := range u.Failures {
		u.Failures[code] = t.failures[code].Load()
	}
	return u
}
