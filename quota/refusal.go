package quota

import (
	"fmt"
	"time"

	"github.com/retry/retry/policy"
)

// RefusalKind says what refused a call.
type RefusalKind uint8

const (
	// Held means that the target keeps refusing.
	Held RefusalKind = iota
	// Limited means that a limit has no room in time.
	Limited
	// TooManyWaiters means that MaxWaiters calls are waiting already.
	TooManyWaiters
)

// Refusal is the error of an attempt that the client did not send.
type Refusal struct {
	Kind RefusalKind
	// Last is the failure that calls like this one last met, without its Err,
	// which was another caller's. If a limit refused, it describes that limit as
	// RESOURCE_EXHAUSTED.
	Last policy.Failure
	// Wait is the least time until a call could be sent, if that is known.
	Wait time.Duration
	// Cost is the call's, if it is more than the limit ever allows.
	Cost int64
}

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
