// Package refresh runs one refresh for all the calls that met the same stale credential.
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
	// maxEnded bounds the ended refreshes that are kept for attempts still on their way.
	maxEnded = 1024
)

// Group is the refreshes of one Retrier. The zero value is ready to use.
type Group struct {
	ended atomic.Uint64

	mu   sync.Mutex
	seed maphash.Seed
	// latest is keyed by a hash of the credential.
	latest map[uint64]*Run
}

// Run is one refresh.
type Run struct {
	done chan struct{}
	err  error
	// number is its place among those that have ended, or 0 while it runs.
	number uint64
}

// Ended returns how many refreshes have ended. An attempt notes it when it begins.
func (g *Group) Ended() uint64 { return g.ended.Load() }

// Join returns the refresh for an attempt that began after sentAfter had ended: one
// that has run since, or else a new one. That has its own goroutine, so that it
// outlives a caller who leaves.
func (g *Group) Join(ctx context.Context, credential string, sentAfter uint64, refresh func(context.Context) error) *Run {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.latest == nil {
		g.seed, g.latest = maphash.MakeSeed(), map[uint64]*Run{}
	}
	key := maphash.String(g.seed, credential)
	if run := g.latest[key]; run != nil && (run.number == 0 || run.number > sentAfter) {
		return run
	}
	run := &Run{done: make(chan struct{})}
	g.latest[key] = run
	go g.run(ctx, run, refresh)
	return run
}

func (g *Group) run(ctx context.Context, run *Run, refresh func(context.Context) error) {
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
	run.err, run.number = err, g.ended.Add(1)
	close(run.done)
	if run.number%maxEnded == 0 {
		maps.DeleteFunc(g.latest, func(_ uint64, old *Run) bool { return old.number != 0 && old.number+maxEnded <= run.number })
	}
}

// Wait returns the refresh's error. It returns nil if ctx ends first.
func (r *Run) Wait(ctx context.Context) error {
	select {
	case <-r.done:
		return r.err
	case <-ctx.Done():
		return nil
	}
}
