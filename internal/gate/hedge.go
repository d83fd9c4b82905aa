package gate

import (
	"context"
	"math"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// Hedges have an allowance of their own, which keeps them to 8% of the calls
// that could be hedged, beyond a first few.
const (
	hedgeEarning = token * 8 / 100
	hedgesAtOnce = 2 * token
	hedgesSaved  = 10 * token
)

// EarnHedge credits the target with a call that could be hedged.
func (t *Ticket) EarnHedge() {
	if t.gate != nil {
		addWithin(&t.target.hedgeDebt, -hedgeEarning, hedgesAtOnce-hedgesSaved, math.MaxInt64)
	}
}

// HandOver moves the running attempt to a ticket of its own.
func (t *Ticket) HandOver() Ticket {
	running := *t
	t.running, t.flying, t.record = false, nil, nil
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
	var refusal *quota.Refusal
	if hedge.flying, refusal = t.acquire(&wait.Caller{Ctx: ctx, Room: t.gate.room, Gauge: &t.target.waiting, NoWait: true}); refusal != nil {
		return hedge, false
	}
	hedge.failed = true // Holds must not count it as a new call.
	hedge.countAttempt()
	return hedge, true
}

func (t *Ticket) struggling(ctx context.Context) bool {
	if !t.target.active() {
		return false
	}
	credential, route := t.credential(ctx), t.route()
	return t.target.stated.Covers(credential, route.Path) || t.target.holds.Struggling(t.gate.room.Now(), credential, route)
}

func (t *target) spendHedge() bool {
	if t.hedgeDebt.Add(token) > hedgesAtOnce {
		t.hedgeDebt.Add(-token)
		return false
	}
	return true
}
