package retry

import (
	"cmp"
	"context"
	"time"

	"github.com/retry/retry/internal/fieldmask"
	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// Call makes the retry decisions for one call. You need it only to write an adapter for a new
// protocol. The adapter makes the attempts, and steps the Call between them:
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
// The call counts as a write unless [Target.Request] says otherwise. If the adapter knows what
// became of an attempt, such as that it was never sent, it should set the Failure's Fate.
//
// A Call that stays in a local variable allocates nothing on a first success. It may be moved by
// copying, and is not safe for concurrent use.
type Call struct {
	ctx      context.Context
	config   *compiled
	settings *settings
	request  Request
	protocol Protocol
	ticket   gate.Ticket

	mask      *fieldmask.Mask
	badOption error
	actions   *actions
	mark      mark
	// known caches the call's effect. Write may change once more of the body is seen.
	known policy.Effect
	// deciding is set from Fail until the next attempt. A request's body can show
	// nothing new in that time, so knownWrite saves reading it again.
	deciding, knownWrite bool

	streaming bool
	committed bool
	// off says that the user wants one attempt, whatever happens.
	off bool

	// attempts have been made, and limit may be. granted is how much of limit was
	// added for probes and refreshes. steps is the position in the backoff.
	attempts, limit, granted, steps int
	// giveUpAt is where MaxElapsed runs out, if it is set.
	giveUpAt    time.Time
	history     history
	nesting     nesting
	credentials credentials

	// The next attempt is due wait after failedAt.
	failedAt time.Time
	wait     quota.Wait
	// delayed adds up the waits since the attempts started afresh.
	delayed time.Duration
	sleeper sleeper

	timeout, maxTimeout       time.Duration
	timer                     *attemptTimer
	cancelAttempt, cancelCall context.CancelFunc
}

// Begin starts a call on a zero Call. If r is nil, the call has the default Config and shares nothing.
func (c *Call) Begin(ctx context.Context, r *Retrier, t *Target) {
	s := layer.Of(ctx)
	c.begin(ctx, r.config(), t, s, overridesOf(s))
}

func (c *Call) begin(ctx context.Context, r *compiled, t *Target, s *layer.Context, o *overrides) {
	set := r.settingsFor(t.Protocol, t.Verb, t.Host, t.Method)
	c.ctx, c.config, c.settings = ctx, r, set
	c.protocol, c.request, c.streaming = t.Protocol, t.Request, t.Streaming
	c.limit, c.actions, c.mark, c.mask = set.maxAttempts, &set.actions, set.mark, set.mask
	c.ticket.Host, c.ticket.Verb, c.ticket.Path, c.ticket.Cost = t.Host, t.Verb, t.Method, 1
	c.ticket.Protocol = string(t.Protocol)
	c.ticket.Credentials, c.ticket.Schedule, c.ticket.Unheld = t.Request, &set.schedule, t.Unheld
	c.nest(s)
	if o != noOverrides {
		c.override(o)
	}
	if set.timed || t.AttemptTimeout != 0 {
		c.setTimeouts(t)
	}
	c.ticket.Open(r.gate, r.gateSettings)
}

func (c *Call) override(o *overrides) {
	c.ticket.Key, c.badOption = o.key, o.err
	c.mark, c.mask = cmp.Or(o.mark, c.mark), cmp.Or(o.mask, c.mask)
	if o.costed {
		c.ticket.Cost = o.cost
	}
	if o.off {
		c.limit, c.off, c.ticket.Unheld = 1, true, true
	}
	if o.actions.chosen != 0 {
		c.actions = c.actions.under(&o.actions)
	}
}

// pass reports whether a first attempt can be sent without a Call, which is the fast path for a success.
func (r *compiled) pass(ctx context.Context, set *settings, verb, host, method string) (pass private.Pass, ok bool) {
	if r.observed || !set.plain || layer.Of(ctx) != nil || layer.Previous(ctx, nil) > 0 {
		return pass, false
	}
	if pass.Policy = r; r.refresh != nil {
		pass.Refreshes = r.refreshes.Ended()
	}
	pass.Pass, ok = r.gate.Pass(verb, host, method)
	return pass, ok
}

// adopt is Begin for a call whose first attempt was made with pass.
func (c *Call) adopt(ctx context.Context, pass private.Pass, t *Target) {
	c.begin(ctx, pass.Policy.(*compiled), t, nil, noOverrides)
	c.attempts, c.credentials.sentAfter = 1, pass.Refreshes
	c.ticket.Adopt()
}

// Next waits out the backoff and any hold or limit, and returns the context for
// the next attempt. If there is to be none, it returns an [*Error].
func (c *Call) Next() (context.Context, error) {
	if c.badOption != nil {
		return nil, c.reject()
	}
	if err := c.awaitTurn(); err != nil {
		return nil, err
	}
	c.attempts++
	c.deciding, c.knownWrite = false, false
	if c.config.refresh != nil {
		c.credentials.sentAfter = c.config.refreshes.Ended()
	}
	ctx := c.ctx
	if c.timeout > 0 {
		ctx = c.startTimeout()
	}
	ctx = c.enterAttempt(ctx)
	if c.config.observed {
		c.emit(Event{Kind: EventAttempt, Timeout: c.timeout})
	}
	return ctx, nil
}

// Succeed reports that the attempt succeeded. For a streaming call, its context
// lives until [Call.End].
func (c *Call) Succeed() {
	if c.timer != nil {
		c.timer.stop()
	}
	c.ticket.Succeed(c.ctx)
	if c.nesting.outer != nil {
		c.tellOfSuccess()
	}
	if c.config.observed {
		c.emit(Event{Kind: EventSuccess})
	}
}

// End releases all that the call holds. It may be called more than once.
func (c *Call) End() {
	if c.cancelAttempt != nil {
		c.cancelAttempt()
	}
	if c.cancelCall != nil {
		c.cancelCall()
	}
	c.ticket.Close()
}

// Context returns the whole call's context: the caller's, under any Rule.Timeout.
func (c *Call) Context() context.Context { return c.ctx }

// Now returns the time on the Retrier's clock.
func (c *Call) Now() time.Time { return c.config.clock.Now() }

// FieldMask returns the mask to send, in the spelling of the fields parameter
// and in that of x-goog-fieldmask. Both are empty if there is none.
func (c *Call) FieldMask() (nested, paths string) {
	if c.mask == nil {
		return "", ""
	}
	return c.mask.Nested, c.mask.Paths
}

// Commit rules out further attempts. Call it before Fail if the request can't be sent again, or if
// part of the answer has reached the caller.
func (c *Call) Commit() { c.committed = true }

// Resume lets a call go on after its answer broke off part way, as a download may. Call it before
// reporting the break with Fail. It undoes Commit, and resets the attempts, the backoff and
// MaxElapsed. ctx replaces the call's context, and must derive from [Call.Context].
func (c *Call) Resume(ctx context.Context) {
	c.ctx, c.committed = ctx, false
	c.nesting.current, c.nesting.resumed, c.nesting.previous = nil, true, 0
	c.startAfresh()
	c.startElapsed()
}

func (c *Call) emit(e Event) {
	e.Protocol, e.Target, e.Attempt = c.protocol, cmp.Or(c.ticket.Key, c.ticket.Host), c.attempts
	e.Verb, e.Method = c.ticket.Verb, c.ticket.Path
	c.config.emit(c.ctx, e)
}

// Previous returns how many earlier attempts may have reached a server, counting those of outer
// layers and of the services that called this one. Unless it is 0, the adapter should send it in
// the header grpc-previous-rpc-attempts.
func (c *Call) Previous() int { return int(c.nesting.previous) }

// Repeats reports whether it is safe to repeat the call after an attempt with this fate. If that is
// so for [policy.FateUnknown], the call is idempotent, and the adapter need not find out what
// became of an attempt.
func (c *Call) Repeats(fate policy.Fate) bool {
	switch {
	case fate == policy.NotSent:
		return true
	case c.mark != unmarked:
		return c.mark == markIdempotent
	}
	return fate == policy.Refused || c.effect() != policy.Write
}

// effect treats a function as a read, since calling Do declares it safe to repeat.
func (c *Call) effect() policy.Effect {
	switch {
	case c.known != policy.Write, c.knownWrite:
		return c.known
	case c.request != nil && c.protocol == HTTP:
		c.known = c.request.Effect(c.ticket.Path) // It may have to read the body.
		c.knownWrite = c.deciding && c.known == policy.Write
		return c.known
	case c.request != nil:
		return c.request.Effect(c.ticket.Path)
	case c.protocol == Func:
		return policy.Read
	}
	return policy.Write
}
