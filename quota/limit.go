package quota

import "time"

// Limit is a quota that you declare and the Retrier keeps to: at most Count attempts in any window
// of length Per, at most InFlight at once, or both. Retries and hedges count as attempts. A Retrier
// may have 64 limits.
//
// Calls wait their turn, in order. A call fails at once, with the reason retry.Limited, if its turn
// would come after its deadline, or if a spent limit takes longer than MaxStatedWait to refill.
// An attempt is charged to all of its limits at the moment that it is sent, so a call that is
// cancelled while it waits has spent nothing.
type Limit struct {
	// Name appears in errors, logs and usage, and must be unique. The default describes the limit,
	// and so changes with it. Set Name if you use a [Store]: processes share the limits that have
	// the same Name and Per.
	Name string
	// Methods selects the calls that share the limit, with patterns as in retry.Rule. The default
	// is every call.
	Methods []string
	// Key, if set, narrows the limit to calls with this retry.Key.
	Key string

	// Count is how many attempts may be sent in any window of length Per. Set both or neither.
	// Count may be up to 2^52, and Per up to 10 years. The window is kept 2% longer, at most 1 s,
	// because the server counts a request only when it arrives.
	Count int64
	Per   time.Duration
	// Weighted makes each attempt take its retry.Cost from Count, instead of 1.
	Weighted bool

	// InFlight is how many of this process's attempts may be waiting for their answer to start. The
	// default is no cap. Open streams, bodies being read and calls nested in an attempt under the
	// same cap don't count.
	//
	// If calls nested under two caps would wait for each other for ever, one goes over its cap. A
	// Retrier can't do that for another's caps, so nest calls across Retriers in one order only.
	InFlight int
}
