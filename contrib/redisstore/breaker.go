package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"time"
)

const (
	// ticksPerTimeout is well above the handovers between goroutines that a
	// request needs on a new connection, each of which may take a tick.
	ticksPerTimeout = 25
	// suspectTicks of silence are enough to look for its cause.
	suspectTicks = 5
	// stuckTimeouts is how long one request may go unanswered while others succeed.
	stuckTimeouts = 4
	maxPause      = time.Second
)

// errStuck ends a request that has no answer although Redis is up.
var errStuck = fmt.Errorf("redisstore: the request got no answer: %w", context.DeadlineExceeded)

// breaker decides whether Redis is down. Its one measure is silence: the time for
// which requests have been pending and none has succeeded. How long a caller has
// waited says nothing, as it may have waited behind other callers.
//
// Silence is counted in ticks, and a tick ends only once the goroutines that were
// ready to run have run. So the count slows down with a process that is paused or
// short of CPU, whose answers may be lying unread.
//
// After a timeout of silence the breaker opens and refuses requests. It lets one
// through after each pause, and closes on the first success.
type breaker struct {
	timeout time.Duration
	// turns holds a token for each pending request.
	turns chan struct{}
	// diagnose may settle a silence early: Redis is up, or down with an error.
	diagnose func(context.Context) (up bool, err error)

	mu      sync.Mutex
	pending map[*request]struct{}
	ticking bool
	silence silence
	// outage is set while the breaker is open, and probeAt is when its pause ends.
	outage  error
	probeAt time.Time
}

// silence is a run of ticks without a success.
type silence struct {
	ticks int
	// lastErr is the latest failure in it, if any.
	lastErr error
	// excused says that it has been restarted for a new connection.
	excused bool
	// endCheck is set once diagnose has been called.
	endCheck context.CancelFunc
}

// request is one that holds a turn.
type request struct {
	ticks  int
	cancel context.CancelCauseFunc
}

func (b *breaker) tickLength() time.Duration { return b.timeout / ticksPerTimeout }

func (b *breaker) pause() time.Duration { return min(4*b.timeout, maxPause) }

// refusal returns the error of an outage, until its pause ends.
func (b *breaker) refusal() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.refusalLocked()
}

func (b *breaker) refusalLocked() error {
	if b.outage != nil && time.Now().Before(b.probeAt) {
		return b.outage
	}
	return nil
}

// status returns how long Redis has been silent, and the error of any outage.
func (b *breaker) status() (time.Duration, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return time.Duration(b.silence.ticks) * b.tickLength(), b.outage
}

// admit takes over the turn that r holds. It gives it back if it refuses r.
func (b *breaker) admit(r *request) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.refusalLocked(); err != nil {
		<-b.turns
		return err
	}
	// An outage that nobody has probed for a while may be long over. Then all ask,
	// or a burst would pass the limit while its first call found that out.
	if b.outage != nil && time.Since(b.probeAt) < b.pause() {
		b.probeAt = time.Now().Add(b.timeout + b.pause())
	}
	b.pending[r] = struct{}{}
	if !b.ticking {
		b.ticking = true
		time.AfterFunc(b.tickLength(), b.tick)
	}
	return nil
}

// finish records how a request ended, unless the breaker has given up on it.
func (b *breaker) finish(r *request, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if _, ok := b.pending[r]; !ok {
		return
	}
	if err == nil {
		b.closeLocked()
	} else if !errors.Is(err, context.Canceled) {
		b.silence.lastErr = err
	}
	b.removeLocked(r)
}

// connected restarts the count when Redis greets a new connection, which needs
// several round trips before its first request. Once is enough: a server may
// greet any number of connections and serve none.
func (b *breaker) connected() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.silence.excused {
		b.silence.ticks, b.silence.excused = 0, true
	}
}

func (b *breaker) tick() {
	runtime.Gosched() // A timer's goroutine jumps the run queue.
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.ticking = len(b.pending) > 0; !b.ticking {
		b.endSilenceLocked()
		return
	}
	time.AfterFunc(b.tickLength(), b.tick)
	for r := range b.pending {
		if r.ticks++; r.ticks >= stuckTimeouts*ticksPerTimeout {
			r.cancel(errStuck)
			b.removeLocked(r)
		}
	}
	switch b.silence.ticks++; b.silence.ticks {
	case suspectTicks:
		b.checkLocked()
	case ticksPerTimeout:
		b.openLocked()
	}
}

// checkLocked starts a diagnosis, which counts only while this silence lasts.
func (b *breaker) checkLocked() {
	if b.silence.endCheck != nil {
		return
	}
	ctx, cancel := context.WithCancel(context.Background())
	b.silence.endCheck = cancel
	go func() {
		up, err := b.diagnose(ctx)
		b.mu.Lock()
		defer b.mu.Unlock()
		switch {
		case ctx.Err() != nil:
		case up:
			b.closeLocked()
		case err != nil:
			b.silence.lastErr = err
			b.openLocked()
		}
	}()
}

func (b *breaker) openLocked() {
	b.outage = unavailable(cmp.Or(b.silence.lastErr, silentFor(b.timeout)))
	b.probeAt = time.Now().Add(b.pause())
	b.endSilenceLocked()
	for r := range b.pending {
		r.cancel(b.outage)
		b.removeLocked(r)
	}
}

func (b *breaker) closeLocked() {
	b.outage = nil
	b.endSilenceLocked()
}

func (b *breaker) endSilenceLocked() {
	if b.silence.endCheck != nil {
		b.silence.endCheck()
	}
	b.silence = silence{}
}

func (b *breaker) removeLocked(r *request) {
	delete(b.pending, r)
	<-b.turns
}

func unavailable(cause error) error { return fmt.Errorf("redisstore: Redis is unavailable: %w", cause) }

func silentFor(d time.Duration) error {
	return fmt.Errorf("no answer for %v: %w", d, context.DeadlineExceeded)
}
