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
	"github.com/retry/retry/quota"
)

// credentials is what a call knows of Config.Refresh.
type credentials struct {
	// sentAfter is how many refreshes had ended when the running attempt began.
	sentAfter uint64
	// run is the latest refresh that the call has joined. own says that it was for this call's
	// account, and not another's.
	run *refresh.Run
	own bool
	// refreshed says that the call has had its one more attempt.
	refreshed bool
}

// refreshes reports whether this call's Retrier has a Refresh, and the call is not part of it.
func (c *Call) refreshes() bool {
	return c.config.refresh != nil && !overridesOf(c.nesting.layers).refreshing
}

// refreshFor starts or joins a refresh if the server has rejected the attempt's
// credential. It reports whether it has scheduled another attempt to follow that.
func (c *Call) refreshFor(got *reading, below nested) bool {
	if got.Code != codes.Unauthenticated || got.Fate == policy.NotSent || !c.refreshes() || c.ctx.Err() != nil || got.ended == RefreshFailed {
		return false
	}
	known := &c.credentials
	if known.refreshed && known.own || got.inner != nil && got.inner.refreshed {
		if known.refreshed {
			known.run.DidNotHelp()
		}
		c.history.rejectedAgain = true
		c.history.last.Cause, c.history.last.Advice = "The credential was rejected again after a refresh", "Check that Config.Refresh replaces the credential that is sent"
		return false
	}
	next := quota.Wait{Reason: quota.WaitRefresh}
	if known.run != nil && !known.refreshed {
		next.Left = c.nextWait(0) // Back off, or a stream that is rejected after each message would loop at full speed.
	}
	// Start a refresh even if this call can't be repeated. Otherwise a program that makes only such
	// calls would never get a new credential.
	c.joinRefresh(known.refreshed)

	// A 401 that is the server's own whole answer shows that a write did not run.
	safe := c.Repeats(policy.FateUnknown) || got.Answered && c.Repeats(policy.Refused)
	if !safe || below.unrepeatable || c.committed || c.off || got.ended != "" && got.ended != NotRetryable || errors.As(got.Err, new(*permanentError)) {
		return false
	}
	known.refreshed, c.history.unsafe = true, false
	c.grantAttempt()
	c.schedule(EventRetry, next, &got.Failure)
	return true
}

func (c *Call) joinRefresh(own bool) {
	known := &c.credentials
	rejection := refresh.Rejection{Account: c.ticket.Key, SentAfter: known.sentAfter, Own: own}
	if c.request != nil {
		rejection.Account += " " + c.request.Credential(c.ctx)
	}
	// The refresh gets the caller's context values, but not its options or its attempt. It skips
	// InFlight caps, which the calls that are waiting for it may have filled.
	ctx := &layer.Context{
		Context: context.WithoutCancel(c.ctx),
		Options: &overrides{refreshing: true},
		Attempt: &layer.Attempt{Lease: c.ticket.Within.Uncapped(), Number: 1, Left: math.MaxInt},
	}
	known.run, known.own = c.config.refreshes.Join(ctx, rejection, c.config.refresh)
}

// awaitRefresh waits for the refresh that the call has joined. If ctx ends first it returns nil,
// and the caller notices.
func (c *Call) awaitRefresh(ctx context.Context) error {
	var outOfTime chan struct{}
	if !c.giveUpAt.IsZero() {
		// This is a timeout and not a wait, so it uses AfterFunc, which retrytest's clock does not skip.
		expired := make(chan struct{})
		defer c.config.clock.AfterFunc(c.giveUpAt.Sub(c.Now()), func() { close(expired) }).Stop()
		outOfTime = expired
	}
	for known := &c.credentials; ; c.joinRefresh(true) {
		select {
		case <-ctx.Done():
			return nil
		case <-outOfTime:
			return c.stop(OutOfTime)
		case <-known.run.Done():
		}
		switch err := known.run.Err(); {
		case err == nil:
			return nil
		case known.own: // If it was another account's, try one for this account.
			return c.stop(RefreshFailed, fmt.Errorf("the credential could not be refreshed: %w", err))
		}
	}
}
