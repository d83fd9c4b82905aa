package flight

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// ErrPanic is matched by the error of a load that panicked or called runtime.Goexit.
var ErrPanic = errors.New("the load panicked")

// load is the work for one or more calls.
type load struct {
	parent detached
	cancel context.CancelFunc
	wanted int
}

// Work is a load, as its Group sees it.
type Work interface {
	Run(ctx context.Context)
	// Done is called with the lock held, however Run ends. If Run panicked, it gets that error, and
	// so do the calls that it leaves unfinished.
	Done(panicked error)
}

// Launch runs work in a new goroutine. Its context has ctx's values, and ends when
// no caller waits for any of the calls. Each call must have a waiter now.
func (g *Group[K, V]) Launch(ctx context.Context, calls []*Call[K, V], work Work) {
	l := &load{parent: detached{ctx, !g.Unkept}, wanted: len(calls)}
	loadCtx, cancel := context.WithCancel(&l.parent)
	l.cancel = cancel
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
			work.Done(err)
			if err != nil {
				var zero V
				for _, c := range calls {
					g.Finish(c, zero, err)
				}
			}
		}()
		work.Run(loadCtx)
		returned = true
	}()
}

func panicError(value any) error {
	if value == nil {
		value = "runtime.Goexit was called"
	}
	return fmt.Errorf("%w: %v\n\n%s", ErrPanic, value, debug.Stack())
}
