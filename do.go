package retry

import (
	"cmp"
	"context"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

// Do calls fn until it returns nil, a retry can't help, or the attempts or the time run out. It
// returns nil or an [*Error].
//
// Passing fn to Do declares it safe to repeat, so an error of no known kind is retried too. To
// stop, return the error wrapped in [Permanent].
//
// There is one exception. fn may send a write through one of this library's adapters, with the
// context that it is given. If that write fails and may have run, Do stops, whatever error fn
// returns. Pass [Idempotent] to retry even then.
//
// Do uses the default [Config] and shares nothing with other calls, unless it is given [Using].
func Do(ctx context.Context, fn func(ctx context.Context) error, opts ...Option) error {
	return (*Retrier)(nil).Do(ctx, fn, opts...)
}

// Do is the function [Do] with r's Config, holds, limits and budget.
func (r *Retrier) Do(ctx context.Context, fn func(ctx context.Context) error, opts ...Option) error {
	if len(opts) == 0 && ctx.Err() == nil {
		config := r.config()
		if set := config.settingsFor(Func, "", "", ""); set.mark == unmarked {
			if pass, ok := config.pass(ctx, set, "", "", ""); ok {
				first := &layer.FirstAttempt{Context: ctx}
				if err := fn(first); err != nil || pass.NeedsTicket() {
					return takeOver(ctx, fn, pass, first, err)
				}
				return nil
			}
		}
	}
	return r.start(ctx, fn, opts)
}

// start is separate from Do so that a first success needs no room on the stack for a Call.
func (r *Retrier) start(ctx context.Context, fn func(ctx context.Context) error, opts []Option) error {
	var call Call
	call.beginFunc(ctx, r, opts)
	return loop(&call, fn, false, nil)
}

// takeOver goes on from a first attempt that was made with pass, and gave err.
func takeOver(ctx context.Context, fn func(ctx context.Context) error, pass private.Pass, first *layer.FirstAttempt, err error) error {
	var call Call
	call.adopt(ctx, pass, &Target{Protocol: Func})
	call.nesting.current = first.Attempt()
	return loop(&call, fn, true, err)
}

// loop runs fn until the call ends. made says that an attempt has been made, and gave err.
func loop(call *Call, fn func(ctx context.Context) error, made bool, err error) error {
	defer call.End()
	for ; ; made = false {
		if !made {
			attemptCtx, stopped := call.Next()
			if stopped != nil {
				return stopped
			}
			err = fn(attemptCtx)
		}
		if err == nil {
			call.Succeed()
			return nil
		}
		if err = call.Fail(policy.FromError(err)); err != nil {
			return err
		}
	}
}

// DoValue is [Do] for a function with a result. It returns the result of the last attempt, even if
// that failed.
func DoValue[T any](ctx context.Context, fn func(ctx context.Context) (T, error), opts ...Option) (T, error) {
	var value T
	err := Do(ctx, func(ctx context.Context) (err error) {
		value, err = fn(ctx)
		return err
	}, opts...)
	return value, err
}

// DoHedged is [DoValue] for a function that is safe to run concurrently with itself. When an
// attempt has taken [Config.HedgeAfter], a second one starts. The first success wins; the other
// attempt's context is cancelled, and its result is dropped. Pass [Using] with a Retrier that sets
// HedgeAfter, as the default is no hedging.
func DoHedged[T any](ctx context.Context, fn func(ctx context.Context) (T, error), opts ...Option) (T, error) {
	try := func(ctx context.Context) (T, *policy.Failure) {
		value, err := fn(ctx)
		if err != nil {
			return value, new(policy.FromError(err))
		}
		return value, nil
	}
	var (
		call    Call
		value   T
		failure *policy.Failure
	)
	call.beginFunc(ctx, nil, opts)
	defer call.End()
	for {
		attemptCtx, err := call.Next()
		if err != nil {
			return value, err
		}
		if value, failure = Race(attemptCtx, &call, try, nil); failure == nil {
			call.Succeed()
			return value, nil
		}
		if err = call.Fail(*failure); err != nil {
			return value, err
		}
	}
}

func (c *Call) beginFunc(ctx context.Context, r *Retrier, opts []Option) {
	s := layer.Of(ctx)
	o := overridesOf(s)
	if len(opts) > 0 {
		applied := o.apply(opts)
		o = &applied
	}
	c.begin(ctx, cmp.Or(r, o.retrier).config(), &Target{Protocol: Func, Method: o.method}, s, o)
}
