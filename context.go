package retry

import (
	"context"

	"github.com/retry/retry/internal/layer"
)

// With returns a context that applies the options to every call made with it, through [Do] or any
// adapter. They are added to any options that ctx has.
func With(ctx context.Context, opts ...Option) context.Context {
	outer := layer.Of(ctx)
	s := layer.Extend(ctx, outer)
	s.Options = new(overridesOf(outer).apply(opts))
	return &s
}

// Attempt returns the number, from 1, of the attempt that was given ctx. If that is a first attempt nested
// in an outer layer's retry, it returns the outer layer's number. Outside any call it returns 1.
func Attempt(ctx context.Context) int {
	if a := layer.Of(ctx).Enclosing(); a != nil {
		return a.Number
	}
	return 1
}

var noOverrides = &overrides{}

func overridesOf(s *layer.Context) *overrides {
	if s == nil || s.Options == nil {
		return noOverrides
	}
	return s.Options.(*overrides)
}
