package limit

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

const (
	// plenty is the allowance above which a limit isn't worth counting down.
	plenty = 1000
	// maxPerCredential and maxText bound what one credential's limits keep.
	maxPerCredential = 16
	maxText          = 256
)

// Stated keeps the calls to one target within the limits that its responses state, so that they
// wait for the reset instead of getting a 429. A call that can't wait that long is sent anyway, and
// the server decides.
//
// It tracks three kinds of limit: a countdown of the requests left in a window, a meter for a model
// API's buckets, and a pause of a whole credential.
type Stated struct {
	// Spare is how many more limits all targets may keep. It must be set.
	Spare *atomic.Int64

	active atomic.Bool
	mu     sync.Mutex
	limits map[uint64][]*countdown // by credential
	meters map[endpoint]*meter
	pauses map[uint64]pause // by credential
}

// Share records which stated limits an attempt was sent under, and its number among their attempts,
// so that its response can be matched to them. It is zero if there were none.
type Share struct {
	limit *countdown
	round int
	nth   int64

	meter meterShare
}

// Active reports whether there is any limit to keep to.
func (s *Stated) Active() bool { return s.active.Load() }

// Matters reports whether [Stated.Learn] has any use for an allowance.
func (sh Share) Matters(a policy.Allowance, maxWait time.Duration) bool {
	switch {
	case a.Reset <= 0:
		return false
	case isBucket(a):
		return sh.meter.meter != nil || a.Remaining <= a.Limit/2
	case a.Kind == policy.TokenBucket && a.Remaining > 0:
		return false // With no size to go by, only an empty one says anything.
	}
	return sh.limit != nil || a.Reset <= maxWait && a.Remaining <= plenty
}

func isBucket(a policy.Allowance) bool { return a.Kind != policy.RequestWindow && a.Limit > 0 }

// reserve takes the room for one more limit, if there is any.
func (s *Stated) reserve() bool {
	if s.Spare.Add(-1) < 0 {
		s.Spare.Add(1)
		return false
	}
	s.active.Store(true)
	return true
}

// Learn records the allowance in the response to the attempt that had the share.
func (s *Stated) Learn(now wait.Instant, credential uint64, path string, share Share, a policy.Allowance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if isBucket(a) {
		s.learnBucket(now, endpoint{credential, path}, share.meter, a)
		return
	}
	a.Name = a.Name[:min(len(a.Name), maxText)]
	limits := s.limits[credential]
	for _, l := range limits {
		if l.name == a.Name && l.limit == a.Limit && l.widenTo(path) {
			l.hear(now, share, a)
			return
		}
	}
	if len(limits) == maxPerCredential || !s.reserve() {
		return
	}
	l := &countdown{
		name: strings.Clone(a.Name), limit: a.Limit, resetAt: wait.LongAgo,
		prefix: strings.Clone(path[:min(len(path), maxText)]), exact: len(path) <= maxText,
	}
	l.hear(now, share, a)
	if s.limits == nil {
		s.limits = map[uint64][]*countdown{}
	}
	s.limits[credential] = append(limits, l)
}

func (s *Stated) learnBucket(now wait.Instant, at endpoint, share meterShare, a policy.Allowance) {
	m := s.meters[at]
	if m == nil {
		if len(at.path) > maxText || !s.reserve() {
			return
		}
		if s.meters == nil {
			s.meters = map[endpoint]*meter{}
		}
		m = &meter{invitedAt: wait.Never}
		s.meters[endpoint{at.credential, strings.Clone(at.path)}] = m
	}
	m.hear(now, share, a)
}

// find returns the narrowest limit that covers a call, or nil.
func (s *Stated) find(credential uint64, path string) (found *countdown) {
	for _, l := range s.limits[credential] {
		if l.covers(path) && !l.retired() && (found == nil || len(l.prefix) > len(found.prefix)) {
			found = l
		}
	}
	return found
}

// Covers reports whether a call is under a limit.
func (s *Stated) Covers(credential uint64, path string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, paused := s.pauses[credential]
	return paused || s.find(credential, path) != nil || s.meters[endpoint{credential, path}] != nil
}

// Acquire waits out any pause, and until the window that covers a call has room.
func (s *Stated) Acquire(c *wait.Caller, credential uint64, path string) (share Share, refusal *quota.Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	refusal = s.awaitPause(c, credential)
	if l := s.find(credential, path); l != nil && refusal == nil {
		share, refusal = l.acquire(c, &s.mu, c.Room.Now())
	}
	return share, refusal
}

// AcquireBuckets waits until a model's buckets have room, and records that in share. Buckets are
// charged at the moment of sending, so call it after any hold.
func (s *Stated) AcquireBuckets(c *wait.Caller, credential uint64, path string, share *Share) (refusal *quota.Refusal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if m := s.meters[endpoint{credential, path}]; m != nil {
		share.meter, refusal = m.acquire(c, &s.mu, c.Room.Now())
	}
	return refusal
}

// Served notes that the attempt which had the share was not refused, and whether
// it succeeded. An error such as a 500 often states no limit.
func (s *Stated) Served(now wait.Instant, share Share, succeeded bool) {
	if share == (Share{}) {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := share.limit; l != nil {
		if l.unstated++; l.retired() {
			l.queue.Front.Wake()
		}
	}
	if m := share.meter.meter; m != nil && succeeded {
		m.served(now)
	}
}

// Refused notes that a rate limit stopped the attempt which had the share. It
// reports whether a bucket accounts for that, and so will pace the calls by itself.
func (s *Stated) Refused(now wait.Instant, credential uint64, path string, share Share, f *policy.Failure) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := share.limit; l != nil {
		l.refills = partly
	}
	m := s.meters[endpoint{credential, path}]
	return m != nil && m.refused(now, f)
}

// Sweep drops the limits that are no longer stated.
func (s *Stated) Sweep(now wait.Instant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for credential, limits := range s.limits {
		kept := slices.DeleteFunc(limits, func(l *countdown) bool { return l.stale(now) })
		s.Spare.Add(int64(len(limits) - len(kept)))
		if s.limits[credential] = kept; len(kept) == 0 {
			delete(s.limits, credential)
		}
	}
	before := len(s.meters) + len(s.pauses)
	maps.DeleteFunc(s.meters, func(_ endpoint, m *meter) bool { return m.stale(now) })
	maps.DeleteFunc(s.pauses, func(_ uint64, p pause) bool { return now >= p.until })
	s.Spare.Add(int64(before - len(s.meters) - len(s.pauses)))
	if len(s.limits)+len(s.meters)+len(s.pauses) == 0 {
		s.limits, s.meters, s.pauses = nil, nil, nil
		s.active.Store(false)
	}
}

// Usage returns the use of each limit, without its Target.
func (s *Stated) Usage(now wait.Instant) (usage []quota.LimitUsage) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, limits := range s.limits {
		for _, l := range limits {
			usage = append(usage, l.usage(now))
		}
	}
	for _, m := range s.meters {
		usage = m.appendUsage(usage, now)
	}
	return usage
}
