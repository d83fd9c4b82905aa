package gate

import (
	"iter"
	"slices"
	"strings"
	"time"
)

// scope is the calls that a hold covers: those with one verb whose path is
// prefix, if exact, or else starts with it.
type scope struct {
	verb, prefix string
	exact        bool
}

const (
	separators = "/:"
	// maxScopeDepth bounds the work that a path of many segments can cause.
	maxScopeDepth = 12
)

// scopesOf yields the scopes that cover a call, the narrowest first.
func scopesOf(verb, path string) iter.Seq[scope] {
	return func(yield func(scope) bool) {
		if !yield(scope{verb, path, true}) {
			return
		}
		var ends [maxScopeDepth]int
		n := 0
		for end := 0; n < len(ends); n++ {
			i := strings.IndexAny(path[end:], separators)
			if i < 0 {
				break
			}
			end += i + 1
			ends[n] = end
		}
		for n--; n >= 0; n-- {
			if !yield(scope{verb, path[:ends[n]], false}) {
				return
			}
		}
	}
}

func (s scope) covers(e *entry) bool {
	return e.verb == s.verb && strings.HasPrefix(e.path, s.prefix) && (!s.exact || len(e.path) == len(s.prefix))
}

// branch returns the segment of a covered path that follows the prefix.
func (s scope) branch(path string) string {
	rest := path[len(s.prefix):]
	if i := strings.IndexAny(rest, separators); i >= 0 {
		return rest[:i]
	}
	return rest
}

// entry is a first attempt. It counts as a success until it is known to have
// failed, so slow successes weigh as much as quick refusals, and in their place.
type entry struct {
	verb, path string
	credential credential
	sentAt     instant
	failed     bool
}

// history lists the latest first attempts in the order that they were sent.
type history struct {
	entries []entry
	// dropped is how many earlier entries there were, so the id of entries[0].
	dropped uint64
	// early has the attempts that were in flight when the history began, as they
	// ended. They come before all of entries.
	early []entry
	// lag is how long failures take to come back.
	lag time.Duration
}

const (
	// lookBack and lookAhead bound the entries weighed around a failure.
	lookBack, lookAhead = 192, 32
	maxEntries          = 4096

	// minRun is how many failures in a row start a hold. A success among them
	// costs successWeight of them, so any share above two thirds gets there.
	minRun        = 10
	successWeight = 2
	// minVariety is how many branches, or credentials, must fail before a hold
	// takes in the ones that haven't.
	minVariety = 5
)

func (h *history) add(now instant, e entry) uint64 {
	if n := len(h.entries); n == cap(h.entries) && n >= 2*lookBack {
		// Keep those whose failure may yet come.
		horizon := now - max(2*h.lag, time.Second)
		old := slices.IndexFunc(h.entries, func(e entry) bool { return e.sentAt >= horizon })
		if old < 0 {
			old = n
		}
		if old = max(old-lookBack, n-maxEntries/2); old >= n/4 {
			h.entries = slices.Delete(h.entries, 0, old)
			h.dropped += uint64(old)
		}
	}
	e.sentAt = now
	h.entries = append(h.entries, e)
	return h.dropped + uint64(len(h.entries)) - 1
}

// addEarly adds an attempt that has ended.
func (h *history) addEarly(e entry) {
	if len(h.early) == 2*lookBack {
		h.early = slices.Delete(h.early, 0, lookBack)
	}
	h.early = append(h.early, e)
}

// around returns the entries near entries[i], and that one's place among them.
// An i of -1 is the last of early.
func (h *history) around(i int) ([]entry, int) {
	from := max(i-lookBack, 0)
	near := h.entries[from:min(i+lookAhead, len(h.entries))]
	switch early := h.early[max(len(h.early)-lookBack, 0):]; {
	case i < 0 && h.dropped > 0:
		return early, len(early) - 1
	case i < lookBack && h.dropped == 0:
		return slices.Concat(early, near), len(early) + i
	}
	return near, i - from
}

// fail marks an entry as failed and returns its index, unless it is gone.
func (h *history) fail(id uint64) (int, bool) {
	if id < h.dropped {
		return 0, false
	}
	i := int(id - h.dropped) //nolint:gosec // It is less than maxEntries.
	h.entries[i].failed = true
	return i, true
}

