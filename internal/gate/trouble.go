package gate

import (
	"sync"
	"time"
)

// trouble is the state of a target that has failed lately or is near a stated
// limit. Its lock guards its watches, their holds, and the traces of waiters.
type trouble struct {
	target *target

	mu sync.Mutex
	// Quotas belong to a credential, so each has a watch. An outage hits all of
	// them, so there is also one for everyone.
	watches map[credential]*watch
	tidyAt  instant
	dropped bool
	changes []Change // to report once the lock is free
}

// credential is a keyed hash of one.
type credential uint64

// everyone is no caller's credential: those are odd.
const everyone credential = 0

// lockTrouble returns the target's trouble, locked, or nil if it has none and
// none is to be made.
func (t *target) lockTrouble(create bool) *trouble {
	for {
		tr := t.trouble.Load()
		if tr == nil {
			if !create {
				return nil
			}
			t.trouble.CompareAndSwap(nil, &trouble{target: t, watches: map[credential]*watch{}, tidyAt: longAgo})
			continue
		}
		tr.mu.Lock()
		if !tr.dropped {
			return tr
		}
		tr.mu.Unlock()
	}
}

func (tr *trouble) Lock() { tr.mu.Lock() }

// Unlock drops the trouble if it is over, and reports the changes made.
func (tr *trouble) Unlock() {
	if len(tr.watches) == 0 && !tr.dropped {
		tr.dropped = true
		tr.target.trouble.Store(nil)
	}
	changes := tr.changes
	tr.changes = nil
	tr.mu.Unlock()
	for _, c := range changes {
		tr.target.gate.cfg.OnChange(c)
	}
}

// tidy drops the watches and holds that have nothing left to do.
func (tr *trouble) tidy(now instant) {
	tr.tidyAt = now + time.Second
	for cred, w := range tr.watches {
		if w.tidy(now) {
			delete(tr.watches, cred)
			if cred != everyone {
				tr.target.gate.watchCount.Add(-1)
			}
		}
	}
}

// watch returns the credential's watch, making it if there is room.
func (tr *trouble) watch(cred credential, now instant) *watch {
	w, g := tr.watches[cred], tr.target.gate
	if w == nil && (cred == everyone || claim(&g.watchCount, g.cfg.MaxTargets)) {
		w = &watch{trouble: tr, shared: cred == everyone, crowdedAt: longAgo, neededAt: now, servedAt: now}
		w.expectedBack.Store(int64(longAgo))
		tr.watches[cred] = w
	}
	return w
}

// holdFor returns the narrowest hold that covers a call, or nil.
func (tr *trouble) holdFor(cred credential, verb, path string) *hold {
	own, shared := tr.watches[cred].holdFor(verb, path), tr.watches[everyone].holdFor(verb, path)
	if own == nil || shared != nil && len(shared.scope.prefix) > len(own.scope.prefix) {
		return shared
	}
	return own
}
