package gate

import (
	"cmp"
	"context"
	"hash/maphash"
	"time"

	"github.com/retry/retry/internal/hold"
	"github.com/retry/retry/internal/limit"
	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// CredentialSource reads a call's credential. It is asked only if the target has failed lately or
// is near a stated limit.
type CredentialSource interface {
	Credential(ctx context.Context) string
}

// Ticket takes one call through a Gate. Set its fields and Open it; then, for
// each attempt, call Admit and either Succeed or Fail; at last Close it. With a
// nil Gate it admits everything. It is not safe for concurrent use.
type Ticket struct {
	Protocol, Host, Verb, Path string
	// Key replaces the host, path and credential as the scope of holds.
	Key  string
	Cost int64
	// Credentials may be nil.
	Credentials CredentialSource
	Schedule    *hold.Schedule
	// Within is the lease of the attempt that this call is nested in, if any.
	Within Lease
	// Unheld exempts the call from holds and stated limits.
	Unheld bool

	// failed says that the current attempt is a retry, running that it has no outcome yet, and
	// counted that the call is in the target's count of calls.
	failed, running, counted bool
	gate                     *Gate
	target                   *target
	settings                 *Settings
	flying                   *limit.Places
	// debt is what the call has taken from the budget.
	debt int64
	// record is nil until the call meets an active target.
	record *record
}

type record struct {
	hold.Call
	share limit.Share
}

// Open ties the ticket to a Gate.
func (t *Ticket) Open(g *Gate, settings *Settings) {
	if g == nil {
		return
	}
	t.gate, t.settings, t.target = g, settings, g.targets.get(cmp.Or(t.Key, t.Host))
}

// Adopt takes over a running attempt that was counted already.
func (t *Ticket) Adopt() { t.running, t.counted = t.gate != nil, true }

// Admit blocks until an attempt may be sent, and returns how long that took.
// It does not wait past giveUpAt, unless that is zero. Its error is a
// [*quota.Refusal], which names what it was waiting for even if ctx ended.
func (t *Ticket) Admit(ctx context.Context, giveUpAt time.Time, attempts int) (time.Duration, error) {
	if t.gate == nil {
		return 0, nil
	}
	t.checkTarget()
	var waited time.Duration
	if !t.gate.limiter.Empty() || t.target.active() {
		c := wait.Caller{Ctx: ctx, Room: t.gate.room, Gauge: &t.target.waiting, MaxWait: t.settings.maxWait, MaxWaiters: t.settings.maxWaiters, GiveUpAt: giveUpAt, Unsent: !t.counted}
		c.Who = wait.Who{Protocol: t.Protocol, Target: cmp.Or(t.Key, t.Host), Verb: t.Verb, Path: t.Path, Attempts: attempts}
		refusal := t.admit(&c)
		if waited = c.Waited; waited > 0 {
			t.target.waited.Add(waited.Microseconds())
		}
		if refusal != nil {
			t.abandon()
			return waited, refusal
		}
	}
	t.countAttempt()
	return waited, nil
}

// admit takes the declared limits last, as they must be charged at the moment
// of sending.
func (t *Ticket) admit(c *wait.Caller) (refusal *quota.Refusal) {
	if t.target.active() && t.holdable() {
		now := t.gate.room.Now()
		t.gate.targets.sweep(now)
		r, route := t.remember(c.Ctx, now), t.route()
		if t.target.stated.Active() {
			r.share, refusal = t.target.stated.Acquire(c, r.Credential, route.Path)
		}
		if refusal == nil && t.target.holds.Active() {
			refusal = t.target.holds.Admit(c, &r.Call, route, t.Within.attempt)
		}
		if refusal == nil && t.target.stated.Active() {
			before := c.Waited
			refusal = t.target.stated.AcquireBuckets(c, r.Credential, route.Path, &r.share)
			r.Delay(c.Waited - before)
		}
	}
	for refusal == nil {
		before := c.Waited
		t.flying, refusal = t.acquire(c)
		charged := c.Waited
		if refusal == nil && charged > 0 && t.target.stated.Active() && t.holdable() {
			// A pause may have begun while the call waited for something else.
			refusal = t.target.stated.AwaitPause(c, t.remember(c.Ctx, t.gate.room.Now()).Credential)
		}
		if t.record != nil {
			t.record.Delay(c.Waited - before)
		}
		if c.Waited == charged {
			break
		}
		t.Release() // Queue again, or all the paused calls would be sent at once.
	}
	return refusal
}

func (t *Ticket) acquire(c *wait.Caller) (*limit.Places, *quota.Refusal) {
	return t.gate.limiter.Acquire(c, &limit.Request{Key: t.Key, Verb: t.Verb, Host: t.Host, Path: t.Path, Cost: t.Cost, Within: t.Within.places})
}

func (t *Ticket) countAttempt() {
	t.running = true
	if t.counted {
		t.target.retries.Add(1)
		return
	}
	t.counted = true
	t.target.calls.Add(1)
}

// holdable reports whether holds and stated limits apply to the call. They don't if it
// can't be told from unrelated calls, or if its target has been forgotten.
func (t *Ticket) holdable() bool {
	targets := &t.gate.targets
	return !t.Unheld && t.settings.mode != quota.HoldOff && t.target != targets.others && !t.target.forgotten.Load() &&
		(t.target != targets.unnamed || t.Path != "")
}

// checkTarget moves the call to the target "(other)" if a sweep has dropped its own.
func (t *Ticket) checkTarget() {
	if t.target.forgotten.Load() {
		t.target = t.gate.targets.others
	}
}

func (t *Ticket) route() hold.Route {
	if t.Key != "" {
		return hold.Route{}
	}
	return hold.Route{Verb: t.Verb, Path: t.Path}
}

func (t *Ticket) credential(ctx context.Context) uint64 {
	if t.Credentials == nil || t.Key != "" {
		return 1
	}
	return maphash.String(t.gate.holds.Seed, t.Credentials.Credential(ctx)) | 1
}

func (t *Ticket) remember(ctx context.Context, now wait.Instant) *record {
	if t.record == nil {
		credential := t.credential(ctx)
		t.record = &record{}
		t.record.Begin(now, credential, t.Schedule)
	}
	t.record.Retry = t.failed
	return t.record
}

// Probing reports whether the running attempt was sent to test a hold. Its
// failure is then no reason for the call to give up.
func (t *Ticket) Probing() bool { return t.record != nil && t.record.Probing() }

// Learn records the allowance that the running attempt's response stated.
func (t *Ticket) Learn(ctx context.Context, a policy.Allowance) {
	if t.gate == nil || t.settings.mode != quota.HoldWait || !t.holdable() {
		return
	}
	var share limit.Share
	if t.record != nil {
		share = t.record.share
	}
	if share.Matters(a, t.settings.maxWait) {
		now := t.gate.room.Now()
		t.target.stated.Learn(now, t.remember(ctx, now).Credential, t.route().Path, share, a)
		t.gate.targets.sweep(now)
	}
}

// Succeed reports that the attempt succeeded.
func (t *Ticket) Succeed(ctx context.Context) {
	if t.gate == nil {
		return
	}
	if t.target.debt.Load() != 0 {
		addWithin(&t.target.debt, -inThousandths(t.settings.budget.TokenRatio), 0, inThousandths(t.settings.budget.MaxTokens))
	}
	t.answered()
	t.Release()
	if t.running && (t.record != nil || t.target.holds.Active()) {
		t.settle(ctx, hold.Served, nil)
	}
	t.running = false
}

// Fail reports that the attempt failed, or that its answer broke off later.
// Retryable failures count against the budget.
func (t *Ticket) Fail(ctx context.Context, f *policy.Failure, signal hold.Signal, retryable bool) {
	if t.gate == nil {
		return
	}
	t.checkTarget()
	t.target.failures[min(f.Code, quota.CodeCount-1)].Add(1)
	if f.Answered {
		t.answered()
	}
	if budget := t.settings.budget.MaxTokens; budget > 0 && retryable && t.target != t.gate.targets.others {
		t.debt += token
		addWithin(&t.target.debt, token, 0, inThousandths(budget))
	}
	t.Release()
	// A function has no credential, so only a key says which others share its own.
	if f.Global && t.holdable() && (t.Credentials != nil || t.Key != "") {
		t.target.stated.Pause(t.gate.room.Now(), t.credential(ctx), f, t.settings.mode == quota.HoldFailFast)
	}
	if t.running && (signal.Failed() || t.record != nil || t.target.holds.Active()) {
		t.settle(ctx, signal, f)
	}
	t.failed, t.running = true, false
}

func (t *Ticket) settle(ctx context.Context, signal hold.Signal, f *policy.Failure) {
	now := t.gate.room.Now()
	if t.holdable() {
		r := t.remember(ctx, now)
		if signal == hold.Served {
			t.target.stated.Served(now, r.share, f == nil)
		} else if signal == hold.Throttled && t.target.stated.Active() && t.target.stated.Refused(now, r.Credential, t.route().Path, r.share, f) {
			signal = hold.Silent
		}
		r.share = limit.Share{}
		t.target.holds.Settle(now, &r.Call, t.route(), signal, f)
	}
	if signal.Failed() {
		t.gate.targets.sweep(now) // It also makes room for a target that had none.
	}
}

// CatchUp may shorten a backoff that does not fit in the time left. See [hold.Call.CatchUp].
func (t *Ticket) CatchUp(backoff, left time.Duration) time.Duration {
	if t.record == nil {
		return backoff
	}
	return t.record.CatchUp(backoff, left)
}

// BackOff reports that the call will be back after d.
func (t *Ticket) BackOff(d time.Duration) {
	if t.gate == nil {
		return
	}
	t.target.waited.Add(d.Microseconds())
	if t.record != nil {
		t.record.BackOff(d)
	}
}

// Release stops counting the attempt as in flight.
func (t *Ticket) Release() {
	t.flying.Release()
	t.flying = nil
}

// Close abandons any attempt that has no outcome. It may be called again.
func (t *Ticket) Close() {
	if t.running || !t.counted || t.record != nil || t.flying != nil {
		t.close()
	}
}

func (t *Ticket) close() {
	if t.gate != nil && !t.counted {
		t.target.unsent.Add(1)
	}
	t.counted, t.running = true, false
	t.abandon()
}

// abandon gives back what an attempt was admitted with.
func (t *Ticket) abandon() {
	t.Release()
	if t.record != nil && t.record.Attempt() != nil {
		t.settle(context.Background(), hold.Silent, nil)
	}
}
