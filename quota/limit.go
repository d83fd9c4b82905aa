package quota

import "time"

// Limit is a quota that the client keeps to: at most Count attempts in any
// window of length Per, at most InFlight at once, or both. Retries and hedges
// count. Calls wait their turn, and one that can't get it before its deadline
// is refused at once.
type Limit struct {
	// Name appears in errors and usage. With a Store, processes share the
	// limits that have the same Name and Per. The default describes the limit.
	Name string
	// Methods are the calls that share the limit, as in retry.Rule. The default
	// is every call.
	Methods []string
	// Key narrows the limit to calls with this retry.Key.
	Key string

	Count int64
	Per   time.Duration
	// Weighted makes each attempt count its retry.Cost instead of 1.
	Weighted bool

	// InFlight caps the attempts, in this process, that await the start of their
	// answer. Open streams and calls nested in an attempt under the same cap don't count.
	InFlight int
}
