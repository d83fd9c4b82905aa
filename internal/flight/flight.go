// Package flight shares one load among the callers that wait for it. The load
// belongs to none of them: it goes on while any waits, and is cancelled when
// the last has left.
package flight

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"sync"
	"time"

	"github.com/retry/retry/clock"
)

// ErrPanic is matched by the error of a load that panicked or called runtime.Goexit.
var ErrPanic = errors.New("the load panicked")

// orphanAge is how long a call takes new waiters after its starter left.
// Without an end, overlapping waiters would keep a hung load alive for ever.
const orphanAge = 30 * time.Second

// Group holds the calls in progress by key. Its owner may guard more with the
// mutex, which must be held for every method but Wait.
type Group[K comparable, V any] struct {
	sync.Mutex
	Clock clock.Clock
	calls map[K]*Call[K, V]
}

// Call is the wait for one key's value.
type Call[K comparable, V any] struct {
	Key K

	value    V
	err      error
	done     chan struct{}
	load     *load
	deserted *time.Time // when its starter left
	waiters  int32
	finished bool
}

// load is the work for one or more calls.
type load struct {
	cancel context.CancelFunc
	wanted int
}

// Wanted reports whether anyone still waits for the call's result.
func (c *Call[K, V]) Wanted() bool { return c.waiters > 0 && !c.finished }

// Draft sets the value that a waiter gets, beside its context's error, if it
// leaves before the call is finished.
func (c *Call[K, V]) Draft(value V) { c.value = value }

// Join adds a waiter to the call for key, who must then Wait or Leave. If it
// is the first, it must see to it that the call is launched.
func (g *Group[K, V]) Join(key K) (c *Call[K, V], first bool) {
	if c = g.calls[key]; c != nil && (c.deserted == nil || g.Clock.Since(*c.deserted) < orphanAge) {
		c.waiters++
		return c, false
	}
	if g.calls == nil {
		g.calls = make(map[K]*Call[K, V])
	}
	c = &Call[K, V]{Key: key, done: make(chan struct{}), waiters: 1}
	g.calls[key] = c
	return c, true
}

// Wait returns the call's result, or leaves the call if ctx ends first.
func (g *Group[K, V]) Wait(ctx context.Context, c *Call[K, V], first bool) (V, error) {
	ended := ctx.Done()
	if ended == nil {
		<-c.done
		return c.value, c.err
	}
	select {
	case <-c.done:
		return c.value, c.err
	case <-ended:
	}
	g.Lock()
	defer g.Unlock()
	return g.Leave(ctx, c, first)
}

// Leave is Wait for a context that has ended.
func (g *Group[K, V]) Leave(ctx context.Context, c *Call[K, V], first bool) (V, error) {
	if c.finished {
		return c.value, c.err
	}
	if c.waiters--; c.waiters == 0 {
		g.release(c)
	} else if first {
		c.deserted = new(g.Clock.Now())
	}
	return c.value, ContextError(ctx)
}

// ContextError returns ctx.Err(), joined to the cause if there is another.
func ContextError(ctx context.Context) error {
	err := ctx.Err()
	if err == nil {
		return nil
	}
	if cause := context.Cause(ctx); !errors.Is(err, cause) {
		return fmt.Errorf("%w: %w", err, cause)
	}
	return err
}

// Finish gives the call's waiters their result, unless they have one or have left.
func (g *Group[K, V]) Finish(c *Call[K, V], value V, err error) {
	if !c.Wanted() {
		return
	}
	c.value, c.err, c.finished = value, err, true
	g.release(c)
	close(c.done)
}

func (g *Group[K, V]) release(c *Call[K, V]) {
	if g.Current(c) {
		delete(g.calls, c.Key)
	}
	if c.load != nil {
		if c.load.wanted--; c.load.wanted == 0 {
			c.load.cancel()
		}
	}
}

// Forget makes later callers for key start a call of their own.
func (g *Group[K, V]) Forget(key K) { delete(g.calls, key) }

// Current reports whether c is still the call for its key.
func (g *Group[K, V]) Current(c *Call[K, V]) bool { return g.calls[c.Key] == c }

// Launch runs work in a new goroutine, with ctx's values and a context that
// ends when none of the calls, which must be wanted now, is wanted any more.
// However work ends, after is then called with the mutex held and the error of
// a panic, if any, which the unfinished calls get next.
func (g *Group[K, V]) Launch(ctx context.Context, calls []*Call[K, V], work func(context.Context), after func(panicked error)) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx)) //nolint:gosec // release cancels it.
	l := &load{cancel: cancel, wanted: len(calls)}
	for _, c := range calls {
		c.load = l
	}
	go func() {
		returned := false
		defer func() {
			var err error
			if !returned {
				err = panicError(recover())
			}
			g.Lock()
			defer g.Unlock()
			after(err)
			if err != nil {
				var zero V
				for _, c := range calls {
					g.Finish(c, zero, err)
				}
			}
		}()
		work(ctx)
		returned = true
	}()
}

func panicError(value any) error {
	if value == nil {
		value = "runtime.Goexit was called"
	}
	return fmt.Errorf("%w: %v\n\n%s", ErrPanic, value, debug.Stack())
}
