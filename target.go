package retry

import (
	"context"
	"time"

	"github.com/retry/retry/policy"
)

// Protocol is the kind of a call.
type Protocol string

// The protocols of this library's adapters.
const (
	Func Protocol = "func"
	HTTP Protocol = "http"
	GRPC Protocol = "grpc"
	MCP  Protocol = "mcp"
)

// Target is an adapter's description of a call.
type Target struct {
	Protocol Protocol
	// Host is the server's name, with its port unless that is 443 or 80, so
	// that HTTP and gRPC agree on it.
	Host string
	// Verb is the HTTP method, if any.
	Verb string
	// Method is the URL's path, without its query, or the RPC's full name.
	Method string
	// Request answers what is too costly to find out for every call.
	Request Request
	// Streaming says that the answer outlives the attempt, as a response body
	// does. The attempt timeout is then a timer that [Call.Succeed] stops, not
	// a deadline.
	Streaming bool
	// Unheld exempts the call from holds, because the calls that probe them
	// depend on it, as they do on a handshake.
	Unheld bool
	// AttemptTimeout and MaxAttemptTimeout apply if the policy sets neither.
	AttemptTimeout, MaxAttemptTimeout time.Duration
}

// Request is asked only about calls that fail, are hedged or nested, have an
// attempt timeout or go to a target that has failed lately.
type Request interface {
	// Effect says what the call does on the server. The user's mark overrides it.
	Effect(method string) policy.Effect
	// Credential returns whatever tells this caller's quota from another's. Only
	// a keyed hash of it is kept.
	Credential(ctx context.Context) string
}
