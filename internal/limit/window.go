package limit

import (
	"slices"
	"time"

	"github.com/retry/retry/internal/wait"
)

// window remembers what was spent over the last span. Charges that are close together share a slot,
// which expires with the latest of them. That bounds the memory whatever the limit, and can only
// make calls wait slightly longer.
type window struct {
	span  time.Duration
	slots []slot
	// used is the sum of the slots, and of the charges that a Store has yet to confirm.
	used int64
}

type slot struct {
	first, last wait.Instant
	amount      int64
}

const slotsPerWindow = 1024

func (w *window) expire(now wait.Instant) {
	n := 0
	for ; n < len(w.slots) && w.slots[n].last+w.span <= now; n++ {
		w.used -= w.slots[n].amount
	}
	if n > 0 {
		w.slots = slices.Delete(w.slots, 0, n)
	}
}

func (w *window) add(now wait.Instant, amount int64) {
	w.used += amount
	if n := len(w.slots); n > 0 && now-w.slots[n-1].first <= w.span/slotsPerWindow {
		s := &w.slots[n-1]
		s.last, s.amount = max(s.last, now), s.amount+amount
		return
	}
	w.slots = append(w.slots, slot{now, now, amount})
}

// roomIn returns the least time until a further amount can have been charged
// under the limit. The amount may exceed the limit, as a queue's does.
func (w *window) roomIn(now wait.Instant, amount, limit int64) time.Duration {
	w.expire(now)
	excess := w.used + amount - limit
	if excess <= 0 {
		return 0
	}
	// Each charge expires one span later, so skip whole spans. If used is over the limit, because
	// the limit was lowered, that excess is gone after one span.
	spans := (min(excess, amount) - 1) / limit
	if spans >= int64(wait.Never/w.span) {
		return wait.Never
	}
	skipped := time.Duration(spans) * w.span
	excess -= spans * limit
	for _, s := range w.slots {
		if excess -= s.amount; excess <= 0 {
			return skipped + s.last + w.span - now
		}
	}
	return skipped + w.span
}
