package cache

import (
	"sync"
	"sync/atomic"
	"time"
)

// Gets pass over a store for restPeriod after it has timed out this often in a row.
const (
	timeoutsBeforeRest = 3
	restPeriod         = 5 * time.Second
)

// health tells when a store hangs, so that Gets need not each wait for it. It is
// for stores that don't notice by themselves: one that fails at once, or answers
// anyone at all, is never passed over.
type health struct {
	answers atomic.Int64

	mu sync.Mutex
	// timeouts counts those in a row, and waited is how long the last one took.
	timeouts int
	waited   time.Duration
	// restUntil is when to try the store again, on the cache's time scale.
	restUntil time.Duration
}

// hung reports whether a call with this timeout should not be made. Callers in
// a hurry prove nothing to one who can wait much longer.
func (h *health) hung(now, timeout time.Duration) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.timeouts >= timeoutsBeforeRest && now < h.restUntil && timeout/2 < h.waited
}

func (h *health) answered() {
	h.answers.Add(1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.timeouts = 0
}

// timedOut counts a call that began when the store had given so many answers.
func (h *health) timedOut(answers int64, now, timeout time.Duration) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.answers.Load() != answers { // The call was stuck in a queue, behind others.
		return
	}
	h.timeouts++
	h.waited, h.restUntil = timeout, now+restPeriod
}
