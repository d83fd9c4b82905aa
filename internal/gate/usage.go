package gate

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/retry/retry/internal/wait"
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
		u.Holds = append(u.Holds, holds...)
		if tu := t.usage(now, len(holds)); tu.Calls > 0 {
			u.Targets = append(u.Targets, tu)
		}
	}
	slices.SortFunc(u.Targets, func(a, b quota.TargetUsage) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortFunc(u.Holds, func(a, b quota.HoldUsage) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Name, b.Name), cmp.Compare(b.Lasted, a.Lasted))
	})
	slices.SortFunc(stated, func(a, b quota.LimitUsage) int {
		return cmp.Or(cmp.Compare(a.Target, b.Target), cmp.Compare(a.Name, b.Name), cmp.Compare(b.Used, a.Used))
	})
	// Credentials and paths have no names here, so the fullest stands for all.
	u.Limits = append(u.Limits, slices.CompactFunc(stated, func(a, b quota.LimitUsage) bool {
		return a.Target == b.Target && a.Name == b.Name
	})...)
	return u
}

func (t *target) usage(now wait.Instant, holds int) quota.TargetUsage {
	waits, unsent := t.waiting.Usage(now)
	sent := t.calls.Load()
	u := quota.TargetUsage{
		Name:     t.name,
		Calls:    sent + t.unsent.Load() + unsent,
		Attempts: sent + t.retries.Load(),
		Waited:   time.Duration(min(t.waited.Load(), math.MaxInt64/1000)) * time.Microsecond,
		Waits:    waits,
		Holds:    holds,
	}
	for _, w := range waits {
		u.Waiting += w.Calls
	}
	for code := range u.Failures {
		u.Failures[code] = t.failures[code].Load()
	}
	return u
}

// StartWait counts a wait that the call makes by itself, until [Ticket.EndWait].
func (t *Ticket) StartWait(w quota.Wait) wait.Entry {
	if t.gate == nil {
		return wait.Entry{}
	}
	return t.target.waiting.Enter(t.gate.room.Now(), w, false)
}

// EndWait takes the result of StartWait.
func (t *Ticket) EndWait(e wait.Entry) {
	if t.gate != nil {
		t.target.waiting.Leave(e)
	}
}
