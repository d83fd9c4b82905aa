package retry

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

func (r *Retrier) newGate(cfg *Config) (*gate.Gate, error) {
	return gate.New(gate.Config{
		Hold:       cfg.Hold,
		Limits:     cfg.Limits,
		LimitStore: cfg.LimitStore,
		Budget:     cfg.Budget,
		MaxTargets: cfg.MaxTargets,
		MaxWaiters: cfg.MaxWaiters,
		MaxWait:    r.maxStatedWait,
		Clock:      r.clock,
		OnChange:   r.emitChange,
	})
}

// refuse ends a call that the gate did not admit.
func (c *Call) refuse(ctx context.Context, err error) *Error {
	refusal, ok := errors.AsType[*quota.Refusal](err)
	if !ok {
		return c.leave(ctx, nil)
	}
	if c.history.last.Err == nil {
		c.history.last = failureOf(refusal.Last)
	}
	if ctx.Err() != nil {
		return c.leave(ctx, refusal)
	}
	c.history.last.Wait = cmp.Or(refusal.Wait, c.history.last.Wait)
	switch refusal.Kind {
	case quota.Limited:
		return c.stop(Limited, refusal)
	case quota.TooManyWaiters:
		return c.stop(TooManyWaiters, refusal)
	default:
		return c.stop(Held, refusal)
	}
}

// Learn passes on what a response's headers said is left of a quota. Call it
// before Succeed or Fail.
func (c *Call) Learn(a policy.Allowance) {
	c.ticket.Learn(c.ctx, gate.Allowance{
		Name: a.Name, Limit: a.Limit, Period: a.Period, Remaining: a.Remaining, Reset: a.Reset,
	})
}

// report tells the shared state what a failure shows about the target.
func (c *Call) report(got *reading, action policy.Action) {
	// As in gRPC, a server's word not to retry costs the budget a token too.
	refusedForGood := got.Final && got.inner == nil && (got.Fate == policy.Refused || got.Code == codes.Unavailable)
	outcome := gate.Outcome{Answer: answerOf(&got.Failure), Retryable: action != policy.Stop || refusedForGood}
	switch {
	case got.Code == codes.Canceled || got.inner != nil && got.inner.Err == nil || c.ctx.Err() != nil && got.Fate != policy.Refused:
		outcome.Signal, outcome.Retryable = gate.Silent, false
	case action == policy.Stop || got.Wait > c.retrier.maxStatedWait:
		// Each caller should get such an answer for itself, and at once.
		outcome.Signal = gate.Served
	case got.Code == codes.ResourceExhausted:
		outcome.Signal = gate.Throttled
	case got.Code == codes.DeadlineExceeded:
		outcome.Signal = gate.TimedOut
	case got.Code == codes.Unavailable || got.Unrecognized:
		outcome.Signal = gate.Down
	}
	c.ticket.Fail(c.ctx, &outcome)
}

// answerOf is what callers may know of each other's failures: never an error's text or a body.
func answerOf(f *policy.Failure) quota.Answer {
	return quota.Answer{
		Code: uint32(f.Code), HTTPStatus: f.HTTPStatus, Wait: f.Wait,
		Quota: f.Quota.Name, Limit: f.Quota.Limit, Period: f.Quota.Period,
	}
}

func failureOf(a quota.Answer) policy.Failure {
	return policy.Failure{
		Code: codes.Code(a.Code), HTTPStatus: a.HTTPStatus, Wait: a.Wait, Fate: policy.NotSent,
		Quota: policy.Quota{Name: a.Quota, Limit: a.Limit, Period: a.Period},
	}
}

func (r *Retrier) emitChange(c gate.Change) {
	if !r.observed {
		return
	}
	e := Event{Target: c.Target, Verb: c.Verb, Method: c.Prefix, Wait: c.Lasted}
	switch c.Kind {
	case gate.HoldStarted:
		e.Kind, e.Failure = EventHoldStart, failureOf(c.Last)
	case gate.HoldEnded:
		e.Kind = EventHoldEnd
	case gate.StoreFailed:
		e.Kind, e.Failure.Err = EventStoreDown, c.Err
	case gate.StoreRecovered:
		e.Kind = EventStoreUp
	}
	r.emit(context.Background(), e)
}
