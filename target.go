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

// Target describes a call to [Call.Begin]. Only adapters need it.
type Target struct {
	Protocol Protocol
	// Host is the server's name, with its port unless that is 443 or 80, so
	// that HTTP and gRPC agree on it.
	Host string
	// Verb is the HTTP method, if any.
	Verb string
	// Method is the URL's path, without its query, or the RPC's full name.
	Method string
	// Request gives the facts that are too costly to work out for every call. If it is nil, the
	// call counts as a write with no credential.
	Request Request
	// Streaming says that the answer is read after the attempt has succeeded, as a response body
	// is. The attempt timeout is then a timer that [Call.Succeed] stops, and not a deadline.
	Streaming bool
	// Unheld exempts the call from holds. Set it for a call that a hold's probe may have to wait
	// for, such as a handshake.
	Unheld bool
	// AttemptTimeout and MaxAttemptTimeout are the adapter's defaults. They apply if the Config and
	// its Rules set no AttemptTimeout.
	AttemptTimeout, MaxAttemptTimeout time.Duration
}

// Request lets a [Call] ask an adapter about the request. It asks only about calls that fail, are
// hedged or nested, have an attempt timeout, or go to a target that has failed lately.
type Request interface {
	// Effect says what the call does on the server. [Idempotent] and [AtMostOnce] override it.
	Effect(method string) policy.Effect
	// Credential returns a string that identifies whose quota the call uses, such as its API key.
	// The Retrier keeps only a keyed hash of it.
	Credential(ctx context.Context) string
}
