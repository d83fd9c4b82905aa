package quota

import (
	"fmt"
	"time"

	"github.com/retry/retry/internal/enum"
	"github.com/retry/retry/policy"
)

// RefusalKind says why the Retrier did not send an attempt.
type RefusalKind uint8

const (
	// Held means that the target keeps failing, so calls to it are held. See [HoldMode].
	Held RefusalKind = iota
	// Limited means that a limit, declared or stated by the server, has no room before the call
	// runs out of time.
	Limited
	// TooManyWaiters means that MaxWaiters calls are waiting already.
	TooManyWaiters
)

// String returns the value in words.
func (k RefusalKind) String() string { return enum.Name(k, "held", "limited", "too many waiters") }

// Refusal is the error of an attempt that the Retrier did not send. Use errors.As to find it in a
// call's error.
type Refusal struct {
	Kind RefusalKind
	// Last is the latest failure of calls like this one. Its Err is nil, because that error belongs
	// to another caller. If a limit refused the attempt, Last describes the limit, with the code
	// RESOURCE_EXHAUSTED.
	Last policy.Failure
	// Wait is the least time until a call could be sent, or 0 if that is not known.
	Wait time.Duration
	// Cost is the call's retry.Cost if that alone is more than the limit allows, and otherwise 0.
	Cost int64
}

// Error says why the attempt was not sent.
func (r *Refusal) Error() string {
	switch {
	case r.Kind == TooManyWaiters:
		return "not sent: MaxWaiters calls are waiting already"
	case r.Cost > 0:
		return fmt.Sprintf("not sent: its cost of %d is more than the limit %q ever allows, %d", r.Cost, r.Last.Quota.Name, r.Last.Quota.Limit)
	case r.Kind == Limited && r.Last.Quota.Name == "":
		return "not sent: the server has asked for a longer wait than the call can make"
	case r.Kind == Limited:
		return fmt.Sprintf("not sent: the limit %q has no room in time", r.Last.Quota.Name)
	case r.Last.HTTPStatus != 0:
		return fmt.Sprintf("not sent: held on the client while the target keeps failing, last with HTTP %d", r.Last.HTTPStatus)
	}
	return fmt.Sprintf("not sent: held on the client while the target keeps failing, last with gRPC code %d", r.Last.Code)
}
