package hold

import (
	"hash/maphash"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// Observer hears of holds, with no lock held.
type Observer interface {
	HoldStarted(target, verb, prefix string, last policy.Failure)
	HoldEnded(target, verb, prefix string, lasted time.Duration)
}

// Shared is what the Sets of all targets have in common.
type Shared struct {
	// Breaker asks for quota.HoldFailFast in the holds that start from now on.
	Breaker  atomic.Bool
	MaxHolds atomic.Int64
	Observer Observer
	Seed     maphash.Seed

	holds, scopes atomic.Int64
}

// Route is what a call is matched against scopes by, with its credential.
type Route struct{ Verb, Path string }

// Set is the holds of one target, and the evidence for them. It has no state
// while nothing fails.
type Set struct {
	// Shared and Target must be set.
	Shared *Shared
	Target string

	active atomic.Bool
	mu     sync.Mutex
	scopes map[scope]*entry
	// reports are for the Observer, once the lock is free.
	reports []func()
}

type entry struct {
	detector
	hold *hold
}

// Active reports whether calls must go through Admit, and successes through Settle.
func (s *Set) Active() bool { return s.active.Load() }

func (s *Set) unlock() {
	reports := s.reports
	s.reports = nil
	s.mu.Unlock()
	for _, report := range slices.Backward(reports) {
		defer report() // So that a hook that panics loses no later report.
	}
}

// find returns the narrowest hold that is on and covers a call, or nil, and the
// call's narrowest scope. A credential's own holds come before everyone's.
func (s *Set) find(now wait.Instant, call *Call, route Route) (found *hold, path scope) {
	for _, credential := range [...]uint64{call.Credential, everyone} {
		for level := range levels(s.Shared.Seed, route.Verb, route.Path) {
			key := scope{credential, level.hash}
			if path == (scope{}) {
				path = key
			}
			e := s.scopes[key]
			if e != nil && !call.Retry {
				e.arrive(now)
			}
			if found == nil && e != nil && e.hold != nil && s.review(now, e) {
				found = e.hold
			}
		}
	}
	return found, path
}

// review brings a hold up to date, reports any change, and says whether it is on.
func (s *Set) review(now wait.Instant, e *entry) bool {
	h := e.hold
	over := h.over(now)
	if !over && !h.on && e.limited() {
		h.nextSend(now) // A rest that is over gives way to a pace.
	}
	on := !over && !is[*resting](h.control.state)
	observer, last, lasted := s.Shared.Observer, h.last, max(h.delayedAt-h.startedAt, 0)
	switch {
	case on && !h.on:
		h.startedAt, h.delayedAt = now, now
		s.reports = append(s.reports, func() { observer.HoldStarted(s.Target, h.verb, h.prefix, last) })
	case h.on && !on:
		s.reports = append(s.reports, func() { observer.HoldEnded(s.Target, h.verb, h.prefix, lasted) })
	}
	if h.on = on; over {
		e.hold = nil
		e.clear(now)
		s.Shared.holds.Add(-1)
	}
	return on
}

// Admit waits until the hold that covers a call, if any, lets an attempt go.
// parent is the attempt that the call is nested in, or nil.
func (s *Set) Admit(c *wait.Caller, call *Call, route Route, parent *Attempt) (refusal *quota.Refusal) {
	now := c.Room.Now()
	s.mu.Lock()
	defer s.unlock()
	h, path := s.find(now, call, route)
	call.turn, call.probe = turn{}, false
	switch {
	case parent != nil && parent.set == s && !parent.taken && (parent.path == path || h != nil && parent.hold == h):
		parent.taken, call.turn, call.probe = true, parent.turn, parent.turn.probe()
	case h != nil:
		now, refusal = h.admit(&s.mu, c, call, now)
	}
	call.turn.sentAt = now
	call.attempt = &Attempt{set: s, path: path, hold: h, turn: call.turn}
	return refusal
}

// Settle takes the outcome of a call's attempt. f is needed only for a failure.
func (s *Set) Settle(now wait.Instant, call *Call, route Route, signal Signal, f *policy.Failure) {
	s.mu.Lock()
	defer s.unlock()
	r := result{turn: call.turn, signal: signal}
	if signal.Failed() {
		r.stated, call.stated, call.failedAt = f.Wait, f.Wait, now
		call.failures++
	}
	attempt := call.attempt
	call.attempt, call.turn, call.probe = nil, turn{sentAt: wait.LongAgo}, false
	if attempt != nil {
		if attempt.taken {
			return
		}
		attempt.taken = true // A nested call that starts late must find its own way.
	}
	covered := s.settle(now, call, call.Credential, route, r, f, false)
	if signal == Throttled {
		r.signal = Served // A quota is one credential's, and shows that the server is up.
	}
	s.settle(now, call, everyone, route, r, f, covered)
}

// settle gives an outcome to a credential's scopes, and starts a hold on the
// narrowest that calls for one, unless the call is covered. It reports whether it is.
func (s *Set) settle(now wait.Instant, call *Call, credential uint64, route Route, r result, f *policy.Failure, covered bool) bool {
	var (
		tripped *entry
		prefix  string
	)
	for level := range levels(s.Shared.Seed, route.Verb, route.Path) {
		e, trips := s.weigh(now, call, scope{credential, level.hash}, level.branch, r)
		switch {
		case e == nil:
		case e.hold == nil:
			if trips && tripped == nil {
				tripped, prefix = e, route.Path[:level.length]
			}
		case !covered || r.state == e.hold.control.state:
			e.hold.settle(now, call, r, f, trips)
			covered = s.review(now, e) || covered
		}
	}
	if covered || tripped == nil {
		return covered
	}
	if s.Shared.holds.Add(1) > s.Shared.MaxHolds.Load() {
		s.Shared.holds.Add(-1)
		return false
	}
	tripped.hold = &hold{
		verb: clip(route.Verb), prefix: clip(prefix), name: nameOf(route.Verb, prefix), breaker: s.Shared.Breaker.Load(),
		evidence: &tripped.detector, control: newController(tripped.unpaced), failedAt: wait.LongAgo,
	}
	tripped.hold.settle(now, call, r, f, true)
	return s.review(now, tripped)
}

// weigh gives an outcome to a scope's detector. Only a failure starts one.
func (s *Set) weigh(now wait.Instant, call *Call, key scope, branch uint64, r result) (e *entry, trips bool) {
	e = s.scopes[key]
	if !r.signal.Failed() {
		if e != nil && r.signal == Served {
			e.succeed(now, r.sentAt, call.Retry)
		}
		return e, false
	}
	if e == nil {
		e = s.add(now, call, key)
	}
	e.fail(now, call, r, branch)
	varied := (branch == 0 || e.spread(now)) && (key.credential != everyone || e.credentials.enough())
	return e, varied && e.trips(now, r.signal, s.Shared.Breaker.Load())
}

// Struggling reports whether calls like this one are held or often fail.
func (s *Set) Struggling(now wait.Instant, credential uint64, route Route) bool {
	s.mu.Lock()
	defer s.unlock()
	for level := range levels(s.Shared.Seed, route.Verb, route.Path) {
		for _, credential := range [...]uint64{credential, everyone} {
			if e := s.scopes[scope{credential, level.hash}]; e != nil && (e.struggling(now) || e.hold != nil && s.review(now, e)) {
				return true
			}
		}
	}
	return false
}
