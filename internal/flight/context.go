package flight

import (
	"context"
	"errors"
	"fmt"
)

type keeperKey struct{}

// Keeping marks the context of a load whose value will be kept. It must not be
// given one that was asked for earlier, which may be from before a change.
func Keeping(ctx context.Context) context.Context { return context.WithValue(ctx, keeperKey{}, true) }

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
