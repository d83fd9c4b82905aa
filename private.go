package retry

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

type handle = private.Handle[Call]

// privateEngine implements private.Engine, which documents its methods.
type privateEngine struct{ r *Retrier }

func (e privateEngine) Pass(ctx context.Context, verb, host, method string) (private.Pass, bool) {
	config := e.r.config()
	return config.pass(ctx, config.settingsFor(protocolOf(verb), verb, host, method), verb, host, method)
}

func (privateEngine) Adopt(ctx context.Context, pass private.Pass, verb, host, method string, request private.Request) (c Call) {
	c.adopt(ctx, pass, &Target{Protocol: protocolOf(verb), Verb: verb, Host: host, Method: method, Request: request, Streaming: verb != ""})
	return c
}

func (privateEngine) Reject(ctx context.Context, pass private.Pass, code codes.Code) bool {
	config := pass.Policy.(*compiled)
	if config.customized || !rejects(code) || code == codes.Unauthenticated && config.refresh != nil || ctx.Err() != nil || !pass.Fail(code) {
		return false
	}
	config.marker.Mark(ctx, nil)
	return true
}

func (privateEngine) Rejection(f policy.Failure, grpc bool) error {
	return &Error{Failure: delivery.Explain(f), Attempts: 1, Reason: NotRetryable, final: NotRetryable, grpc: grpc}
}

func protocolOf(verb string) Protocol {
	if verb == "" {
		return GRPC
	}
	return HTTP
}

func (e privateEngine) Now() time.Time { return e.r.config().clock.Now() }

func (privateEngine) NeedsDetails(c Call, code codes.Code) bool {
	return c.config.classify != nil || c.config.refresh != nil && code == codes.Unauthenticated || c.actions.of[policy.Lookup(code).Code] != policy.Stop
}

func (privateEngine) Detach(c Call) (Call, context.CancelFunc) {
	release := joinCancels(c.cancelAttempt, c.cancelCall)
	c.cancelAttempt, c.cancelCall = nil, nil
	return c, release
}

func (privateEngine) Opened(c *Call) { c.ticket.Release() }

func (privateEngine) Withdraw(c *Call, fate policy.Fate) bool {
	if fate != policy.NotSent && (c.limit == 1 || !c.Repeats(fate)) {
		return false
	}
	c.ticket.Close()
	c.attempts--
	return true
}

func (privateEngine) AtMaxTimeout(c *Call) bool {
	return c.timedOut() && (c.timeout == c.maxTimeout || c.timer.atLimit)
}

func (e privateEngine) Sleep(ctx context.Context, retries int, stated time.Duration) bool {
	var s sleeper
	config := e.r.config()
	s.sleep(ctx, config.clock, max(config.settings.backoff.Delay(retries, config.rand()), stated))
	return ctx.Err() == nil
}

// Observe gives otelretry every event, whatever an update does to Config.OnEvent.
// It must come before the first call.
func (e privateEngine) Observe(metrics func(context.Context, Event)) {
	config := e.r.config()
	config.metrics, config.observed = metrics, true
}
