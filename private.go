package retry

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

type handle = private.Handle[Call]

// privateEngine implements private.Engine, which documents its methods.
type privateEngine struct{ r *Retrier }

func (e privateEngine) Pass(ctx context.Context, verb, host, method string) (gate.Pass, bool) {
	protocol := HTTP
	if verb == "" {
		protocol = GRPC
	}
	return e.r.pass(ctx, e.r.settingsFor(protocol, verb, host, method), verb, host, method)
}

func (privateEngine) Adopt(c Call) Call {
	c.adopt()
	return c
}

func (e privateEngine) NeedsDetails(c Call, code codes.Code) bool {
	return e.r.classify != nil || e.r.refresh != nil && code == codes.Unauthenticated || c.actions.of[policy.Lookup(code).Code] != policy.Stop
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
	s.sleep(ctx, e.r.clock, max(e.r.settings.backoff.Delay(retries, e.r.rand()), stated))
	return ctx.Err() == nil
}
