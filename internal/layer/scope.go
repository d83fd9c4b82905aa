// Package layer carries what calls tell each other through a context: an attempt
// and the calls nested in it, or a request and the calls made to serve it.
package layer

import "context"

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
