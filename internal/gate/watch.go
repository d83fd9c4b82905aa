package gate

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/retry/retry/quota"
)

const (
	// watchIdle is how long a watch outlives the last failure.
	watchIdle = 30 * time.Second
	// crowdMemory is how long calls count as a crowd after two overlapped.
	crowdMemory = 10 * time.Second
	// maxHolds bounds the holds of one watch.
	maxHolds = 64
)

// watch follows the calls of one credential, or of all, to a target in trouble.
// A nil watch has no holds or limits.
type watch struct {
	trouble *trouble
	shared  bool
	history history
	holds   map[scope]*hold
	stated  []*statedLimit
	// neededAt is the time of the last failure or stated limit.
	neededAt instant
	// servedAt is that of the last success.
	servedAt instant

	// touches counts what calls have done here. A call that finds it changed
	// since its own last touch is not alone.
	touches   uint64
	crowdedAt instant
	// expectedBack is when the latest call to back off will try again.
	expectedBack atomic.Int64
}

// sighting is a call's place in a watch.
type sighting struct {
	touched *watch
	touches uint64
	// recordedBy is set if entry is the running attempt's place in its history.
	recordedBy *watch
	entry      uint64
}

// touch notes that a call is starting an attempt, or ending one.
func (w *watch) touch(seen *sighting, now instant, ending bool) {
	known := seen.touched == w
	others := w.touches > 0 && (ending || now < instant(w.expectedBack.Load()))
	if known && seen.touches != w.touches || !known && others {
		w.crowdedAt = now
	}
	w.touches++
	seen.touched, seen.touches = w, w.touches
}

// crowded reports whether there are callers to coordinate. A lone caller keeps
// to its own backoff, unless it asked for a circuit breaker.
func (w *watch) crowded(now instant) bool {
	return now-w.crowdedAt < crowdMemory || w.trouble.target.gate.cfg.Hold == quota.HoldFailFast
}

// holdFor returns the narrowest hold that covers a call, or nil.
func (w *watch) holdFor(verb, path string) *hold {
	if w == nil || len(w.holds) == 0 {
		return nil
	}
	for s := range scopesOf(verb, path) {
		if h := w.holds[s]; h != nil {
			return h
		}
	}
	return nil
}

// refusing reports whether a fair share of the latest calls failed.
func (w *watch) refusing(now instant) bool {
	return w != nil && now-w.neededAt < crowdMemory && w.history.failingLately()
}

// noteFailure adds a failure to the history, and starts a hold if that shows
// that calls like it keep failing.
func (w *watch) noteFailure(me *trace, seen *sighting, call entry, now instant, o *Outcome) {
	w.neededAt = now
	if me.tracked {
		w.history.lag = max(now-me.sentAt, w.history.lag*7/8)
	}
	at, telling := -1, true
	switch {
	case me.failures > 0:
		// A retry may be failing for reasons of its own. It tells only of a small
		// pool of callers, who are all retrying and so make no first attempts.
		at, telling = len(w.history.entries)-1, me.failures >= 2 && now-w.servedAt > busyGap
	case seen.recordedBy == w:
		at, telling = w.history.fail(seen.entry)
	default:
		call.failed = true
		w.history.addEarly(call)
	}
	if !telling || !w.crowded(now) || len(w.holds) >= maxHolds {
		return
	}
	search := search{call: call, manyCredentials: w.shared, stalled: me.failures > 0}
	if h := w.trouble.holdFor(me.credential, call.verb, call.path); h != nil {
		search.within = &h.scope
	}
	if s, ok := w.history.failingScope(at, search); ok {
		s.verb, s.prefix = strings.Clone(s.verb), strings.Clone(s.prefix)
		if w.holds == nil {
			w.holds = map[scope]*hold{}
		}
		w.holds[s] = startHold(w, s, now, o)
	}
}

// tidy drops what is over, and reports whether the watch itself can go.
func (w *watch) tidy(now instant) bool {
	for h := range maps.Values(w.holds) {
		h.endIfOver(now)
	}
	w.stated = slices.DeleteFunc(w.stated, func(l *statedLimit) bool { return l.stale(now) })
	return len(w.holds) == 0 && len(w.stated) == 0 && now-w.neededAt >= watchIdle
}

func (w *watch) appendLimits(limits []quota.LimitUsage, now instant) []quota.LimitUsage {
	name := w.trouble.target.name
	for _, l := range w.stated {
		limits = append(limits, l.usage(name, now))
	}
	for _, h := range w.holds {
		if last := h.last; last.Limit > 0 {
			used := last.Limit
			if h.control.phase != held {
				used = min(used, int64(h.control.admitted))
			}
			limits = append(limits, quota.LimitUsage{Name: last.Quota, Target: name, Count: last.Limit, Per: last.Period, Used: used})
		}
	}
	return limits
}
