package quota

import "time"

// WaitReason says why a call waits.
type WaitReason string

// The reasons for a wait.
const (
	// WaitBackoff is the Retrier's own wait after a failure.
	WaitBackoff WaitReason = "backoff"
	// WaitStated is a wait that the server asked for, or a wait for the reset of a limit that it stated.
	WaitStated WaitReason = "stated"
	// WaitHold is a wait for a turn while the target keeps failing.
	WaitHold WaitReason = "hold"
	// WaitLimit is a wait for room under a declared [Limit].
	WaitLimit WaitReason = "limit"
	// WaitRefresh is a wait for Config.Refresh to get a new credential.
	WaitRefresh WaitReason = "refresh"
	// WaitPoll is the wait between two polls of a long operation. See retry.Progress.
	WaitPoll WaitReason = "poll"
)

// Wait is what a call waits for.
type Wait struct {
	Reason WaitReason
	// Name names the limit, the hold or the server's quota, if that has a name.
	Name string
	// Left is how much longer the wait should take, or 0 if that is not known. For a hold it is the
	// time until the next attempt may go, which may be another call's.
	Left time.Duration
}
