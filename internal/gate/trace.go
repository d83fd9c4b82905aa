package gate

import (
	"context"
	"hash/maphash"

	"github.com/retry/retry/quota"
)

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
	outing    *outing

	// These are set while it waits on a hold.
	queuedAt, deadline instant
	schedule           *Schedule
	refusal            *quota.Refusal
	hurried            bool
}

// outing is what calls nested in an attempt need to know of it. The first that
// has the same scope takes the attempt's place, as it is the one that sends.
type outing struct {
	trouble   *trouble
	call      entry
	hold      *hold
	grant     grant
	sightings [2]sighting
	// taken is guarded by the trouble's lock.
	taken bool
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
func (t *Ticket) passTrouble(w *wait) *quota.Refusal {
	now := t.gate.now()
	me := t.ensureTrace(w.ctx, now)
	tr := t.target.lockTrouble(false)
	if tr == nil {
		return nil
	}
	defer tr.Unlock()
	if now >= tr.tidyAt {
		tr.tidy(now)
	}
	verb, path := t.scope()
	call := entry{verb: verb, path: path, credential: me.credential}
	outer := t.Within.outer
	sameScope := outer != nil && outer.trouble == tr && outer.call == call
	if sameScope && !outer.taken {
		outer.taken = true
		me.hold, me.grant, me.sightings = outer.hold, outer.grant, outer.sightings
	} else {
		var skip *hold
		if outer != nil && !sameScope {
			skip = outer.hold
		}
		var refusal *quota.Refusal
		if now, refusal = tr.pass(w, me, call, skip, now); refusal != nil {
			return refusal
		}
	}
	me.tracked, me.sentAt = true, now
	me.outing = &outing{trouble: tr, call: call, hold: me.hold, grant: me.grant, sightings: me.sightings}
	return nil
}

// pass waits for the call's turn and returns the time. skip is a hold that has
// let the call's parent go.
func (tr *trouble) pass(w *wait, me *trace, call entry, skip *hold, now instant) (instant, *quota.Refusal) {
	creds := [2]credential{me.credential, everyone}
	for i, cred := range creds {
		if watch := tr.watches[cred]; watch != nil {
			watch.touch(&me.sightings[i], now, false)
		}
	}
	var refusal *quota.Refusal
	if limit := tr.watches[me.credential].statedFor(call.path); limit != nil {
		now, refusal = limit.pass(w, me, tr, now)
	}
	if h := tr.holdFor(me.credential, call.verb, call.path); refusal == nil && h != nil && h != skip {
		now, refusal = h.pass(w, me, now)
	}
	for i, cred := range creds {
		if watch := tr.watches[cred]; refusal == nil && watch != nil && me.failures == 0 {
			me.sightings[i].entry, me.sightings[i].recordedBy = watch.history.add(now, call), watch
		}
	}
	return now, refusal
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
		tr.Unlock()
	}
	me.tracked, me.hold, me.stated, me.outing = false, nil, statedShare{}, nil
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
	if o.Signal != Served || t.failed {
		return
	}
	tr := t.target.lockTrouble(false)
	if tr == nil {
		return
	}
	defer tr.Unlock()
	verb, path := t.scope()
	for _, w := range tr.watches {
		w.history.addEarly(entry{verb: verb, path: path})
	}
}

func (tr *trouble) settle(me *trace, call entry, now instant, o *Outcome) {
	if out := me.outing; out != nil && out.trouble == tr {
		if out.taken {
			me.sightings = [2]sighting{}
			return
		}
		out.taken = true // A nested call that starts late must find its own way.
	}
	if l := me.stated.limit; l != nil && o.Signal == Served {
		l.served()
	}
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
	defer tr.Unlock()
	tr.tidy(now)
	verb, path := t.scope()
	own := tr.watches[cred]
	return tr.holdFor(cred, verb, path) != nil || own.statedFor(path) != nil || own.refusing(now) || tr.watches[everyone].refusing(now)
}
