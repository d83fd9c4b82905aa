package quota

import (
	"time"

	"github.com/retry/retry/policy"
)

// CodeCount is how many gRPC codes there are.
const CodeCount = 17

// OtherTargets is the name under which [Usage] adds up the targets past MaxTargets.
const OtherTargets = "(other)"

// Usage is a snapshot of a Retrier's calls.
type Usage struct {
	// Targets has each target that was called, by name.
	Targets []TargetUsage
	// Limits has the declared limits in order, then those that servers state.
	Limits []LimitUsage
	// Holds has the holds that are on, by target.
	Holds []HoldUsage
}

// TargetUsage counts the calls to one target since the Retrier was made.
type TargetUsage struct {
	// Name is the host or the key. It is empty for functions without a key.
	Name     string
	Calls    int64
	Attempts int64
	// Failures counts failed attempts, indexed by gRPC code.
	Failures [CodeCount]int64
	// Waited adds up the time that calls gave to backoff, holds and limits.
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
	// Declared says that the limit is the Config's. If not, Target has stated it.
	Declared bool
	Target   string
	// Count and Per are the limit. A server may state either without the other.
	Count int64
	Per   time.Duration
	// Used is how much of Count the current window has taken. With a Store it
	// is that of all processes, as of this one's last call.
	Used int64
	// InFlight is how many attempts are running, if the limit caps that at MaxInFlight.
	InFlight, MaxInFlight int
}

// HoldUsage describes a hold that is on.
type HoldUsage struct {
	Target string
	// Name is the verb and the start of the methods that are held, with any secret
	// masked. It is empty if all calls to Target are.
	Name string
	// Last is the failure that the calls keep meeting, without its Err.
	Last policy.Failure
	// Lasted is how long the hold has been on.
	Lasted time.Duration
}

// WaitUsage counts a target's calls that wait for the same thing. Its Left is
// that of the one that should go last.
type WaitUsage struct {
	Wait
	Calls int
}
