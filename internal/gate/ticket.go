package gate

import (
	"cmp"
	"context"
	"math"
	"time"

	"github.com/retry/retry/quota"
)

// Caller reads a call's credential. It is asked only for a target in trouble.
type Caller interface {
	Credential(ctx context.Context) string
}

// Schedule is how long a call would keep trying by itself, which is also how
// long it waits on a hold that does not move.
type Schedule struct {
	Retries int
	Waits   time.Duration
}

// Lease is what an attempt occupies that calls nested in it must not wait for.
type Lease struct {
	outer   *outing
	limiter *limiter
	flying  limitSet
}

// Signal is what a failure shows about the target.
type Signal uint8

const (
	// Served means that the server dealt with the attempt, if not as hoped.
	Served Signal = iota
	// Throttled means that a quota or a rate limit turned it away.
	Throttled
	// Down means that the server was unavailable.
	Down
	// TimedOut means that it was too slow, perhaps because of its queue.
	TimedOut
	// Silent means that the attempt was abandoned and shows nothing.
	Silent
)

// Outcome is a failed attempt.
type Outcome struct {
	quota.Answer
	Signal Signal
	// Retryable failures count against the [Budget].
	Retryable bool
}

// Ticket takes one call through a Gate. Set its fields and Open it; then, for
// each attempt, call Admit and either Succeed or Fail; at last Close it. With a
// nil Gate it admits everything. It is not safe for concurrent use.
type Ticket struct {
	Host, Verb, Path string
	// Key replaces the host, path and credential as the scope of holds.
	Key  string
	Cost int64
	// Caller may be nil.
	Caller   Caller
	Schedule *Schedule
	// Within is the lease of the attempt that this call is nested in, if any.
	Within Lease
	// Unheld exempts the call from holds and stated limits.
	Unheld bool

	// failed says that the running attempt is a retry, and running that it has
	// no outcome yet.
	failed, running, counted bool
	gate                     *Gate
	target                   *target
	// limits are the declared limits that apply, and flying those whose
	// in-flight cap the attempt counts against.
	limits, flying limitSet
	// trace is nil until the call meets a target in trouble.
	trace *trace
}

// Open ties the ticket to a Gate.
func (t *Ticket) Open(g *Gate) {
	if g == nil {
		return
	}
	t.gate, t.target = g, g.targetFor(cmp.Or(t.Key, t.Host))
	if g.limiter != nil {
		t.limits = g.limiter.match(t)
	}
}

// Pass admits a first attempt without a Ticket.
type Pass struct{ target *target }

// Pass counts a call to the host and reports true, if nothing could delay it.
// g may be nil.
func (g *Gate) Pass(host string) (Pass, bool) {
	if g == nil {
		return Pass{}, true
	}
	if g.limiter != nil {
		return Pass{}, false
	}
	t := g.targetFor(host)
	if t.trouble.Load() != nil {
		return Pass{}, false
	}
	t.calls.add(1)
	return Pass{t}, true
}

// Watched reports whether even a success must go through a Ticket.
func (p Pass) Watched() bool {
	return p.target != nil && (p.target.debt.Load() != 0 || p.target.trouble.Load() != nil)
}

// Adopt takes over a running attempt that was counted already.
func (t *Ticket) Adopt() { t.running, t.counted = t.gate != nil, true }

// Admit blocks until an attempt may be sent, and returns how long that took.
// It does not wait past giveUpAt, unless that is zero. Its error is a
// [*Refusal], which names what it was waiting for even if ctx ended.
func (t *Ticket) Admit(ctx context.Context, giveUpAt time.Time) (time.Duration, error) {
	if t.gate == nil {
		return 0, nil
	}
	var waited time.Duration
	if t.limits != 0 || t.target.trouble.Load() != nil {
		w := wait{ctx: ctx, giveUpAt: giveUpAt, gate: t.gate, target: t.target, first: !t.counted}
		refusal := t.admit(&w)
		if waited = w.spent; waited > 0 {
			t.target.waited.Add(waited.Microseconds())
		}
		if refusal != nil {
			return waited, refusal
		}
	}
	t.countAttempt()
	return waited, nil
}

func (t *Ticket) countAttempt() {
	t.running = true
	if t.counted {
		t.target.retries.Add(1)
		return
	}
	t.counted = true
	t.target.calls.add(1)
}

