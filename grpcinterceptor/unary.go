package grpcinterceptor

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// Unary returns an interceptor that retries unary calls, and hedges idempotent
// ones if the policy sets HedgeAfter. Interceptors after it in the chain run
// for each attempt.
func Unary(opts ...Option) grpc.UnaryClientInterceptor {
	i := newInterceptor(opts)
	idle := &sync.Pool{New: func() any { return newUnary(i) }}
	return func(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, invoker grpc.UnaryInvoker, opts ...grpc.CallOption) error {
		u := idle.Get().(*unary)
		u.opts = opts
		err := u.run(ctx, &invocation{method, req, reply, cc, invoker})
		if !isPlain(opts) {
			u.report(opts)
			announce(opts, err)
		}
		// After a failure, an inner interceptor may have left its attempt running.
		if err == nil {
			u.opts, u.evidence = nil, evidence{}
			idle.Put(u)
		}
		return err
	}
}

// invocation is the arguments of a unary call.
type invocation struct {
	method     string
	req, reply any
	cc         *grpc.ClientConn
	invoker    grpc.UnaryInvoker
}

// unary is the part of a call that has to be on the heap, kept for the next call.
type unary struct {
	request
	evidence
	onFinish grpc.CallOption
	// plain is the options for a stub's call that has none of its own. It
	// never changes, as an inner interceptor may keep it.
	plain        []grpc.CallOption
	target, host string
}

func newUnary(i *interceptor) *unary {
	u := &unary{request: request{interceptor: i}}
	u.onFinish = grpc.OnFinish(u.finish)
	u.plain = u.options([]grpc.CallOption{grpc.StaticMethod()}, u.onFinish)
	return u
}

func isPlain(opts []grpc.CallOption) bool {
	if len(opts) != 1 {
		return len(opts) == 0
	}
	_, static := opts[0].(grpc.StaticMethodCallOption)
	return static
}

func (u *unary) run(ctx context.Context, in *invocation) error {
	if target := targetOf(in.cc); target != u.target {
		u.target, u.host = target, hostOf(target)
	}
	var opts []grpc.CallOption
	if isPlain(u.opts) {
		opts = u.plain[1-len(u.opts):]
	} else {
		opts = u.options(u.opts, u.onFinish)
	}

	var call retry.Call
	call.Begin(ctx, u.interceptor.retrier, &retry.Target{Protocol: retry.GRPC, Host: u.host, Method: in.method, Request: &u.request})
	defer call.End()
	_, mask := call.FieldMask()
	for {
		ctx, err := call.Next()
		if err != nil {
			return err
		}
		previous := call.Attempts() - 1
		if previous > 0 {
			u.evidence = evidence{}
			reset(in.reply)
		}
		if call.Hedged() && asMessage(in.reply) != nil {
			err = u.race(ctx, &call, *in)
		} else {
			if previous > 0 || mask != "" {
				ctx = withMetadata(ctx, previous, mask)
			}
			err = in.invoker(ctx, in.method, in.req, in.reply, in.cc, opts...)
		}
		if err == nil {
			call.Succeed()
			return nil
		}
		if err = call.Fail(u.describe(err, in.cc)); err != nil {
			return err
		}
	}
}

// entrant is one of the attempts in a race, which share nothing that they write.
type entrant struct {
	evidence
	// reply is nil for the first attempt, which writes to the caller's.
	reply message
}

// race makes a hedged attempt, and leaves the winner's reply and evidence where
// a plain attempt would.
func (u *unary) race(ctx context.Context, call *retry.Call, in invocation) error {
	var started atomic.Int64
	earlier, callers := call.Attempts()-1, u.opts
	_, mask := call.FieldMask()
	like := blank(asMessage(in.reply)) // The first attempt will be writing to the reply itself.

	winner, failure := retry.Race(ctx, call, func(ctx context.Context) (*entrant, *policy.Failure) {
		e, reply := &entrant{}, in.reply
		hedges := int(started.Add(1)) - 1
		if hedges > 0 {
			e.reply = blank(like)
			reply = e.reply
		}
		ctx = withMetadata(ctx, earlier+hedges, mask)
		if err := in.invoker(ctx, in.method, in.req, reply, in.cc, e.options(callers, grpc.OnFinish(e.finish))...); err != nil {
			return e, new(e.describe(err, in.cc))
		}
		return e, nil
	}, nil)

	// Race has waited for the losers.
	u.evidence = winner.evidence
	if failure != nil {
		return failure.Err
	}
	if winner.reply != nil {
		move(asMessage(in.reply), winner.reply)
	}
	return nil
}
