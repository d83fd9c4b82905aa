// Package flight shares one load among the callers that wait for it. The load belongs to none of
// them: it goes on while any of them waits, and is cancelled when the last has left. For the one
// exception, see [Call.Draft].
package flight

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/clock"
)

// orphanAge is how long a launched call takes new waiters after its starter left.
// Without that limit, overlapping waiters would keep a hung load alive for ever.
const orphanAge = 30 * time.Second

// burstSize is the number of calls above which the map is not worth keeping once
// it is empty. A Go map never shrinks.
const burstSize = 4096

// Group holds the calls in progress, by key. Its lock must be held for every method but Wait. The
// owner may use that lock for its own state too.
type Group[K comparable, V any] struct {
	Clock clock.Clock
	// Unkept says that the owner keeps no values, as a Batcher doesn't, and so never hears of a
	// Drop. A cache's load then joins only a call that has yet to be launched, or it could keep a
	// value from before a Drop.
	Unkept bool

	mu    sync.Mutex
	calls map[K]*Call[K, V]
	grown bool // calls has been above burstSize
	// rung lists the bells that Unlock must close.
	rung *bell
}

// Call is the wait for one key's value.
type Call[K comparable, V any] struct {
	Key K

	value       V
	err         error
	bell        *bell
	load        *load
	deserted    *time.Time  // when its starter left
	extension   clock.Timer // set once the load has been kept running past a caller's deadline
	waiters     int32
	keepLoading bool
	forgotten   bool
	finished    atomic.Bool
}

// Waiter is one caller that waits for a call.
type Waiter[K comparable, V any] struct {
	*Call[K, V]
	// First is set for the caller who started the call. That caller must launch it.
	First bool
	wake  <-chan struct{}
}

// bell is a channel shared by calls that are likely to finish together, which costs far less than
// one for each.
type bell struct {
	wake chan struct{}
	rung bool
	next *bell
}

// Wanted reports whether anyone still waits for the call's result.
func (c *Call[K, V]) Wanted() bool { return c.waiters > 0 && !c.finished.Load() }

// Current reports whether a new caller for its key would join the call.
func (c *Call[K, V]) Current() bool { return !c.forgotten }

// Draft sets the value that a waiter gets, along with its context's error, if it leaves before the
// call has finished. With keepLoading, the load goes on for up to orphanAge after a waiter's
// deadline passes. Otherwise callers with short deadlines might only ever get the draft.
func (c *Call[K, V]) Draft(value V, keepLoading bool) { c.value, c.keepLoading = value, keepLoading }

// listen returns a channel that closes no later than the call finishes.
func (c *Call[K, V]) listen() <-chan struct{} {
	if c.bell == nil || c.bell.rung {
		c.bell = &bell{wake: make(chan struct{})}
	}
	return c.bell.wake
}

// Lock takes the Group's lock.
func (g *Group[K, V]) Lock() { g.mu.Lock() }

// Unlock releases the lock, and only then wakes the waiters of finished calls,
// who are likely to want it next.
func (g *Group[K, V]) Unlock() {
	b := g.rung
	g.rung = nil
	g.mu.Unlock()
	for ; b != nil; b = b.next {
		close(b.wake)
	}
}

// Join adds a waiter to the call for key, starting a call if there is none. The waiter must then
// Wait or Leave. beside, if not nil, is a call that a new one is likely to finish with.
func (g *Group[K, V]) Join(ctx context.Context, key K, beside *Call[K, V]) Waiter[K, V] {
	if c := g.calls[key]; c != nil {
		if g.mayJoin(ctx, c) {
			c.waiters++
			return Waiter[K, V]{c, false, c.listen()}
		}
		g.forget(c)
	}
	if g.calls == nil {
		g.calls = make(map[K]*Call[K, V])
	}
	c := &Call[K, V]{Key: key, waiters: 1}
	if beside != nil {
		c.bell = beside.bell
	}
	g.calls[key] = c
	g.grown = g.grown || len(g.calls) > burstSize
	return Waiter[K, V]{c, true, c.listen()}
}

func (g *Group[K, V]) mayJoin(ctx context.Context, c *Call[K, V]) bool {
	switch {
	case c.load == nil:
		return true
	case c.deserted != nil && g.Clock.Since(*c.deserted) >= orphanAge:
		return false
	}
	return !g.Unkept || ctx.Value(keeperKey{}) == nil
}

// Wait returns the call's result, or leaves the call if ctx ends first.
func (g *Group[K, V]) Wait(ctx context.Context, w Waiter[K, V]) (V, error) {
	for woken := false; !w.finished.Load(); woken = true {
		if woken { // The bell was for another call.
			g.Lock()
			if !w.finished.Load() {
				w.wake = w.listen()
			}
			g.Unlock()
		}
		ended := ctx.Done()
		if ended == nil {
			<-w.wake
			continue
		}
		select {
		case <-w.wake:
		case <-ended:
			return g.lockAndLeave(ctx, w)
		}
	}
	return w.value, w.err
}

func (g *Group[K, V]) lockAndLeave(ctx context.Context, w Waiter[K, V]) (V, error) {
	g.Lock()
	defer g.Unlock()
	return g.Leave(ctx, w)
}

// Leave is Wait for a context that has ended.
func (g *Group[K, V]) Leave(ctx context.Context, w Waiter[K, V]) (V, error) {
	if w.finished.Load() {
		return w.value, w.err
	}
	if w.keepLoading && w.extension == nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		g.extend(w.Call)
	}
	if w.waiters--; w.waiters == 0 {
		g.release(w.Call)
	} else if w.First {
		w.deserted = new(g.Clock.Now())
	}
	return w.value, ContextError(ctx)
}

// extend keeps the call's load running for orphanAge, by counting one more waiter for that long.
func (g *Group[K, V]) extend(c *Call[K, V]) {
	c.waiters++
	c.extension = g.Clock.AfterFunc(orphanAge, func() {
		g.Lock()
		defer g.Unlock()
		if c.waiters--; c.waiters == 0 && !c.finished.Load() {
			g.release(c)
		}
	})
}

// Finish gives the call's waiters their result, unless they have one or have left.
func (g *Group[K, V]) Finish(c *Call[K, V], value V, err error) {
	if !c.Wanted() {
		return
	}
	c.value, c.err = value, err
	c.finished.Store(true)
	g.release(c)
	if b := c.bell; !b.rung {
		b.rung, b.next, g.rung = true, g.rung, b
	}
}

func (g *Group[K, V]) release(c *Call[K, V]) {
	g.forget(c)
	if c.extension != nil {
		c.extension.Stop()
	}
	if c.load != nil {
		if c.load.wanted--; c.load.wanted == 0 {
			c.load.cancel()
		}
	}
}

// Forget makes later callers for key start a call of their own.
func (g *Group[K, V]) Forget(key K) {
	if c := g.calls[key]; c != nil {
		g.forget(c)
	}
}

func (g *Group[K, V]) forget(c *Call[K, V]) {
	if !c.forgotten {
		c.forgotten = true
		delete(g.calls, c.Key)
		if g.grown && len(g.calls) == 0 {
			g.calls, g.grown = nil, false
		}
	}
}
