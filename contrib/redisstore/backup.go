package redisstore

import (
	"maps"
	"sync"
	"time"

	"github.com/retry/retry/quota"
)

// backup remembers how much of each limit Redis last reported as used. Every request carries that
// figure, so the script can restore it if the key was evicted, damaged or lost in a restart.
type backup struct {
	mu   sync.Mutex
	uses map[string]use
	// sweepAt is the size at which to drop the uses that no longer count.
	sweepAt int
}

type use struct {
	amount int64
	// seen is when Redis reported it, and until is when it stops counting.
	seen, until time.Time
}

// load returns the use of a key, and for how much longer it counts.
func (b *backup) load(key string, now time.Time) (amount int64, left time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	u := b.uses[key]
	if left = u.until.Sub(now); left < time.Microsecond {
		return 0, 0
	}
	return u.amount, left
}

// save records Redis's answer to a request. The use counts for span after the request was sent.
func (b *backup) save(key string, sent time.Time, grant quota.Grant, span time.Duration) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := time.Now()
	if len(b.uses) >= b.sweepAt {
		maps.DeleteFunc(b.uses, func(_ string, u use) bool { return u.until.Before(now) })
		b.sweepAt = 2*len(b.uses) + 16
	}
	old, u := b.uses[key], use{grant.Used, now, sent.Add(span)}
	if sent.Before(old.seen) { // The two requests overlapped, so either answer may be the newer.
		u.amount = max(u.amount, old.amount)
	}
	if old.until.After(u.until) {
		u.until = old.until
	}
	b.uses[key] = u
}
