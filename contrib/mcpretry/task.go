package mcpretry

import (
	"errors"
	"fmt"
	"runtime/debug"
)

var errPanicked = errors.New("mcpretry: panic")

// task is work that several calls wait for, and that outlives any of them.
type task struct {
	done chan struct{}
	// err is set before done is closed.
	err error
}

// startTask runs f in the background. A panic in the user's hook or HTTP client
// becomes the task's error, as no caller could recover it there.
func startTask(f func() error) *task {
	t := &task{done: make(chan struct{})}
	go func() {
		defer close(t.done)
		defer func() {
			if p := recover(); p != nil {
				t.err = fmt.Errorf("%w: %v\n%s", errPanicked, p, debug.Stack())
			}
		}()
		t.err = f()
	}()
	return t
}

// running reports false for a nil task too.
func (t *task) running() bool {
	if t == nil {
		return false
	}
	select {
	case <-t.done:
		return false
	default:
		return true
	}
}
