package limit

import (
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

// Stated keeps the calls to one target within what its responses say is left,
// so that they wait for the reset instead of being refused. The server has the
// last word: a call that can't wait that long is sent.
type Stated struct {
	// Spare is how many more limits all targets may keep. It must be set.
	Spare *atomic.Int64

	active atomic.Bool
	mu     sync.Mutex
	limits map[uint64][]*countdown // by credential
}

// Share is an attempt's place among those sent under a stated limit. It is zero
// if there was no such limit.
type Share struct {
	limit *countdown
	round int
	nth   int64
}

// Active reports whether there is any limit to keep to.
func (s *Stated) Active() bool { return s.active.Load() }

// Matters reports whether [Stated.Learn] has any use for an allowance.
func (sh Share) Matters(a policy.Allowance, maxWait time.Duration) bool {
	return a.Reset > 0 && (sh.limit != nil || a.Reset <= maxWait && a.Remaining <= plenty)
}

// Learn records the allowance in the response to the attempt that had the share.
func (s *Stated) Learn(now wait.Instant, credential uint64, path string, share Share, a policy.Allowance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	a.Name = a.Name[:min(len(a.Name), maxText)]
	limits := s.limits[credential]
	for _, l := range limits {
		if l.name == a.Name && l.limit == a.Limit && l.widenTo(path) {
			l.hear(now, share, a)
			return
		}
	}
	if len(limits) == maxPerCredential {
		return
	}
	if s.Spare.Add(-1) < 0 {
		s.Spare.Add(1)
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
	s.active.Store(true)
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
	return s.find(credential, path) != nil
}

// Acquire waits until the limit that covers a call has room.
func (s *Stated) Acquire(c *wait.Caller, credential uint64, path string) (Share, *quota.Refusal) {
	now := c.Room.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	if l := s.find(credential, path); l != nil {
		return l.acquire(c, &s.mu, now)
	}
	return Share{}, nil
}

// Served notes that the attempt which had the share was not refused.
func (s *Stated) Served(share Share) {
	if l := share.limit; l != nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		if l.unstated++; l.retired() {
			l.queue.Front.Wake()
		}
	}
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
	if len(s.limits) == 0 {
		s.limits = nil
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
	return usage
}
