// Package refresh runs Config.Refresh once for all the calls whose credential was rejected
// together. It never runs two refreshes at the same time.
package refresh

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"maps"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// timeout ends a refresh that hangs, so that later calls can start another.
	timeout = time.Minute
	// reuseFor is how long after a refresh ends that attempts sent before it can still join it.
	reuseFor = time.Minute
	// Once more than freeFailures refreshes have failed in a row, calls get the last one's result without a
	// new refresh. That lasts for a backoff, which doubles from firstBackoff to maxBackoff.
	freeFailures = 2
	firstBackoff = 250 * time.Millisecond
	maxBackoff   = 10 * time.Second
	// sweepEvery is how many refreshes pass between sweeps of the old ones.
	sweepEvery = 1024
)

// Group runs the refreshes of one Retrier. The zero value is ready to use.
type Group struct {
	ended atomic.Uint64

	mu     sync.Mutex
	seed   maphash.Seed
	newest *Run
	// latest has each account's latest refresh, by a hash of the account.
	latest map[uint64]*Run
}

// Run is one refresh.
type Run struct {
	done chan struct{}
	err  error
	// number is its place among those that have ended, or 0 while it runs.
	number  uint64
	endedAt time.Time
	// failed says that it gave an error or did not help. failedBefore is how many of the account's
	// refreshes failed in a row before it.
	failed       atomic.Bool
	failedBefore int
}

// Rejection is an attempt whose credential was rejected.
type Rejection struct {
	// Account identifies the credential, as far as the library can see it.
	Account string
	// SentAfter is what [Group.Ended] returned when the attempt began.
	SentAfter uint64
	// Own asks for a refresh of this very account. Otherwise any recent refresh will do, because
	// accounts that look different often share a credential that a lower layer adds.
	Own bool
}

// Ended returns how many refreshes have ended.
func (g *Group) Ended() uint64 { return g.ended.Load() }

// Join returns the refresh to wait for, starting one if needed, and whether it is for the rejection's own
// account. A refresh runs in its own goroutine, so that it goes on if its caller leaves.
func (g *Group) Join(ctx context.Context, r Rejection, refresh func(context.Context) error) (run *Run, own bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.latest == nil {
		g.seed, g.latest = maphash.MakeSeed(), map[uint64]*Run{}
	}
	key := maphash.String(g.seed, r.Account)
	last := g.latest[key]
	switch {
	case last.covers(r.SentAfter) || last.backingOff():
		return last, true
	case !r.Own && g.newest.covers(r.SentAfter):
		return g.newest, false
	}
	run = &Run{done: make(chan struct{})}
	if last != nil && last.failed.Load() {
		run.failedBefore = last.failedBefore + 1
	}
	go g.run(ctx, run, g.newest, refresh)
	g.latest[key], g.newest = run, run
	return run, true
}

// covers reports whether r is running or ended after the attempt was sent, and so may replace the
// credential that the attempt carried. r may be nil.
func (r *Run) covers(sentAfter uint64) bool {
	return r != nil && (r.number == 0 || r.number > sentAfter && time.Since(r.endedAt) < reuseFor)
}

func (r *Run) backingOff() bool {
	const maxDoublings = 10
	return r != nil && r.failed.Load() && r.failedBefore >= freeFailures &&
		time.Since(r.endedAt) < min(firstBackoff<<min(r.failedBefore-freeFailures, maxDoublings), maxBackoff)
}

// run lets the previous refresh end first, as a refresh token may be good only once.
func (g *Group) run(ctx context.Context, run, previous *Run, refresh func(context.Context) error) {
	if previous != nil {
		<-previous.done
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	// This also ends the wait for a function that ignores its context.
	defer context.AfterFunc(ctx, func() { g.end(run, ctx.Err()) })()
	err := errors.New("it exited its goroutine")
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("it panicked: %v", p)
		}
		g.end(run, err)
	}()
	err = refresh(ctx)
}

func (g *Group) end(run *Run, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if run.number != 0 {
		return
	}
	run.err, run.number, run.endedAt = err, g.ended.Add(1), time.Now()
	run.failed.Store(err != nil)
	close(run.done)
	if run.number%sweepEvery == 0 {
		maps.DeleteFunc(g.latest, func(_ uint64, old *Run) bool { return !old.covers(0) })
	}
}

// Done is closed when the refresh has ended.
func (r *Run) Done() <-chan struct{} { return r.done }

// Err returns the error of a refresh that is done.
func (r *Run) Err() error { return r.err }

// DidNotHelp reports that the credential was rejected again after the refresh.
func (r *Run) DidNotHelp() { r.failed.Store(true) }
