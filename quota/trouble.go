package quota

import (
	"context"
	"hash/maphash"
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

// trace is what one call needs to remember while its target is in trouble.
type trace struct {
	credential credential
	// since is when the call first met the trouble, and statedUntil the end of
	// the first stated wait that it heard of while held.
	since, statedUntil instant
	failures           int
	// queued says that it has had to wait on a hold.
	queued bool

	// The rest describes the current attempt, if tracked says that it passed
	// through the trouble on its way out.
	tracked   bool
	sentAt    instant
	sightings [2]sighting // in its credential's watch, and in everyone's
	hold      *hold
	grant     grant
	stated    statedShare

	// These are set while it waits on a hold.
	queuedAt, deadline instant
	schedule           *Schedule
	refusal            *Refusal
}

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

func (tr *trouble) unlock() {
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

// scope returns what holds are matched against.
func (t *Ticket) scope() (verb, path string) {
	if t.Key != "" {
		return "", ""
	}
	return t.Verb, t.Path
}

func (t *Ticket) ensureTrace(ctx context.Context, now instant) *trace {
	if t.trace == nil {
		t.trace = &trace{credential: 1, since: now, statedUntil: longAgo, schedule: t.Schedule}
		if t.Caller != nil && t.Key == "" {
			t.trace.credential |= credential(maphash.String(t.gate.seed, t.Caller.Credential(ctx)))
		}
		if t.failed {
			t.trace.failures = 1
		}
	}
	return t.trace
}

// passTrouble takes an attempt through the stated limit and the hold that cover
// it, if any, and notes that it was sent.
func (t *Ticket) passTrouble(w *wait) *Refusal {
	now := t.gate.now()
	me := t.ensureTrace(w.ctx, now)
	tr := t.target.lockTrouble(false)
	if tr == nil {
		return nil
	}
	defer tr.unlock()
	if now >= tr.tidyAt {
		tr.tidy(now)
	}
	verb, path := t.scope()
	creds := [2]credential{me.credential, everyone}
	for i, cred := range creds {
		if watch := tr.watches[cred]; watch != nil {
			watch.touch(&me.sightings[i], now, false)
		}
	}

	var refusal *Refusal
	if limit := tr.watches[me.credential].statedFor(path); limit != nil {
		if now, refusal = limit.pass(w, me, tr, now); refusal != nil {
			return refusal
		}
	}
	if h := tr.holdFor(me.credential, verb, path); h != nil && h != t.Within.hold {
		if now, refusal = h.pass(w, me, now); refusal != nil {
			return refusal
		}
	}

	me.tracked, me.sentAt = true, now
	for i, cred := range creds {
		if watch := tr.watches[cred]; watch != nil && me.failures == 0 {
			me.sightings[i].entry = watch.history.add(now, entry{verb: verb, path: path, credential: me.credential})
			me.sightings[i].recordedBy = watch
		}
	}
	return nil
}

// holdFor returns the narrowest hold that covers a call, or nil.
func (tr *trouble) holdFor(cred credential, verb, path string) *hold {
	own, shared := tr.watches[cred].holdFor(verb, path), tr.watches[everyone].holdFor(verb, path)
	if own == nil || shared != nil && len(shared.scope.prefix) > len(own.scope.prefix) {
		return shared
	}
	return own
}

// settle records an attempt's outcome.
func (t *Ticket) settle(ctx context.Context, o *Outcome) {
	refused := o.Signal != Served && o.Signal != Silent
	if !t.holdable() || !refused && t.trace == nil && t.target.trouble.Load() == nil {
		return
	}
	now := t.gate.now()
	if t.target == t.gate.others {
		t.gate.sweep(now) // Makes room for the target's next call.
		return
	}
	if t.trace == nil && !refused {
		t.noteUntracked(o)
		return
	}
	me := t.ensureTrace(ctx, now)
	if tr := t.target.lockTrouble(refused); tr != nil {
		verb, path := t.scope()
		tr.settle(me, entry{verb: verb, path: path, credential: me.credential}, now, o)
		tr.unlock()
	}
	me.tracked, me.hold, me.stated = false, nil, statedShare{}
	if refused {
		t.gate.sweep(now)
	}
	if o.Code != 0 {
		me.failures++
	}
}

// noteUntracked records the success of an attempt that left before the trouble
// began. Its credential is unknown, as its context is gone.
func (t *Ticket) noteUntracked(o *Outcome) {
	tr := t.target.lockTrouble(false)
	if tr == nil {
		return
	}
	defer tr.unlock()
	if o.Signal == Served && !t.failed {
		verb, path := t.scope()
		for _, w := range tr.watches {
			w.history.addEarly(entry{verb: verb, path: path})
		}
	}
}

func (tr *trouble) settle(me *trace, call entry, now instant, o *Outcome) {
	if me.hold != nil {
		me.hold.settle(me, now, o)
	}
	for i, cred := range [2]credential{me.credential, everyone} {
		watch := tr.watches[cred]
		failed := o.Signal == Down || o.Signal == TimedOut || o.Signal == Throttled && cred != everyone
		if failed {
			watch = tr.watch(cred, now)
		}
		if watch == nil {
			continue
		}
		seen := &me.sightings[i]
		watch.touch(seen, now, true)
		if h := watch.holdFor(call.verb, call.path); h != nil && h != me.hold {
			h.overhear(now, o)
		}
		if failed {
			watch.noteFailure(me, seen, call, now, o)
		} else if o.Signal == Served {
			watch.servedAt = now
			if me.failures == 0 && seen.recordedBy != watch {
				watch.history.addEarly(call)
			}
		}
		seen.recordedBy = nil
	}
}

// struggling reports whether an extra attempt would add to a target's trouble.
func (t *Ticket) struggling(ctx context.Context) bool {
	if t.target.trouble.Load() == nil {
		return false
	}
	now := t.gate.now()
	probe := Ticket{Key: t.Key, Caller: t.Caller, gate: t.gate}
	cred := probe.ensureTrace(ctx, now).credential
	tr := t.target.lockTrouble(false)
	if tr == nil {
		return false
	}
	defer tr.unlock()
	tr.tidy(now)
	verb, path := t.scope()
	own := tr.watches[cred]
	return tr.holdFor(cred, verb, path) != nil || own.statedFor(path) != nil || own.refusing(now) || tr.watches[everyone].refusing(now)
}
