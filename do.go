package retry

import (
	"cmp"
	"context"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

// Do calls fn until it returns nil or a retry can't help, and then returns nil
// or an [*Error]. Calling Do declares fn safe to repeat, so it also retries an
// error that it knows nothing about; return [Permanent] to stop.
//
// There is one exception. If fn makes a write through one of this library's
// adapters, with the context that it is given, and that write fails in a way that
// leaves it in doubt, Do stops whatever error fn returns. The option [Idempotent]
// lifts that.
//
// Unless given [Using], Do has the default policy and shares nothing.
func Do(ctx context.Context, fn func(ctx context.Context) error, opts ...Option) error {
	return (*Retrier)(nil).Do(ctx, fn, opts...)
}

// Do is the function [Do] with r's policy and shared state.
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

// start is apart from Do so that a first success needs no room on the stack for a Call.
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

// DoValue is [Do] for a function with a result. It returns the last attempt's.
func DoValue[T any](ctx context.Context, fn func(ctx context.Context) (T, error), opts ...Option) (T, error) {
	var value T
	err := Do(ctx, func(ctx context.Context) (err error) {
		value, err = fn(ctx)
		return err
	}, opts...)
	return value, err
}

// DoHedged is [DoValue] for a function that may run beside itself. When an
// attempt has taken Config.HedgeAfter, a second one starts; the first success
// wins, and the other's context is cancelled and its result dropped.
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
