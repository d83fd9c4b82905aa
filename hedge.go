package retry

import (
	"context"
	"slices"
	"time"

	"github.com/retry/retry/internal/gate"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// Hedged reports whether [Race] may add attempts to this call, so that an
// adapter can keep to a cheaper path when it won't.
func (c *Call) Hedged() bool {
	return c.settings.hedgeAfter > 0 && c.attempts < c.limit && !c.committed && c.Repeats(policy.FateUnknown)
}

// Race makes an attempt by calling try with ctx, which must be from [Call.Next]. If the call is
// hedged and the attempt is slow, it calls try again concurrently. It returns the first success, or
// the first failure that rules out a retry, or else the last failure. The adapter then reports that
// result with Succeed or Fail.
//
// Race cancels the other attempts and passes their values to discard, which may be nil. It waits
// for them to return, because they share the caller's request. It does not wait for a function
// under [DoHedged], which might ignore its context. A panic in try reaches Race's caller, unless
// Race has already returned.
func Race[T any](ctx context.Context, c *Call, try func(context.Context) (T, *policy.Failure), discard func(T)) (T, *policy.Failure) {
	if !c.Hedged() {
		return try(ctx)
	}
	r := race[T]{try: try, discard: discard, finished: make(chan *runner[T]), over: make(chan struct{})}
	defer r.end(c.protocol != Func)
	c.ticket.EarnHedge()
	r.start(ctx, c.ticket.HandOver())

	slow := make(chan struct{}, 1)
	timer := c.config.clock.AfterFunc(c.settings.hedgeAfter, func() { slow <- struct{}{} })
	defer timer.Stop()
	// notBefore is when the waits stated to failed attempts end.
	var notBefore time.Time
	for hedges := 0; ; {
		select {
		case <-slow:
			if !notBefore.IsZero() {
				continue
			}
			ticket, ok := c.ticket.Hedge(ctx)
			if !ok {
				continue
			}
			c.attempts++
			r.start(c.newContext(ctx, layer.Of(ctx), ticket.Lease()), ticket)
			if c.config.observed {
				c.emit(Event{Kind: EventHedge})
			}
			if hedges++; hedges < c.settings.maxHedges && c.attempts < c.limit {
				timer.Reset(c.settings.hedgeAfter)
			}

		case done := <-r.finished:
			r.running = slices.DeleteFunc(r.running, func(other *runner[T]) bool { return other == done })
			c.ticket = done.ticket // From here on, End releases it.
			r.judging = done
			if done.failure != nil && len(r.running) > 0 {
				got := c.config.read(*done.failure)
				// A conflict may be with the attempt that is still running, which has the real answer.
				if action := c.actionFor(&got); action != policy.Stop || c.isConflict(&got.Failure) {
					c.remember(&got.Failure)
					if c.protocol != Func {
						c.nesting.countArrival(got.Fate)
					}
					c.report(&got, action)
					if end := c.Now().Add(got.Wait); got.Wait > 0 && end.After(notBefore) {
						notBefore = end
					}
					r.judging, done.ticket = nil, c.ticket.HandOver()
					r.drop(done)
					continue
				}
				c.history.unknown = true // The others may run yet.
			}
			r.judging = nil
			c.cancelAttempt = joinCancels(done.cancel, c.cancelAttempt)
			if done.panicked != nil {
				panic(done.panicked)
			}
			if done.failure != nil && !notBefore.IsZero() {
				done.failure.Wait = max(done.failure.Wait, notBefore.Sub(c.Now()))
			}
			return done.value, done.failure
		}
	}
}

type race[T any] struct {
	try     func(context.Context) (T, *policy.Failure)
	discard func(T)
	running []*runner[T]
	// judging is a finished attempt whose failure is being passed to the user's hooks. If one of
	// those panics, end releases it.
	judging  *runner[T]
	finished chan *runner[T]
	over     chan struct{}
}

type runner[T any] struct {
	ticket   gate.Ticket
	cancel   context.CancelFunc
	value    T
	failure  *policy.Failure
	panicked any
}

func (r *race[T]) start(ctx context.Context, ticket gate.Ticket) {
	ctx, cancel := context.WithCancel(ctx) //nolint:gosec // drop calls it, or the Call does for the winner.
	run := &runner[T]{ticket: ticket, cancel: cancel}
	r.running = append(r.running, run)
	go func() {
		// Stays in place if try calls runtime.Goexit.
		run.panicked = "retry: a hedged attempt exited its goroutine"
		defer func() {
			if p := recover(); p != nil {
				run.panicked = p
			}
			select {
			case r.finished <- run:
			case <-r.over:
				r.drop(run)
			}
		}()
		run.value, run.failure = r.try(ctx)
		run.panicked = nil
	}()
}

func (r *race[T]) drop(run *runner[T]) {
	if r.discard != nil && run.panicked == nil {
		r.discard(run.value)
	}
	run.cancel()
	run.ticket.Close()
}

func (r *race[T]) end(waitForLosers bool) {
	defer close(r.over)
	if run := r.judging; run != nil {
		run.ticket = gate.Ticket{} // The Call has it.
		r.drop(run)
	}
	for _, run := range r.running {
		run.cancel()
	}
	if waitForLosers {
		for range r.running {
			r.drop(<-r.finished)
		}
	}
}

func joinCancels(a, b context.CancelFunc) context.CancelFunc {
	switch {
	case a == nil:
		return b
	case b == nil:
		return a
	}
	return func() { a(); b() }
}
