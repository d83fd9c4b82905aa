package retry

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/internal/fieldmask"
	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/policy"
)

// Call is the retry engine, stepped by an adapter through one call. Only
// authors of adapters need it:
//
//	var call retry.Call
//	call.Begin(ctx, retrier, &target)
//	defer call.End()
//	for {
//		ctx, err := call.Next()
//		if err != nil {
//			return err
//		}
//		if err = send(ctx); err == nil {
//			call.Succeed()
//			return nil
//		}
//		if err = call.Fail(policy.FromError(err)); err != nil {
//			return err
//		}
//	}
//
// A Call that stays in a local variable allocates nothing on a first success.
// It may be moved by copying, and is not safe for concurrent use.
type Call struct {
	ctx      context.Context
	retrier  *Retrier
	settings *settings
	scope    *scope
	request  Request
	protocol Protocol
	ticket   gate.Ticket

	// attempts counts toward limit; steps indexes the backoff.
	attempts, limit, steps int
	// current is set when the running attempt's context has a scope of its own.
	current  *attempt
	last     policy.Failure
	failedAt time.Time
	wait     time.Duration
	timer    clock.Timer
	// giveUpAt is where MaxElapsed runs out, if it is set.
	giveUpAt time.Time

	timeout, maxTimeout       time.Duration
	watchdog                  *watchdog
	cancelAttempt, cancelCall context.CancelFunc

	mask      *fieldmask.Mask
	badOption error
	actions   *actions
	mark      mark
	streaming bool
	committed bool
	// risky is set while the last failure leaves a repeat unsafe.
	risky bool
}

// Begin starts a call on a zero Call. r may be nil.
func (c *Call) Begin(ctx context.Context, r *Retrier, t *Target) {
	s := scopeOf(ctx)
	c.begin(ctx, r, t, s, s.overrides)
}

func (c *Call) begin(ctx context.Context, r *Retrier, t *Target, s *scope, o *overrides) {
	if r == nil {
		r = unshared
	}
	set := r.settingsFor(t)
	c.ctx, c.retrier, c.settings, c.scope = ctx, r, set, s
	c.protocol, c.request, c.streaming = t.Protocol, t.Request, t.Streaming
	c.limit, c.actions, c.mark, c.mask = set.maxAttempts, &set.actions, set.mark, set.mask
	c.ticket.Host, c.ticket.Verb, c.ticket.Path, c.ticket.Cost = t.Host, t.Verb, t.Method, 1
	c.ticket.Caller, c.ticket.Schedule, c.ticket.Unheld = t.Request, &set.schedule, t.Unheld
	if s.attempt != nil {
		c.limit = min(c.limit, s.attempt.left)
		c.ticket.Within = s.attempt.lease
	}
	if o != plainScope.overrides {
		c.override(o)
	}
	if set.timed || t.AttemptTimeout != 0 {
		c.setTimeouts(t)
	}
	c.ticket.Open(r.gate)
}

func (c *Call) override(o *overrides) {
	c.ticket.Key, c.badOption = o.key, o.err
	c.mark, c.mask = cmp.Or(o.mark, c.mark), cmp.Or(o.mask, c.mask)
	if o.costed {
		c.ticket.Cost = o.cost
	}
	if o.off {
		c.limit, c.ticket.Unheld = 1, true
	}
	if o.overridden != 0 {
		c.actions = new(*c.actions)
	}
	for code := 0; o.overridden>>code != 0; code++ {
		if o.overridden>>code&1 != 0 {
			c.actions[code] = o.actions[code]
		}
	}
}

// Next waits out the backoff and any hold or limit, and returns the context for
// the next attempt. If there is to be none, it returns an [*Error].
func (c *Call) Next() (context.Context, error) {
	if c.badOption != nil {
		return nil, c.reject()
	}
	if c.wait > 0 {
		c.sleep()
	}
	if c.ctx.Err() != nil {
		return nil, c.stop(ContextEnded)
	}
	waited, err := c.ticket.Admit(c.ctx, c.giveUpAt)
	if waited > 0 && c.retrier.observed {
		c.emit(Event{Kind: EventWaited, Wait: waited})
	}
	if err != nil {
		return nil, c.refuse(err)
	}

	c.attempts++
	ctx := c.ctx
	if c.timeout > 0 {
		ctx = c.startTimeout()
	}
	if lease := c.ticket.Lease(); c.attempts > 1 || lease != c.ticket.Within {
		s := c.newScope(ctx, lease)
		ctx, c.current = s, s.attempt
	}
	if c.retrier.observed {
		c.emit(Event{Kind: EventAttempt, Timeout: c.timeout})
	}
	return ctx, nil
}

