// Package layer carries what calls tell each other through a context: an attempt
// and the calls nested in it, or a request and the calls made to serve it.
package layer

import (
	"context"
	"math"
	"sync/atomic"
)

// Scope is all that the library keeps in a context, so that a call needs one look-up.
type Scope struct {
	context.Context
	// Options are package retry's own.
	Options any
	// Attempt is the innermost attempt around the context, if any.
	Attempt *Attempt
	// Request is the HTTP request that is being served, if any.
	Request *Request
}

type scopeKey struct{}

// Of returns ctx's scope, or nil.
func Of(ctx context.Context) *Scope {
	s, _ := ctx.Value(scopeKey{}).(*Scope)
	return s
}

// Extend returns a scope over ctx that starts as a copy of outer, which may be nil.
func Extend(ctx context.Context, outer *Scope) (s Scope) {
	if outer != nil {
		s = *outer
	}
	s.Context = ctx
	return s
}

// Value implements context.Context.
func (s *Scope) Value(key any) any {
	if key == (scopeKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// Enclosing returns the innermost attempt, or nil. s may be nil.
func (s *Scope) Enclosing() *Attempt {
	if s == nil {
		return nil
	}
	return s.Attempt
}

// FirstAttempt is the context of a function's first attempt where there is no
// scope yet. Most have no nested call, so it makes its scope only when asked.
type FirstAttempt struct {
	context.Context
	scope atomic.Pointer[Scope]
}

// Value implements context.Context.
func (f *FirstAttempt) Value(key any) any {
	if key != (scopeKey{}) {
		return f.Context.Value(key)
	}
	if f.scope.Load() == nil {
		f.scope.CompareAndSwap(nil, &Scope{Context: f.Context, Attempt: &Attempt{Number: 1, Left: math.MaxInt}})
	}
	return f.scope.Load()
}

// Attempt returns nil if no nested call has asked for it.
func (f *FirstAttempt) Attempt() *Attempt { return f.scope.Load().Enclosing() }
