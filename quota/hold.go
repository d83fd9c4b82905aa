// Package quota has the types for keeping calls within what a server can take.
//
// You set [Limit], [Budget], [HoldMode] and [Store] in a retry.Config:
//
//	r, err := retry.New(retry.Config{
//		Limits: []quota.Limit{{Name: "search", Count: 100, Per: time.Minute}},
//	})
//
// You read [Usage] from the Retrier, and [Refusal] from the error of a call that was not sent.
// Throughout, a target is a call's host, or its retry.Key if it has one.
package quota

import "github.com/retry/retry/internal/enum"

// HoldMode says what calls do while their target keeps failing or throttling them. By default the
// Retrier holds them: they wait together instead of each retrying alone.
//
// A hold covers one host, verb and credential, and the narrowest path or prefix that keeps failing.
// By default a lone caller is never held, and 503s or lost connections start a hold only after at
// least a second with no success. 429s can start one sooner.
type HoldMode uint8

const (
	// HoldWait is the default. Calls wait while one at a time is sent as a probe. After a success
	// the rest follow, at a pace that the server can take. A call gives up, with the reason
	// retry.Held, if nothing succeeds for as long as its own retries would have lasted.
	//
	// The hold leaves a call the last 10 s before its deadline, or the last half of its time if
	// that is longer. In that time a first attempt goes at once, and a retry goes once a call like
	// it has succeeded. The exception is a server that is timing out.
	HoldWait HoldMode = iota
	// HoldFailFast fails calls at once, as a circuit breaker does, however much time they have. A
	// call waits only when the server may be back, and then for at most 250 ms.
	HoldFailFast
	// HoldOff leaves each call to its own backoff, and ignores rate-limit
	// headers on successful responses.
	HoldOff
)

// String returns the mode as a settings file spells it.
func (m HoldMode) String() string { return enum.Name(m, "wait", "failFast", "off") }
