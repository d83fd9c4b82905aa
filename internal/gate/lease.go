package gate

import (
	"github.com/retry/retry/internal/hold"
	"github.com/retry/retry/internal/limit"
)

// Lease is what an attempt occupies that calls nested in it must not wait for.
type Lease struct {
	attempt *hold.Attempt
	places  *places
}

// places are the in-flight caps of one Limiter that an attempt counts against.
// Layers may belong to different Retriers, so each keeps those around it.
type places struct {
	limiter *limit.Limiter
	caps    limit.Set
	outer   *places
}

func (l Lease) caps(limiter *limit.Limiter) (caps limit.Set) {
	for p := l.places; p != nil; p = p.outer {
		if p.limiter == limiter {
			caps |= p.caps
		}
	}
	return caps
}

// Lease returns what the running attempt and those around it occupy.
func (t *Ticket) Lease() Lease {
	lease := t.Within
	if t.flying != 0 {
		lease.places = &places{t.gate.limiter, t.flying, lease.places}
	}
	if t.record != nil && t.record.Attempt() != nil {
		lease.attempt = t.record.Attempt()
	}
	return lease
}
