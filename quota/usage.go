package quota

import "time"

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
	// Waiting is how many calls wait on a hold or a limit now.
	Waiting int
	// Holds is how many holds are on now.
	Holds int
}

// LimitUsage is the use of one limit.
type LimitUsage struct {
	Name string
	// Target is the host that stated the limit. It is empty for a declared one.
	Target string
	// Count and Per are the limit. A server may state either without the other.
	Count int64
	Per   time.Duration
	// Used is how much of Count the current window has taken. With a Store it
	// is that of all processes, as of this one's last call.
	Used int64
	// InFlight is how many attempts are running, if the limit caps that.
	InFlight int
}
