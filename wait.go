package retry

import (
	"context"
	"sync"
	"time"

	"github.com/retry/retry/clock"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// awaitTurn waits out the backoff, and then any hold or limit.
func (c *Call) awaitTurn() error {
	ctx := c.ctx
	if c.protocol == HTTP {
		if request, ok := c.request.(abortable); ok && request.Aborted() != nil {
			abort := &abortContext{Context: ctx, aborted: request.Aborted()}
			defer abort.release()
			ctx = abort
		}
	}
	if c.wait.Reason != "" {
		if err := c.awaitScheduled(ctx); err != nil {
			return err
		}
	}
	if c.attempts > 0 && c.attempts+1 == c.limit && c.history.last.Fate == policy.NotSent {
		c.awaitChannel(ctx)
	}
	if ctx.Err() != nil {
		return c.leave(ctx, nil)
	}
	err := c.admit(ctx)
	if err == nil {
		return nil
	}
	if c.ticket.Outwaited(err) && c.awaitChannel(ctx) {
		c.ticket.Restart()
		if err = c.admit(ctx); err == nil {
			return nil
		}
	}
	return c.refuse(ctx, err)
}

func (c *Call) admit(ctx context.Context) error {
	waited, err := c.ticket.Admit(ctx, c.giveUpAt, c.attempts)
	if c.delayed += waited; waited > 0 && c.config.observed {
		c.emit(Event{Kind: EventWaited, Wait: waited})
	}
	return err
}

// schedule sets the wait before the next attempt, and reports it as an event.
func (c *Call) schedule(kind EventKind, w quota.Wait, f *policy.Failure) {
	c.failedAt, c.wait = c.Now(), w
	if c.config.observed {
		c.emit(Event{Kind: kind, Failure: *f, Wait: w.Left, For: w})
	}
}

func (c *Call) awaitScheduled(ctx context.Context) error {
	w := c.wait
	c.wait, c.delayed = quota.Wait{}, saturatingAdd(c.delayed, w.Left)
	// Counting from the failure keeps a slow hook or a response's Close from lengthening it.
	w.Left -= c.config.clock.Since(c.failedAt)
	if w.Left <= 0 && w.Reason != quota.WaitRefresh {
		return nil
	}
	defer c.ticket.EndWait(c.ticket.StartWait(w))
	c.sleeper.sleep(ctx, c.config.clock, w.Left)
	if w.Reason == quota.WaitRefresh {
		return c.awaitRefresh(ctx)
	}
	return nil
}

// sleeper keeps one timer for all of a call's waits.
type sleeper struct{ timer clock.Timer }

func (s *sleeper) sleep(ctx context.Context, on clock.Clock, d time.Duration) {
	switch {
	case d <= 0:
		return
	case s.timer == nil:
		s.timer = on.NewTimer(d)
	default:
		s.timer.Reset(d)
	}
	select {
	case <-s.timer.C():
	case <-ctx.Done():
		s.timer.Stop()
	}
}

// abortable is a Request that can be called off apart from its context, as an
// http.Request can through its Cancel channel.
type abortable interface{ Aborted() <-chan struct{} }

// abortContext is a context that also ends when aborted is closed. That takes a goroutine, which it starts
// only when Done is called, because http.Client gives such a channel to every request if it has a Timeout.
type abortContext struct {
	context.Context
	aborted <-chan struct{}

	once   sync.Once
	either context.Context
	cancel context.CancelFunc
}

func (a *abortContext) Err() error {
	select {
	case <-a.aborted:
		if a.Context.Err() == nil {
			if deadline, ok := a.Deadline(); ok && time.Until(deadline) <= 0 {
				return context.DeadlineExceeded // http.Client's Timeout ends both at once.
			}
			return context.Canceled
		}
	default:
	}
	return a.Context.Err()
}

func (a *abortContext) Done() <-chan struct{} {
	a.once.Do(func() {
		a.either, a.cancel = context.WithCancel(a.Context)
		go func() {
			select {
			case <-a.aborted:
				a.cancel()
			case <-a.either.Done():
			}
		}()
	})
	return a.either.Done()
}

func (a *abortContext) release() {
	if a.cancel != nil {
		a.cancel()
	}
}
