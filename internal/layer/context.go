// Package layer lets nested calls talk to each other through a context, so that their retries don't
// multiply. An [Attempt] is shared with the calls that it makes, and a [Request] that is being
// served is shared with the calls made to serve it.
package layer

import (
	"context"
	"math"
	"sync/atomic"
)

// Context holds all that the library keeps in a context, so that a call needs only one look-up.
type Context struct {
	context.Context
	// Options are package retry's own.
	Options any
	// Attempt is the innermost attempt around the context, if any.
	Attempt *Attempt
	// Request is the HTTP request that is being served, if any.
	Request *Request
}

type contextKey struct{}

// Of returns the innermost Context in ctx, or nil.
func Of(ctx context.Context) *Context {
	s, _ := ctx.Value(contextKey{}).(*Context)
	return s
}

// Extend returns a Context over ctx that starts as a copy of outer, which may be nil.
func Extend(ctx context.Context, outer *Context) (s Context) {
	if outer != nil {
		s = *outer
	}
	s.Context = ctx
	return s
}

// Value implements context.Context.
func (s *Context) Value(key any) any {
	if key == (contextKey{}) {
		return s
	}
	return s.Context.Value(key)
}

// Enclosing returns the innermost attempt, or nil. s may be nil.
func (s *Context) Enclosing() *Attempt {
	if s == nil {
		return nil
	}
	return s.Attempt
}

// FirstAttempt is the context of a function's first attempt, if there is no Context around it yet.
// Most functions make no nested call, so it makes its Context only when one asks.
type FirstAttempt struct {
	context.Context
	layers atomic.Pointer[Context]
}

// Value implements context.Context.
func (f *FirstAttempt) Value(key any) any {
	if key != (contextKey{}) {
		return f.Context.Value(key)
	}
	if f.layers.Load() == nil {
		f.layers.CompareAndSwap(nil, &Context{Context: f.Context, Attempt: &Attempt{Number: 1, Left: math.MaxInt}})
	}
	return f.layers.Load()
}

// Attempt returns nil if no nested call has asked for it.
func (f *FirstAttempt) Attempt() *Attempt { return f.layers.Load().Enclosing() }
