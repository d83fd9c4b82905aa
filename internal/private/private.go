// Package private gives this repository's adapters the parts of the engine that
// serve only one of them, and so are not in retry.Call's public API. Its type
// parameter stands for retry.Call, which it can't import.
package private

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/policy"
)

// Engine is one Retrier's. A Call passed by pointer escapes to the heap, so the
// methods that HTTP uses, whose Call is on the stack, take a copy.
type Engine[Call any] interface {
	// Pass counts a call and reports true if its first attempt needs nothing from
	// the engine, which halves the cost of a success. If that attempt fails or the
	// pass needs a ticket, the adapter begins a Call and has it Adopt the attempt.
	// The call is an HTTP request, or with no verb an RPC.
	Pass(ctx context.Context, verb, host, method string) (gate.Pass, bool)
	Adopt(c Call) Call

	// NeedsDetails reports whether the decision on a failure with this code could
	// turn on its body although the default table stops on it.
	NeedsDetails(c Call, code codes.Code) bool

	// Detach returns c with its contexts out of End's reach, for an answer that is
	// read after the adapter returns. The function, which is nil if the call made
	// no contexts, releases them and is safe for concurrent use.
	Detach(c Call) (Call, context.CancelFunc)

	// Opened reports that the attempt is a stream that is now open and may idle
	// for long, so it no longer counts as in flight.
	Opened(c *Call)

	// Withdraw takes back an attempt that met an obstacle which the adapter can
	// remove, such as an expired session. The attempt doesn't count, and Next makes
	// another without a backoff. It reports false if the call may not be repeated.
	Withdraw(c *Call, fate policy.Fate) bool
	// AtMaxTimeout reports whether the attempt has run into a timeout that can't
	// grow, or into the limit given to KeepAlive.
	AtMaxTimeout(c *Call) bool
	// Sleep waits out the backoff before retry number retries, from 0, or the
	// stated wait if that is longer. It reports false if ctx ends first.
	Sleep(ctx context.Context, retries int, stated time.Duration) bool
}

// Handle is embedded in a Retrier, to which it adds no exported name.
type Handle[Call any] struct{ engine Engine[Call] }

// NewHandle returns a Handle to e.
func NewHandle[Call any](e Engine[Call]) Handle[Call] {
	return Handle[Call]{e}
}

func (h *Handle[Call]) open() Engine[Call] { return h.engine }

// EngineOf returns the Engine of a Retrier that is not nil.
func EngineOf[Call any](retrier interface{ open() Engine[Call] }) Engine[Call] {
	return retrier.open()
}
