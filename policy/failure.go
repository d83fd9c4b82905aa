package policy

import (
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/enum"
)

// Fate says whether a failed attempt may have run on the server. It decides whether a retry is
// safe, while the failure's code decides whether a retry can help.
type Fate uint8

const (
	// FateUnknown means that the server may have acted. Only an idempotent
	// call is repeated.
	FateUnknown Fate = iota
	// NotSent means that nothing reached the server, or that the protocol
	// guarantees that it was not processed. Any call is repeated.
	NotSent
	// Refused means that a rate limit stopped the attempt, or that the server
	// invited a retry in a header or trailer. Any call is repeated unless it is
	// marked at-most-once.
	Refused
)

// String returns the value in words.
func (f Fate) String() string { return enum.Name(f, "unknown", "not sent", "refused") }

// Failure describes one failed attempt in the same terms for every protocol.
type Failure struct {
	// Err is the error as it occurred. For an HTTP response it is a
	// [*ResponseError].
	Err error
	// Code is the failure's gRPC code, whatever the protocol. It picks the row of the [Table].
	Code codes.Code
	// Fate says whether the attempt may have run.
	Fate Fate
	// Final means that no retry can help, whatever the table says for Code. Examples are a daily or
	// zero quota, spent credit, a request that alone is over its limit, a malformed URL or header,
	// a bad certificate or TLS handshake, a gRPC message over the size limit, and a server that
	// says not to retry.
	Final bool
	// Transient means that a retry can help although the default table stops on Code, as for a 500.
	// An action that you set for Code overrides it.
	Transient bool
	// RolledBack means that a conflict undid a transaction. The call alone would
	// fail again, but a function that redoes the whole transaction may succeed.
	RolledBack bool
	// Answered means that the server itself sent this failure, and nothing before it. It is false
	// for a lost connection, a gateway's 502 or 504, an error that follows gRPC headers, an MCP
	// tool's error, and a failure that the server passed on from another server.
	Answered bool
	// Unrecognized means that Code is Unknown because Err is of no known kind.
	Unrecognized bool
	// NoSuchHost means that DNS does not know the host's name. Such a failure is Final, but a Retrier
	// retries it if that host has answered lately.
	NoSuchHost bool
	// Global means that Wait applies to every call with the same credential.
	Global bool
	// HTTPStatus is the response's status, or 0 if there was none.
	HTTPStatus int
	// Wait is how long the server said to wait, or 0.
	Wait time.Duration
	// Quota is the quota that the server named, if any.
	Quota Quota
	// Cause and Advice, if set, replace those of the table. They never hold text from the request
	// or the response, so they are safe to log.
	Cause, Advice string
}

// Quota is a limit as a server described it, in its headers or in a QuotaFailure or ErrorInfo
// detail. Each field is zero if not stated.
type Quota struct {
	// Name identifies the quota on the server. It is cut to 128 bytes.
	Name string
	// Limit is how much each Period allows.
	Limit int64
	// Period is the length of the quota's window. It may be read from the name, as in "PerDay", or
	// from a unit such as "1/d/{project}".
	Period time.Duration
}

// Allowance is what a response's rate-limit headers say is left of a quota.
type Allowance struct {
	Quota
	Kind Kind
	// Remaining is how many more requests, or tokens, the server will take now.
	Remaining int64
	// Reset is the time until the quota refills. It is positive.
	Reset time.Duration
}

// Kind says what a quota counts, and how it refills.
type Kind uint8

const (
	// RequestWindow allows Remaining more requests until Reset, and refills all at once.
	RequestWindow Kind = iota
	// RequestBucket counts requests and refills steadily. It is full again at Reset.
	RequestBucket
	// TokenBucket is like RequestBucket, but counts a model's tokens, of which each request takes many.
	TokenBucket
)

// String returns the value in words.
func (k Kind) String() string {
	return enum.Name(k, "request window", "request bucket", "token bucket")
}
