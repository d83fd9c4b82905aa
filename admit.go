package retry

import (
	"cmp"
	"context"
	"errors"
	"math"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/hold"
	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// refuse ends a call that the gate did not admit.
func (c *Call) refuse(ctx context.Context, err error) *Error {
	refusal, ok := errors.AsType[*quota.Refusal](err)
	if !ok {
		return c.leave(ctx, nil)
	}
	if c.history.last.Err == nil {
		c.history.last = refusal.Last
	}
	if ctx.Err() != nil {
		return c.leave(ctx, refusal)
	}
	c.history.last.Wait = cmp.Or(refusal.Wait, c.history.last.Wait)
	switch refusal.Kind {
	case quota.Limited:
		if refusal.Cost > 0 {
			c.history.last.Advice = "Split the call, or raise the limit's Count"
		} else if refusal.Wait > c.config.maxStatedWait && c.hasTimeFor(refusal.Wait) {
			c.history.last.Advice = "Raise MaxStatedWait if calls should wait that long"
		}
		return c.stop(Limited, refusal)
	case quota.TooManyWaiters:
		return c.stop(TooManyWaiters, refusal)
	default:
		return c.stop(Held, refusal)
	}
}

// Learn tells the Retrier what a response's headers say is left of a quota, so that later calls
// keep to it. Call it before Succeed or Fail.
func (c *Call) Learn(a policy.Allowance) {
	c.ticket.Learn(c.ctx, a)
}

// report tells the target's hold, budget and counters about a failure.
func (c *Call) report(got *reading, action policy.Action) {
	// As in gRPC, a server's word not to retry costs the budget a token too.
	refusedForGood := got.Final && got.inner == nil && (got.Fate == policy.Refused || got.Code == codes.Unavailable)
	signal, retryable := hold.Served, action != policy.Stop || refusedForGood
	switch {
	case got.Code == codes.Canceled || got.inner != nil && got.inner.Err == nil || c.ctx.Err() != nil && got.Fate != policy.Refused:
		signal, retryable = hold.Silent, false
	case action == policy.Stop || got.Wait > c.config.maxStatedWait:
		// Start no hold on such an answer: each caller should get it for itself, and at once.
		signal = hold.Served
	case got.Code == codes.ResourceExhausted:
		signal = hold.Throttled
	case got.Code == codes.DeadlineExceeded:
		signal = hold.TimedOut
	case got.Code == codes.Unavailable || got.Unrecognized:
		signal = hold.Down
	}
	if signal.Failed() && c.ticket.Probing() {
		c.forgiveProbe()
	}
	c.ticket.Fail(c.ctx, &got.Failure, signal, retryable)
}

// forgiveProbe gives back an attempt that a hold used as its probe, so that the call neither gives
// up sooner nor backs off for longer. A call limited to one attempt still gets only one.
func (c *Call) forgiveProbe() {
	if c.limit > 1 {
		c.grantAttempt()
	}
	c.steps = max(c.steps-1, 0)
}

// grantAttempt allows one more attempt, until the count starts afresh.
func (c *Call) grantAttempt() {
	if c.limit < math.MaxInt {
		more := max(c.attempts-c.limit, 0) + 1
		c.limit, c.granted = c.limit+more, c.granted+more
	}
}

// gateObserver turns changes in the shared state into events.
type gateObserver struct{ r *Retrier }

func (o gateObserver) HoldStarted(target, verb, prefix string, last policy.Failure) {
	o.observe(context.Background(), Event{Kind: EventHoldStart, Target: target, Verb: verb, Method: prefix, Failure: last})
}

func (o gateObserver) HoldEnded(target, verb, prefix string, lasted time.Duration) {
	o.observe(context.Background(), Event{Kind: EventHoldEnd, Target: target, Verb: verb, Method: prefix, Wait: lasted})
}

func (o gateObserver) StoreChanged(err error) {
	if err == nil {
		o.observe(context.Background(), Event{Kind: EventStoreUp})
	} else {
		o.observe(context.Background(), Event{Kind: EventStoreDown, Failure: policy.Failure{Err: err}})
	}
}

func (o gateObserver) WaitStarted(ctx context.Context, who wait.Who, w quota.Wait) {
	o.observe(ctx, Event{
		Kind: EventWait, Protocol: Protocol(who.Protocol), Target: who.Target, Verb: who.Verb, Method: who.Path,
		Attempt: who.Attempts, Wait: w.Left, For: w,
	})
}

func (o gateObserver) observe(ctx context.Context, e Event) {
	if config := o.r.config(); config.observed {
		config.emit(ctx, e)
	}
}
