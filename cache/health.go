package cache

import (
	"sync"
	"sync/atomic"
	"time"
)

// Gets skip a store for skipPeriod once it has timed out timeoutsBeforeSkip times in a row.
const (
	timeoutsBeforeSkip = 3
	skipPeriod         = 5 * time.Second
)

// health notices when a store hangs, so that each Get need not wait for it. It is for stores that
// have no circuit breaker of their own. A store that fails at once, or that answers anyone at all,
// is never skipped.
type health struct {
	answers atomic.Int64

	mu sync.Mutex
	// timeouts counts those in a row, and waited is how long the last one took.
	timeouts int
	waited   time.Duration
	// skipUntil is when to try the store again, counted from the cache's epoch.
	skipUntil time.Duration
}

// hung reports whether a call with this timeout should skip the store. A call with a much longer
// timeout than the last one that failed still tries it.
func (h *health) hung(now, timeout time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.timeouts >= timeoutsBeforeSkip && now < h.skipUntil && timeout/2 < h.waited
}

func (h *health) answered() {
	h.answers.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timeouts = 0
}

// timedOut counts a timeout. answers is what h.answers was when the call began.
func (h *health) timedOut(answers int64, now, timeout time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.answers.Load() != answers { // The store has answered others, so it is only busy.
		return
	}
	h.timeouts++
	h.waited, h.skipUntil = timeout, now+skipPeriod
}
