package flight

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// keeperKey marks the context of a load whose value will be kept. Such a load must
// not be given a value that was asked for earlier, which may be from before a change.
type keeperKey struct{}

// detached has a context's values, but never ends. Unlike the result of
// context.WithoutCancel, it can be part of another allocation.
type detached struct {
	values context.Context
	keeps  bool
}

func (*detached) Deadline() (deadline time.Time, ok bool) { return deadline, false }
func (*detached) Done() <-chan struct{}                   { return nil }
func (*detached) Err() error                              { return nil }

func (d *detached) Value(key any) any {
	if d.keeps && key == (keeperKey{}) {
		return true
	}
	return d.values.Value(key)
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