func (c *Call) newScope(ctx context.Context, lease gate.Lease) *scope {
	s := &attemptScope{}
	s.own.number, s.own.left, s.own.lease = c.attempts, c.limit-c.attempts+1, lease
	if c.attempts == 1 {
		// An unmarked first attempt doesn't limit its inner calls, so nor does this.
		s.own.number, s.own.left = 1, math.MaxInt
		if outer := c.scope.attempt; outer != nil {
			s.own.number, s.own.left = outer.number, outer.left
		}
	}
	s.scope = scope{Context: ctx, overrides: c.scope.overrides, attempt: &s.own}
	return &s.scope
}

// sleep counts the wait from the failure, so closing a response or a slow event
// hook doesn't lengthen it.
func (c *Call) sleep() {
	left := c.wait - c.retrier.clock.Since(c.failedAt)
	c.wait = 0
	switch {
	case left <= 0:
		return
	case c.timer == nil:
		c.timer = c.retrier.clock.NewTimer(left)
	default:
		c.timer.Reset(left)
	}
	select {
	case <-c.timer.C():
	case <-c.ctx.Done():
		c.timer.Stop()
	}
}

// Succeed reports that the attempt succeeded. For a streaming call, its context
// lives until [Call.End].
func (c *Call) Succeed() {
	if c.watchdog != nil {
		c.watchdog.disarm()
	}
	c.ticket.Succeed()
	if c.retrier.observed {
		c.emit(Event{Kind: EventSuccess})
	}
}

// End releases all that the call holds. It may be called more than once.
func (c *Call) End() {
	c.ticket.Close()
	if c.cancelAttempt != nil {
		c.cancelAttempt()
	}
	if c.cancelCall != nil {
		c.cancelCall()
	}
}

// Detach takes the call's contexts out of End's reach, for an answer that is
// read after the adapter returns. The result, which is nil if the call made no
// contexts, releases them and is safe for concurrent use.
func (c *Call) Detach() context.CancelFunc {
	release := joinCancels(c.cancelAttempt, c.cancelCall)
	c.cancelAttempt, c.cancelCall = nil, nil
	return release
}

// Context returns the whole call's context: the caller's, under any Rule.Timeout.
func (c *Call) Context() context.Context { return c.ctx }

// Attempts returns how many attempts have begun.
func (c *Call) Attempts() int { return c.attempts }

// FieldMask returns the mask to send, in the spelling of the fields parameter
// and in that of x-goog-fieldmask. Both are empty if there is none.
func (c *Call) FieldMask() (nested, paths string) {
	if c.mask == nil {
		return "", ""
	}
	return c.mask.Nested, c.mask.Paths
}

// Now returns the time on the Retrier's clock.
func (c *Call) Now() time.Time { return c.retrier.clock.Now() }

// Opened reports that the attempt is a stream that is now open and may idle for
// long, so it no longer counts as in flight.
func (c *Call) Opened() { c.ticket.Release() }

// Withdraw takes back an attempt that met an obstacle which the adapter can
// remove, such as an expired session. The attempt doesn't count, and Next makes
// another without a backoff. If the call may not be repeated, Withdraw does
// nothing and returns false.
func (c *Call) Withdraw(fate policy.Fate) bool {
	if fate != policy.NotSent && (c.limit == 1 || !c.mayRepeat(fate)) {
		return false
	}
	c.ticket.Close()
	c.attempts--
	return true
}

// Commit rules out further attempts: the request can't be replayed, or part of
// the answer has been delivered. Call it before Fail.
func (c *Call) Commit() { c.committed = true }

// Resume readies a call for reporting, with Fail, that its answer broke after
// making progress. The attempts and the backoff start afresh, and ctx, which
// must derive from [Call.Context], replaces the call's context.
func (c *Call) Resume(ctx context.Context) {
	c.ctx, c.attempts, c.steps, c.current, c.committed = ctx, 1, 0, nil, false
	c.startElapsed()
}

func (c *Call) emit(e Event) {
	e.Protocol, e.Target, e.Attempt = c.protocol, cmp.Or(c.ticket.Key, c.ticket.Host), c.attempts
	e.Verb, e.Method = c.ticket.Verb, c.ticket.Path
	c.retrier.emit(c.ctx, e)
}

func joinCancels(a, b context.CancelFunc) context.CancelFunc {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return func() { a(); b() }
}