// admit takes the declared limits last, as they must be charged at the moment
// of sending.
func (t *Ticket) admit(w *wait) *quota.Refusal {
	var refusal *quota.Refusal
	if t.target.trouble.Load() != nil && t.holdable() {
		refusal = t.passTrouble(w)
	}
	if refusal == nil && t.limits != 0 {
		before := w.spent
		t.flying, refusal = t.gate.limiter.acquire(w, t.demand())
		if t.trace != nil {
			t.trace.sentAt += w.spent - before
		}
	}
	if refusal != nil && t.trace != nil {
		t.settle(w.ctx, &Outcome{Signal: Silent})
	}
	return refusal
}

func (t *Ticket) demand() demand {
	d := demand{needs: needs{limits: t.limits}, cost: t.Cost, arrival: math.MaxUint64}
	if t.Within.limiter == t.gate.limiter {
		d.within = t.Within.flying
	}
	return d
}

// holdable is false for calls that have nothing to tell them from unrelated ones.
func (t *Ticket) holdable() bool {
	return !t.Unheld && t.gate.cfg.Hold != quota.HoldOff && (t.target != t.gate.unnamed || t.Path != "")
}

// Lease returns what the running attempt and those around it occupy.
func (t *Ticket) Lease() Lease {
	lease := t.Within
	if t.flying != 0 {
		lease.limiter, lease.flying = t.gate.limiter, t.demand().within|t.flying
	}
	if t.trace != nil && t.trace.outing != nil {
		lease.outer = t.trace.outing
	}
	return lease
}

// Succeed reports that the attempt succeeded.
func (t *Ticket) Succeed() {
	if t.gate == nil {
		return
	}
	if t.target.debt.Load() != 0 {
		addWithin(&t.target.debt, -inThousandths(t.gate.cfg.Budget.TokenRatio), 0, int64(never))
	}
	t.Release()
	if t.running && (t.trace != nil || t.target.trouble.Load() != nil) {
		t.settle(context.Background(), &Outcome{Signal: Served})
	}
	t.running = false
}

// Fail reports that the attempt failed, or that its answer broke off later.
func (t *Ticket) Fail(ctx context.Context, o *Outcome) {
	if t.gate == nil {
		return
	}
	t.target.failures[min(o.Code, quota.CodeCount-1)].Add(1)
	if budget := t.gate.cfg.Budget.MaxTokens; budget > 0 && o.Retryable && t.target != t.gate.others {
		addWithin(&t.target.debt, token, 0, inThousandths(budget))
	}
	t.Release()
	if t.running {
		t.settle(ctx, o)
	}
	t.failed, t.running = true, false
}

// BackOff reports that the call will be back after d.
func (t *Ticket) BackOff(d time.Duration) {
	if t.gate == nil {
		return
	}
	t.target.waited.Add(d.Microseconds())
	if t.trace != nil {
		back := t.gate.now() + min(d, never)
		for _, seen := range t.trace.sightings {
			if seen.touched != nil {
				seen.touched.expectedBack.Store(int64(back))
			}
		}
	}
}

// Release stops counting the attempt as in flight.
func (t *Ticket) Release() {
	if t.flying != 0 {
		t.gate.limiter.land(t.flying)
		t.flying = 0
	}
}

// Close abandons any attempt that has no outcome. It may be called again.
func (t *Ticket) Close() {
	if t.running || !t.counted {
		t.abandon()
	}
}

func (t *Ticket) abandon() {
	if t.gate != nil && !t.counted {
		t.target.unsent.Add(1)
	}
	t.Release()
	if t.running && t.trace != nil {
		t.settle(context.Background(), &Outcome{Signal: Silent})
	}
	t.counted, t.running = true, false
}

// HandOver moves the running attempt to a ticket of its own.
func (t *Ticket) HandOver() Ticket {
	running := *t
	t.running, t.flying, t.trace = false, 0, nil
	return running
}

// Hedge admits an extra attempt, after HandOver, on a ticket of its own. It
// refuses if that would mean waiting, if the target is struggling, or if hedges
// have used up their allowance.
func (t *Ticket) Hedge(ctx context.Context) (Ticket, bool) {
	hedge := *t
	if t.gate == nil {
		return hedge, true
	}
	if !t.MayRetry() || t.struggling(ctx) || !t.target.spendHedge() {
		return hedge, false
	}
	if t.limits != 0 {
		var refusal *quota.Refusal
		w := wait{ctx: ctx, gate: t.gate, target: t.target, impatient: true}
		if hedge.flying, refusal = t.gate.limiter.acquire(&w, t.demand()); refusal != nil {
			return hedge, false
		}
	}
	hedge.failed = true // Like a retry, it is no fresh evidence.
	hedge.countAttempt()
	return hedge, true
}
