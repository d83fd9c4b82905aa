package quota

import (
	"time"

	"github.com/retry/retry/policy"
)

// CodeCount is how many gRPC codes there are.
const CodeCount = 17

// OtherTargets is the name under which [Usage] adds up the targets past MaxTargets.
const OtherTargets = "(other)"

// Usage is a snapshot of what a Retrier's calls have done, and what they are waiting for.
type Usage struct {
	// Targets has each target that was called, sorted by name.
	Targets []TargetUsage
	// Limits has the limits of the Config, in order, and then those that servers have stated.
	Limits []LimitUsage
	// Holds has the holds that are on now, sorted by target.
	Holds []HoldUsage
}

// TargetUsage counts the calls to one target since the Retrier was made.
type TargetUsage struct {
	// Name is the host or the retry.Key. It is empty for functions without a key. A name of over
	// 272 bytes is cut short and ends in a hash.
	Name string
	// Calls counts calls, and Attempts all of their attempts, first ones included.
	Calls    int64
	Attempts int64
	// Failures counts failed attempts, indexed by gRPC code.
	Failures [CodeCount]int64
	// Waited is the total time that calls spent on backoff, holds and limits.
	Waited time.Duration
	// Waiting is how many calls wait now, and Waits what they wait for.
	Waiting int
	Waits   []WaitUsage
	// Holds is how many holds are on now.
	Holds int
}

// LimitUsage is the use of one limit.
type LimitUsage struct {
	Name string
	// Declared is true for a limit of the Config, and false for one that a server stated.
	Declared bool
	// Target is the one that stated the limit.
	Target string
	// The limit allows Count in each window of length Per. A server may state one without the
	// other, which is then 0.
	Count int64
	Per   time.Duration
	// Used is how much of Count the current window has taken. With a [Store] it covers all
	// processes, as of this process's last call.
	Used int64
	// MaxInFlight is the limit's InFlight cap, if any. InFlight is how many attempts count against
	// that now.
	InFlight, MaxInFlight int
}

// HoldUsage describes a hold that is on. See [HoldMode].
type HoldUsage struct {
	Target string
	// Name says which calls are held, by verb and the start of their path, as in "GET
	// /v1/invoices". Secrets in it are masked. It is empty if all calls to Target are held.
	Name string
	// Last is the failure that the calls keep meeting, without its Err.
	Last policy.Failure
	// Lasted is how long the hold has been on.
	Lasted time.Duration
}

// WaitUsage counts a target's calls that wait for the same thing. Left is the longest of their waits.
type WaitUsage struct {
	Wait
	Calls int
}