// forget clears a scope's failures, so that they can't start a second hold.
func (h *history) forget(s scope) {
	for _, entries := range [][]entry{h.early, h.entries} {
		for i := range entries {
			entries[i].failed = entries[i].failed && !s.covers(&entries[i])
		}
	}
}

// failingLately reports whether more than a tenth of the latest calls failed.
func (h *history) failingLately() bool {
	const latest, tolerated = 32, 3
	n := min(len(h.entries), latest)
	return failuresIn(h.entries[len(h.entries)-n:])+failuresIn(h.early[max(len(h.early)-latest+n, 0):]) > tolerated
}

func failuresIn(entries []entry) (n int) {
	for i := range entries {
		if entries[i].failed {
			n++
		}
	}
	return n
}

// search asks for the scope in which calls like one that failed keep failing.
type search struct {
	call entry
	// within, unless nil, is a scope that the result must be narrower than.
	within *scope
	// manyCredentials asks that the failures be spread over credentials.
	manyCredentials bool
	// stalled says that nothing has succeeded for a while, so that the latest
	// few failures are enough.
	stalled bool
}

// failingScope returns the narrowest such scope around entries[i].
func (h *history) failingScope(i int, q search) (scope, bool) {
	around, at := h.around(i)
	if failuresIn(around) < minVariety {
		return scope{}, false
	}
	for s := range scopesOf(q.call.verb, q.call.path) {
		if q.within != nil && s == *q.within {
			break
		}
		var run []entry
		if q.stalled {
			run = lastRun(around, s)
		} else {
			run = worstRun(around, at, s)
		}
		if run == nil {
			continue
		}
		if (s.exact || varied(run, s, func(e *entry) string { return s.branch(e.path) })) &&
			(!q.manyCredentials || varied(run, s, func(e *entry) credential { return e.credential })) {
			return s, true
		}
	}
	return scope{}, false
}

// lastRun returns the scope's failures since its last success, or nil if they are few.
func lastRun(entries []entry, s scope) []entry {
	from, failures := len(entries), 0
	for ; from > 0; from-- {
		if e := &entries[from-1]; s.covers(e) {
			if !e.failed {
				break
			}
			failures++
		}
	}
	if failures < minVariety {
		return nil
	}
	return entries[from:]
}

// worstRun returns the stretch around entries[at] in which the scope's failures
// most outweigh its successes, or nil if chance could explain it.
func worstRun(entries []entry, at int, s scope) []entry {
	from, before := bestReach(entries, at, -1, s)
	to, after := bestReach(entries, at, +1, s)
	score := float64(before + 1 + after)
	if score < minRun {
		return nil
	}

	// A server that fails a share of calls at random makes such runs too. The
	// formula keeps them to about one in ten million calls.
	const fewest = 20.0 // Assumed successes, so that a short past counts for little.
	calls, failures := fewest, 0.0
	for i := range entries[:from] {
		if e := &entries[i]; s.covers(e) {
			calls++
			if e.failed {
				failures++
			}
		}
	}
	const tippingShare = successWeight / (successWeight + 1.0)
	if score < 6/max(tippingShare-failures/calls, 0.1) {
		return nil
	}
	return entries[from : to+1]
}

// bestReach walks from entries[at] in one direction, and returns where the
// scope's score peaks.
func bestReach(entries []entry, at, step int, s scope) (end, best int) {
	end = at
	for i, score := at+step, 0; i >= 0 && i < len(entries); i += step {
		switch e := &entries[i]; {
		case !s.covers(e):
		case !e.failed:
			score -= successWeight
		case score >= best:
			score++
			end, best = i, score
		default:
			score++
		}
	}
	return end, best
}

// varied reports whether the scope's failures differ enough in some trait.
func varied[T comparable](run []entry, s scope, trait func(*entry) T) bool {
	seen := make([]T, 0, minVariety)
	for i := range run {
		if e := &run[i]; e.failed && s.covers(e) && !slices.Contains(seen, trait(e)) {
			if seen = append(seen, trait(e)); len(seen) == minVariety {
				return true
			}
		}
	}
	return false
}
