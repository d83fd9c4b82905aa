package hold

import (
	"strings"

	"github.com/retry/retry/internal/redact"
	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// add starts the evidence for a scope in which a call has failed. If there is too
// much, it drops half of this target's, first that of scopes which failed only once.
func (s *Set) add(now wait.Instant, call *Call, key scope) *entry {
	if s.scopes == nil {
		s.scopes = map[scope]*entry{}
		s.active.Store(true)
	}
	if s.Shared.scopes.Add(1) > s.Shared.MaxHolds.Load()*scopesPerHold && len(s.scopes) >= minScopes {
		keep := len(s.scopes) / 2
		for _, weakest := range [...]float64{shareWeight, 1} {
			s.drop(func(e *entry) bool { return len(s.scopes) > keep && e.share <= weakest && e.last != call })
		}
	}
	e := &entry{detector: detector{servedAt: now - 1, unpaced: sample{since: now}}}
	s.scopes[key] = e
	return e
}

func (s *Set) drop(unwanted func(*entry) bool) {
	for key, e := range s.scopes {
		if e.hold == nil && unwanted(e) {
			delete(s.scopes, key)
			s.Shared.scopes.Add(-1)
		}
	}
}

// Sweep drops what is over. It returns the holds that are on, and the quotas
// that the server named to them.
func (s *Set) Sweep(now wait.Instant) (holds []quota.HoldUsage, named []quota.LimitUsage) {
	s.mu.Lock()
	defer s.unlock()
	for _, e := range s.scopes {
		if e.hold != nil && s.review(now, e) {
			holds = append(holds, quota.HoldUsage{Target: s.Target, Name: e.hold.name, Last: e.hold.last, Lasted: now - e.hold.startedAt})
			if u, ok := e.hold.usage(); ok {
				named = append(named, u)
			}
		}
	}
	if s.drop(func(e *entry) bool { return now-e.failedAt >= idleTime }); len(s.scopes) == 0 {
		s.scopes = nil
		s.active.Store(false)
	}
	return holds, named
}

func nameOf(verb, prefix string) string {
	if verb == "" {
		return clip(prefix)
	}
	return strings.TrimSpace(clip(verb) + " " + clip(redact.Path(prefix)))
}
