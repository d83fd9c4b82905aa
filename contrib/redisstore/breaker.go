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
	// ticksPerTimeout must be well above the number of goroutine switches that a request on a new
	// connection needs, because on a busy CPU each may take a tick.
	ticksPerTimeout = 25
	// After suspectTicks of silence, the breaker calls diagnose.
	suspectTicks = 5
	// stuckTimeouts is how long one request may go unanswered while others succeed.
	stuckTimeouts = 4
	maxPause      = time.Second
)

// errStuck ends a request that has no answer although Redis is up.
var errStuck = fmt.Errorf("redisstore: the request got no answer: %w", context.DeadlineExceeded)

// breaker is a circuit breaker that decides whether Redis is down. It goes only by silence: the
// time for which requests have been pending and none has succeeded. It ignores how long a caller
// has waited, because the caller may just have been queued behind others.
//
// Silence is counted in ticks, and a tick ends only after the goroutines that were ready have run.
// So a process that is paused or short of CPU counts slowly, and does not blame Redis for answers
// that it has yet to read.
//
// After one timeout of silence the breaker opens, and requests fail at once. It lets one through
// after each pause, and closes on the first success.
type breaker struct {
	timeout time.Duration
	// turns holds a token for each pending request.
	turns chan struct{}
	// diagnose looks for the cause of a silence. It may find that Redis is up, find that it is down
	// and return an error, or find neither.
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
	// restarted says that the count has been restarted once for a new connection.
	restarted bool
	// endCheck cancels diagnose. It is nil until diagnose is called.
	endCheck context.CancelFunc
}

// request is a pending request. It holds one of the breaker's turns.
type request struct {
	ticks  int
	cancel context.CancelCauseFunc
}

func (b *breaker) tickLength() time.Duration { return b.timeout / ticksPerTimeout }

func (b *breaker) pause() time.Duration { return min(4*b.timeout, maxPause) }

// openError returns the outage's error while requests must fail at once, and otherwise nil.
func (b *breaker) openError() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.openErrorLocked()
}

func (b *breaker) openErrorLocked() error {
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

// admit makes r pending. The caller has taken a turn for it, which admit gives back if it returns an error.
func (b *breaker) admit(r *request) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if err := b.openErrorLocked(); err != nil {
		<-b.turns
		return err
	}
	// Make r the only probe, unless nobody has probed for a while. The outage may then be long over, so let
	// all requests ask Redis. Otherwise a burst would bypass the limit while the probe ran.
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

// connected restarts the silence when Redis greets a new connection, since that needs several round
// trips before its first request. It does so only once, because a server may greet any number of
// connections and serve none.
func (b *breaker) connected() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if !b.silence.restarted {
		b.silence.ticks, b.silence.restarted = 0, true
	}
}

func (b *breaker) tick() {
	runtime.Gosched() // A timer's goroutine runs ahead of others, so let those go first.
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

// checkLocked starts diagnose, and ignores its result if this silence has ended by then.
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
