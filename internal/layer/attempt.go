package layer

import (
	"sync/atomic"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/policy"
)

// Attempt is the state that an attempt shares with the calls nested in it. They report through
// this, and not through their errors, which net/http or an SDK may replace.
type Attempt struct {
	// The attempt's own call sets these before it begins.
	Outer *Attempt
	Lease gate.Lease
	// Earlier is a write that failed in an earlier attempt and may have run, if any.
	Earlier *Write
	// Number counts from 1, and Left is how many attempts a nested call may make.
	Number, Left int
	// Previous is how many earlier attempts a server may have seen.
	Previous int32
	// Stops has a bit for each code that the user told an outer call not to retry.
	Stops uint32
	// Idempotent says that the user has marked the attempt's call so.
	Idempotent bool

	// Nested calls set the rest.

	// Progressed says that the attempt's function has reported progress.
	Progressed atomic.Bool
	// Reached says that a nested call got to a server. Deferred says that one left its retries to
	// this service's caller.
	Reached, Deferred atomic.Bool
	// Retries counts the retries of the nested calls that failed. Arrived counts how many of their
	// attempts a server may have seen, leaving out calls that it rejected as wrong.
	Retries, Arrived atomic.Int32
	// unrepeatable counts the nested calls that must not be made again, and atMostOnce those of
	// them that the user marked so.
	unrepeatable, atMostOnce atomic.Int32
	// InDoubt is the latest idempotent write that failed and may have run.
	InDoubt atomic.Pointer[Write]
	// Failed is the *retry.Error of the latest nested call that failed.
	Failed atomic.Value
}

// Progress forgets the failures of nested calls so far. a may be nil.
func (a *Attempt) Progress() {
	if a == nil {
		return
	}
	// Loads come first, as a busy consumer may call this from many goroutines.
	if !a.Progressed.Load() {
		a.Progressed.Store(true)
	}
	if a.Retries.Load()|a.Arrived.Load() != 0 {
		a.Retries.Store(0)
		a.Arrived.Store(0)
	}
}

// StopsOn reports whether nested calls must not retry code. a may be nil.
func (a *Attempt) StopsOn(code codes.Code) bool { return a != nil && a.Stops>>code&1 != 0 }

// Write is a call that may have changed something, and how it failed.
type Write struct {
	Host, Verb, Path string
	Failure          policy.Failure
}

// AddUnrepeatable adds n to the count of nested calls that must not be made again, in a and in the
// attempts around it. It skips attempts that the user marked idempotent, unless the nested call is
// marked at-most-once. a may be nil.
func (a *Attempt) AddUnrepeatable(n int32, atMostOnce bool) {
	for ; a != nil; a = a.Outer {
		if atMostOnce || !a.Idempotent {
			a.unrepeatable.Add(n)
		}
		if atMostOnce {
			a.atMostOnce.Add(n)
		}
	}
}

// Unrepeatable reports whether another attempt could run a nested write twice.
func (a *Attempt) Unrepeatable() bool { return a.unrepeatable.Load() > 0 }

// AtMostOnce reports whether one such write is marked at-most-once.
func (a *Attempt) AtMostOnce() bool { return a.atMostOnce.Load() > 0 }

// Reach tells a and the attempts around it that a nested call got to a server.
func (a *Attempt) Reach() {
	for ; a != nil && !a.Reached.Load(); a = a.Outer {
		a.Reached.Store(true)
	}
}
