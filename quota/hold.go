// Package quota has the types that describe what a Retrier's calls share.
//
// You write [Limit], [Budget], [HoldMode] and [Store] in a retry.Config. You read
// [Usage] from a Retrier, and [Refusal] from the error of a call that was not sent.
package quota

// HoldMode says what callers do when a target keeps refusing.
type HoldMode uint8

const (
	// HoldWait makes them wait while one probes, and lets them back at a pace
	// that the server can take.
	HoldWait HoldMode = iota
	// HoldFailFast refuses them at once, as a circuit breaker does, whatever time
	// they have. Only when the server may be back does a call wait, for up to 250 ms.
	HoldFailFast
	// HoldOff leaves each call to its own backoff, and ignores rate-limit
	// headers on successful responses.
	HoldOff
)
