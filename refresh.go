package retry

import (
	"context"
	"errors"
	"fmt"
	"math"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/refresh"
	"github.com/retry/retry/policy"
)

// credentials is what a call knows of Config.Refresh.
type credentials struct {
	// sentAfter is how many refreshes had ended when the running attempt began.
	sentAfter uint64
	// pending is the refresh that the next attempt waits for.
	pending *refresh.Run
	// refreshed says that the call has had its one more attempt.
	refreshed bool
}

// refreshes reports whether this call's Retrier has a Refresh, and the call is not part of it.
func (c *Call) refreshes() bool {
	return c.config.refresh != nil && !overridesOf(c.nesting.scope).refreshing
}

// refreshFor starts or joins a refresh if the server has rejected the attempt's
// credential. It reports whether another attempt is to follow that.
func (c *Call) refreshFor(got *reading, below nested) bool {
	if got.Code != codes.Unauthenticated || got.Fate == policy.NotSent || !c.refreshes() || c.ctx.Err() != nil {
		return false
	}
	if c.credentials.refreshed || got.inner != nil && got.inner.refreshed {
		c.credentials.refreshed = true
		c.history.last.Cause, c.history.last.Advice = "The credential was rejected again after a refresh", "Check that Config.Refresh replaces the credential that is sent"
		return false
	}
	var credential string
	if c.request != nil {
		credential = c.request.Credential(c.ctx)
	}
	// Even a call that can't go again starts one, or such calls would fail for ever.
	run := c.config.refreshes.Join(c.refreshContext(), credential, c.credentials.sentAfter, c.config.refresh)

	// A 401 that is the server's own whole answer shows that a write did not run.
	safe := c.Repeats(policy.FateUnknown) || got.Answered && c.Repeats(policy.Refused)
	if !safe || below.unrepeatable || c.committed || c.off || got.ended != "" && got.ended != NotRetryable || errors.As(got.Err, new(*permanentError)) {
		return false
	}
	c.credentials.pending, c.credentials.refreshed = run, true
	c.history.unsafe = false
	if c.limit < math.MaxInt {
		c.limit = max(c.limit, c.attempts) + 1
	}
	return true
}

// refreshContext has the caller's values, but none of its options or its place
// among layers. It keeps only the lease, so that it does not wait for its own caller.
func (c *Call) refreshContext() context.Context {
	return &layer.Scope{
		Context: context.WithoutCancel(c.ctx),
		Options: &overrides{refreshing: true},
		Attempt: &layer.Attempt{Lease: c.ticket.Within, Number: 1, Left: math.MaxInt},
	}
}

// awaitRefresh returns nil if ctx ends first.
func (c *Call) awaitRefresh(ctx context.Context) error {
	run := c.credentials.pending
	c.credentials.pending = nil
	if err := run.Wait(ctx); err != nil {
		return c.stop(RefreshFailed, fmt.Errorf("the credential could not be refreshed: %w", err))
	}
	return nil
}
