// Package private gives this repository's adapters the parts of the retry engine that are too
// specialized for retry.Call's public API. It can't import package retry, so the type parameter
// Call stands for retry.Call.
package private

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/policy"
)

// Engine is the private side of one Retrier. The methods that HTTP and unary RPCs use take or return
// a Call by value, because passing a pointer through an interface would move it to the heap.
type Engine[Call any] interface {
	// Pass reports whether a call's first attempt can be sent without a Call, which halves the cost
	// of a success. If so, it counts the call. An empty verb means an RPC.
	//
	// If that attempt fails, or the pass says that it needs a ticket, the adapter uses Adopt.
	Pass(ctx context.Context, verb, host, method string) (Pass, bool)
	// Adopt begins a Call that takes over an attempt that was sent with pass.
	Adopt(ctx context.Context, pass Pass, verb, host, method string, request Request) Call
	// Reject ends a call, with no Call, whose first attempt was sent with pass and got an answer such
	// as NOT_FOUND. The answer must be the server's own, and must not invite a retry or state a limit.
	// Reject reports false, and does nothing, if the adapter must use Adopt after all.
	Reject(ctx context.Context, pass Pass, code codes.Code) bool
	// Rejection returns the *retry.Error of a call that Reject ended.
	Rejection(f policy.Failure, grpc bool) error
	// Now returns the time on the Retrier's clock.
	Now() time.Time

	// NeedsDetails reports whether the adapter must read the body of a failure with this code,
	// because the user's settings may retry it although the default table does not.
	NeedsDetails(c Call, code codes.Code) bool

	// Detach is for an answer that is read after the adapter returns. It returns a Call whose End
	// no longer cancels its contexts, and a function that does. The function is nil if the call
	// made no contexts, and is safe for concurrent use.
	Detach(c Call) (Call, context.CancelFunc)

	// Opened reports that the attempt is a stream that is now open and may idle
	// for long, so it no longer counts as in flight.
	Opened(c *Call)

	// Withdraw takes back an attempt that met an obstacle which the adapter can
	// remove, such as an expired session. The attempt doesn't count, and Next makes
	// another without a backoff. It reports false if the call may not be repeated.
	Withdraw(c *Call, fate policy.Fate) bool
	// AtMaxTimeout reports whether the attempt timed out and a retry would get no more time: the
	// timeout is at its maximum, or the limit given to KeepAlive was reached.
	AtMaxTimeout(c *Call) bool
	// Sleep waits out the backoff before retry number retries, from 0, or the
	// stated wait if that is longer. It reports false if ctx ends first.
	Sleep(ctx context.Context, retries int, stated time.Duration) bool
}

// Pass is what a Call needs to know of a first attempt that was made without it.
type Pass struct {
	gate.Pass
	// Policy is the Retrier's compiled Config, as it was when the attempt began.
	Policy any
	// Refreshes is how many refreshes of the credential had ended by then.
	Refreshes uint64
}

// Request is retry.Request.
type Request interface {
	gate.CredentialSource
	Effect(method string) policy.Effect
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
