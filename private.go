package retry

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/private"
	"github.com/retry/retry/policy"
)

type handle = private.Handle[Call, Target]

// privateEngine implements private.Engine, which documents its methods.
type privateEngine struct{ r *Retrier }

func (e privateEngine) Pass(ctx context.Context, t *Target) (gate.Pass, bool) {
	if e.r.observed || !e.r.settingsFor(t).plain || layer.Of(ctx) != nil || layer.Previous(ctx, nil) > 0 {
		return gate.Pass{}, false
	}
	return e.r.gate.Pass(t.Host)
}

func (privateEngine) Adopt(c *Call) {
	c.attempts = 1
	c.ticket.Adopt()
}

func (e privateEngine) NeedsDetails(c Call, code codes.Code) bool {
	return e.r.classify != nil || c.actions.of[policy.Lookup(code).Code] != policy.Stop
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
