package retry

import (
	"context"

	"github.com/retry/retry/internal/layer"
)

// With returns a context whose calls, at every layer of this library, take the
// options on top of any that ctx has.
func With(ctx context.Context, opts ...Option) context.Context {
	outer := layer.Of(ctx)
	s := layer.Extend(ctx, outer)
	s.Options = new(overridesOf(outer).apply(opts))
	return &s
}

// Attempt returns the number, from 1, of the attempt that ctx belongs to. For a
// first attempt inside an outer layer's retry, it returns that layer's number.
func Attempt(ctx context.Context) int {
	if a := layer.Of(ctx).Enclosing(); a != nil {
		return a.Number
	}
	return 1
}

var noOverrides = &overrides{}

func overridesOf(s *layer.Scope) *overrides {
	if s == nil || s.Options == nil {
		return noOverrides
	}
	return s.Options.(*overrides)
}
