package retry

import (
	"context"
	"math"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// nesting ties a call to the layers around it, so that their retries add up and don't multiply. An
// attempt puts a layer.Attempt in its context. Calls made with that context read from it how many
// attempts are left, and write to it how they ended.
type nesting struct {
	layers *layer.Context
	// outer is the attempt that the call is nested in, and current its own running
	// attempt. Either may be nil.
	outer, current *layer.Attempt
	// requests tracks the HTTP requests of an at-most-once function.
	requests *delivery.Tracker
	// previous is what [Call.Previous] returns, and inherited its value at the start.
	previous, inherited int32
	// resumed says that a stream or download has been resumed. It then makes its own retries even
	// while serving a retry, since the service's caller can't resume it.
	resumed bool
	// unrepeatable says that this call is in outer's count of calls that must not be made again.
	unrepeatable bool
}

func (c *Call) nest(s *layer.Context) {
	n := &c.nesting
	n.previous = layer.Previous(c.ctx, s)
	if s != nil {
		n.layers, n.outer = s, s.Attempt
	}
	if n.outer != nil {
		if c.ticket.Within = n.outer.Lease; !n.outer.Progressed.Load() {
			c.limit, n.previous = min(c.limit, n.outer.Left), max(n.previous, n.outer.Previous)
		}
	}
	n.inherited = n.previous
}

// leftToCaller reports whether this service's caller should make the retry instead. That is so
// while the request being served is still open and is itself a retry, unless the user chose an
// action for the code.
func (c *Call) leftToCaller(code codes.Code) bool {
	n := &c.nesting
	return n.inherited > 0 && !n.resumed && layer.Previous(c.ctx, n.layers) > 0 && !overridesOf(n.layers).actions.isChosen(code)
}

// enterAttempt returns the context through which nested calls find the attempt.
// An adapter's first attempt rarely has any, so it keeps its caller's context.
func (c *Call) enterAttempt(ctx context.Context) context.Context {
	n := &c.nesting
	if n.outer != nil {
		// Count it from now, as the outer function may return without waiting for it.
		c.setUnrepeatable(c.runsOnce())
	}
	if c.protocol == Func && c.mark == markAtMostOnce {
		n.requests = &delivery.Tracker{}
		ctx = n.requests.Attach(ctx)
	}
	if lease := c.ticket.Lease(); c.protocol == Func || c.attempts > 1 || lease != c.ticket.Within {
		s := c.newContext(ctx, n.layers, lease)
		ctx, n.current = s, s.Attempt
	}
	return ctx
}

func (c *Call) newContext(ctx context.Context, outer *layer.Context, lease gate.Lease) *layer.Context {
	s := &struct { // One allocation.
		layers  layer.Context
		attempt layer.Attempt
	}{layers: layer.Extend(ctx, outer)}
	a := &s.attempt
	a.Outer, a.Lease, a.Previous = outer.Enclosing(), lease, c.nesting.previous
	a.Earlier, a.Idempotent = c.history.inDoubt, c.mark == markIdempotent
	if a.Stops = c.stops(); a.Outer != nil {
		a.Stops |= a.Outer.Stops
	}
	switch {
	case c.attempts > 1:
		a.Number, a.Left = c.attempts, c.limit-c.attempts+1
	case a.Outer != nil:
		a.Number, a.Left = a.Outer.Number, a.Outer.Left
		if a.Earlier == nil {
			a.Earlier = a.Outer.Earlier
		}
	default:
		a.Number, a.Left = 1, math.MaxInt
	}
	s.layers.Attempt = a
	return &s.layers
}

// runsOnce reports whether an outer layer must not make this call again once it may have run.
func (c *Call) runsOnce() bool {
	return !c.Repeats(policy.FateUnknown) || c.mark == unmarked && c.effect() == policy.ReadAfterWrite
}

func (c *Call) setUnrepeatable(is bool) {
	n := &c.nesting
	switch {
	case is && !n.unrepeatable:
		n.outer.AddUnrepeatable(1, c.mark == markAtMostOnce)
	case !is && n.unrepeatable:
		n.outer.AddUnrepeatable(-1, c.mark == markAtMostOnce)
	}
	n.unrepeatable = is
}

// tellOfSuccess lets the outer function be repeated: it has seen this call's result, and was
// declared safe to repeat. The exception is a call marked AtMostOnce.
func (c *Call) tellOfSuccess() {
	c.nesting.outer.Reach()
	c.setUnrepeatable(c.mark == markAtMostOnce)
}

// tellOfFailure tells the outer attempt, and the caller of any request being
// served, that the call has failed for good.
func (c *Call) tellOfFailure(e *Error) {
	n, h := &c.nesting, &c.history
	e.unrepeatable = e.Reason == OwnConflict || c.mark == markAtMostOnce && e.Fate != policy.NotSent || h.mayHaveRun && c.runsOnce()
	c.config.marker.Mark(c.ctx, n.layers)
	if n.outer == nil {
		return
	}
	n.outer.Failed.Store(e)
	if e.Fate != policy.NotSent {
		n.outer.Reach()
	}
	n.outer.Retries.Add(int32(min(max(c.attempts-1, 0), math.MaxInt16)))
	if !isRejection(&e.Failure) { // Otherwise the function may be polling.
		n.outer.Arrived.Add(max(n.previous-n.inherited, 0))
		if e.Reason == CallerRetries || c.protocol != Func && c.leftToCaller(e.Code) {
			n.outer.Deferred.Store(true)
		}
	}
	if h.inDoubt != nil {
		n.outer.InDoubt.Store(h.inDoubt)
	}
	c.setUnrepeatable(e.unrepeatable)
}

// countArrival makes later attempts retries, unless this one never arrived.
func (n *nesting) countArrival(fate policy.Fate) {
	if fate != policy.NotSent {
		n.previous = min(n.previous+1, math.MaxInt16)
	}
}

// nested is what the calls inside a failed attempt mean for a retry. unrepeatable says that it
// could run a write twice, and deferred that it is left to this service's caller.
type nested struct{ unrepeatable, deferred bool }

// hearNested adds the retries of the attempt's nested calls to the call's own count, and corrects the
// attempt's fate by what they sent. It learns of them from their error or from the attempt's context.
func (c *Call) hearNested(got *reading) (heard nested) {
	n, retries := &c.nesting, 0
	if got.inner != nil {
		retries, heard.deferred = got.inner.Attempts-1, got.inner.Reason == CallerRetries
	}
	a := n.current
	if n.current = nil; a != nil {
		retries = max(retries, int(a.Retries.Load()))
	}
	c.attempts += max(retries, 0)
	c.history.nestedMark = a != nil && a.AtMostOnce() || got.inner != nil && got.inner.atMostOnce
	if c.protocol != Func {
		if got.Code != codes.Unauthenticated {
			// The attempt after a refresh does not count as a retry, as the server has done no work yet.
			n.countArrival(got.Fate)
		}
		heard.deferred = c.leftToCaller(got.Code)
		return heard
	}

	// A function's own errors, as in polling, say nothing of the services below.
	remote := got.Code == codes.Unavailable || got.Code == codes.DeadlineExceeded || got.Code == codes.ResourceExhausted
	heard.deferred = heard.deferred || remote && !got.asked && c.leftToCaller(got.Code)
	if a == nil {
		return heard
	}
	heard.unrepeatable, heard.deferred = a.Unrepeatable(), heard.deferred || a.Deferred.Load()
	n.previous = min(n.previous+a.Arrived.Load(), math.MaxInt16)
	if write := a.InDoubt.Load(); write != nil {
		c.history.inDoubt = write
	}
	if n.requests != nil {
		got.Fate = n.requests.FateOfAll(&got.Failure, got.inner != nil)
	}
	if heard.unrepeatable || got.Fate == policy.NotSent && a.Reached.Load() {
		got.Fate = policy.FateUnknown
	}
	return heard
}
