package retry

import (
	"context"

	"github.com/retry/retry/internal/gate"
)

// Shortcut is a first attempt made without a [Call], which most never need. An
// adapter that is given one sends with the caller's context, and then calls
// Succeed, or after a failure [Call.Begin], [Call.Adopt] and [Call.Fail].
type Shortcut struct {
	retrier *Retrier
	pass    gate.Pass
}

// Shortcut reports whether the call's first attempt needs nothing from the
// engine: no option, limit, timeout, hedge, field mask, event or hold applies.
// r may be nil.
func (r *Retrier) Shortcut(ctx context.Context, t *Target) (Shortcut, bool) {
	if r == nil {
		r = unshared
	}
	if !r.shortcuts || !r.settingsFor(t).plain || t.AttemptTimeout != 0 || ctx.Value(scopeKey{}) != nil {
		return Shortcut{}, false
	}
	pass, ok := r.gate.Pass(t.Host)
	return Shortcut{r, pass}, ok
}

// Succeed reports that the attempt succeeded.
func (s Shortcut) Succeed(ctx context.Context, t *Target) {
	if s.pass.Watched() {
		s.report(ctx, t)
	}
}

func (s Shortcut) report(ctx context.Context, t *Target) {
	var call Call
	call.Begin(ctx, s.retrier, t)
	call.Adopt()
	call.Succeed()
	call.End()
}

// Adopt makes a call that has just begun take over a [Shortcut]'s attempt.
func (c *Call) Adopt() {
	c.attempts = 1
	c.ticket.Adopt()
}
