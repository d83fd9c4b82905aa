package hold

import (
	"sync/atomic"
	"time"

	"github.com/retry/retry/internal/wait"
)

// Signal is what an attempt's outcome shows about the target.
type Signal uint8

const (
	// Served means that the server dealt with the attempt, if not as hoped.
	Served Signal = iota
	// Silent means that the attempt was abandoned and shows nothing.
	Silent
	// Throttled means that a quota or a rate limit turned it away.
	Throttled
	// Down means that the server was unavailable.
	Down
	// TimedOut means that it was too slow, perhaps because of its queue.
	TimedOut
)

// Failed reports whether the signal counts against the target.
func (s Signal) Failed() bool { return s >= Throttled }

// Schedule is how long a call would keep trying by itself, which is also how
// long it waits on a hold that does not move.
type Schedule struct {
	Retries int
	Waits   time.Duration
}

// Call is what holds remember of one call. It has none of the caller's text, as
// a detector may keep it.
type Call struct {
	// Credential is a keyed hash, and odd.
	Credential uint64
	Schedule   *Schedule
	// Retry says that an attempt has failed already.
	Retry bool

	// since is when the call first met its target failing.
	since wait.Instant
	// Its last failure came at failedAt, with the stated wait, and it will be back at backAt.
	failedAt wait.Instant
	stated   time.Duration
	backAt   atomic.Int64
	// pacedFailures counts the failures of its turns in a pace. reserved is how long the
	// quota was last saved up for it.
	failures, pacedFailures int
	reserved                time.Duration

	// lost is the time that it has waited in holds, less what it has made up.
	lost time.Duration

	// The rest describes the current attempt.
	queued, probe bool
	turn          turn
	attempt       *Attempt
}

// Begin starts the record on a zero Call.
func (c *Call) Begin(now wait.Instant, credential uint64, schedule *Schedule) {
	c.Credential, c.Schedule = credential, schedule
	c.since, c.failedAt, c.turn.sentAt = now, wait.LongAgo, wait.LongAgo
}

// BackOff notes that the call will try again d after its failure.
func (c *Call) BackOff(d time.Duration) { c.backAt.Store(int64(c.failedAt + min(d, wait.Never))) }

func (c *Call) expected(now wait.Instant) bool { return now < wait.Instant(c.backAt.Load()) }

// Delay notes that the attempt waited for something else after it was admitted.
func (c *Call) Delay(d time.Duration) {
	if c.attempt != nil {
		c.turn.sentAt += d
	}
}

// Probing reports whether the running attempt is the hold's rather than the call's own.
func (c *Call) Probing() bool { return c.probe }

// Attempt returns the running attempt, for calls nested in it, or nil.
func (c *Call) Attempt() *Attempt { return c.attempt }

// Attempt is what nested calls need to know of an attempt. The first of them
// under the same hold takes over its turn, as that is the one that sends.
type Attempt struct {
	set  *Set
	path scope
	hold *hold
	turn turn
	// taken is guarded by the Set's lock.
	taken bool
}
