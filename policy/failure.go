package policy

import (
	"time"

	"google.golang.org/grpc/codes"
)

// Fate is what became of a failed attempt. It decides whether a repeat is
// safe, while the code decides whether one can help.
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

// Failure describes one failed attempt in the same terms for every protocol.
type Failure struct {
	// Err is the error as it occurred. For an HTTP response it is a
	// [*ResponseError].
	Err error
	// Code picks the row of the table.
	Code codes.Code
	// Fate is what became of the attempt.
	Fate Fate
	// Final means that no retry can help, whatever the table says: a daily
	// quota is spent, say, or a certificate is bad.
	Final bool
	// Transient is its opposite: a retry can help though the default table stops.
	Transient bool
	// RolledBack means that a conflict undid a transaction. The call alone would
	// fail again, but a function that redoes the whole transaction may succeed.
	RolledBack bool
	// Answered means that this failure is the server's whole answer. It is false
	// for a lost connection, a gateway's 502 or 504, an error that follows gRPC
	// headers, a tool's error, and a failure that the server passed on from another.
	Answered bool
	// Unrecognized means that Code is Unknown because Err is of no known kind.
	Unrecognized bool
	// Global means that Wait is for every call with the same credential.
	Global bool
	// HTTPStatus is the response's status, or 0 if there was none.
	HTTPStatus int
	// Wait is how long the server said to wait, or 0.
	Wait time.Duration
	// Quota is the quota that the server named, if any.
	Quota Quota
	// Cause and Advice replace the table's when more is known. They never
	// hold text from the request or the response, so they are safe to log.
	Cause, Advice string
}

// Quota is a limit as a server described it. Each field is zero if not stated.
type Quota struct {
	// Name identifies the quota on the server.
	Name string
	// Limit is how much each Period allows.
	Limit int64
	// Period is the length of the quota's window.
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
	// RequestWindow takes no more than Remaining requests until Reset.
	RequestWindow Kind = iota
	// RequestBucket refills steadily, and is full at Reset.
	RequestBucket
	// TokenBucket does too, but counts a model's tokens, of which each request takes many.
	TokenBucket
)
