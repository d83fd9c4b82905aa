package gate

import (
	"cmp"

	"github.com/retry/retry/internal/hold"
	"github.com/retry/retry/internal/limit"
)

// Lease is what an attempt occupies: its turn in a hold and its places under InFlight caps. Calls
// nested in the attempt share those, or they would wait for their own parent.
type Lease struct {
	attempt *hold.Attempt
	places  *limit.Places
}

// Uncapped returns l with a place under every in-flight cap.
func (l Lease) Uncapped() Lease {
	l.places = limit.AllPlaces()
	return l
}

// Lease returns what the running attempt and those around it occupy.
func (t *Ticket) Lease() Lease {
	lease := t.Within
	lease.places = cmp.Or(t.flying, lease.places)
	if t.record != nil && t.record.Attempt() != nil {
		lease.attempt = t.record.Attempt()
	}
	return lease
}
