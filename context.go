package retry

import (
	"context"
	"sync/atomic"

	"github.com/retry/retry/internal/gate"
)

// With returns a context whose calls, at every layer of this library, take the
// options on top of any that ctx has.
func With(ctx context.Context, opts ...Option) context.Context {
	outer := scopeOf(ctx)
	o := outer.overrides.apply(opts)
	return &scope{Context: ctx, overrides: &o, attempt: outer.attempt}
}

// Attempt returns the number, from 1, of the attempt that ctx belongs to. A
// first attempt keeps its caller's context, so inside an outer layer's retry it
// reports that layer's number.
func Attempt(ctx context.Context) int {
	if a := scopeOf(ctx).attempt; a != nil {
		return a.number
	}
	return 1
}

// scope carries all that the library keeps in a context, so that a call needs
// one look-up.
type scope struct {
	context.Context
	overrides *overrides
	attempt   *attempt
}

// attempt is what calls nested in an attempt know of it.
type attempt struct {
	number int
	// left is how many attempts the outer call had left when this one began.
	left int
	// wasted counts the retries of nested calls that failed.
	wasted atomic.Int64
	lease  gate.Lease
}

// attemptScope is a scope and its attempt in one allocation.
type attemptScope struct {
	scope
	own attempt
}

type scopeKey struct{}

// plainScope is that of a context that the library has not touched.
var plainScope = &scope{overrides: &overrides{}}

func scopeOf(ctx context.Context) *scope {
	if s, ok := ctx.Value(scopeKey{}).(*scope); ok {
		return s
	}
	return plainScope
}

func (s *scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

func (o overrides) apply(opts []Option) overrides {
	for _, opt := range opts {
		if opt != nil {
			o = opt(o)
		}
	}
	return o
}
