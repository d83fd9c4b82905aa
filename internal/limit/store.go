package limit

import (
	"context"
	"fmt"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// takeShared asks the Store to confirm a charge that has room locally. It keeps the local count
// too, because calls go by that while the Store is down. The local charge is dated from the Store's
// answer. Otherwise the calls that a stalled Store had delayed would all go at once.
func (l *table) takeShared(c *wait.Caller, now wait.Instant, d *demand, flying bitset) (short shortage) {
	var (
		limits []*declared
		claims []quota.Claim
	)
	for set := d.limits; set != 0; set &= set - 1 {
		if limit := l.first(set); limit.Count > 0 {
			limits = append(limits, limit)
			claims = append(claims, quota.Claim{Name: limit.claim, Count: limit.Count, Cost: limit.charge(d.cost), Window: limit.window.span})
		}
	}
	if len(claims) == 0 {
		return short
	}
	for i, limit := range limits {
		limit.window.used += claims[i].Cost
	}
	granted, answeredAt := false, now
	defer func() { // Deferred, as the Store, the hook or the clock may panic.
		for i, limit := range limits {
			if limit.window.used -= claims[i].Cost; granted {
				limit.window.add(answeredAt, claims[i].Cost)
			}
		}
		if !granted {
			l.release(flying)
		}
	}()
	grants := l.askStore(c.Ctx, claims)
	answeredAt = c.Room.Now()
	for i, grant := range grants {
		if now < limits[i].sharedAt {
			// Another answer came while this was on its way, and may be the newer.
			grant.Used = max(grant.Used, limits[i].sharedUse)
		}
		limits[i].sharedUse, limits[i].sharedAt = grant.Used, answeredAt
		if grant.Wait > short.delay {
			short = shortage{limits[i], min(grant.Wait, claims[i].Window)}
		}
	}
	if grants == nil && expired(c.Ctx) {
		short = shortage{limits[0], wait.Never} // Its wait ends with its context.
	}
	granted = short.limit == nil
	return short
}

// askStore returns nil if the Store failed. It gives up the lock meanwhile.
func (l *table) askStore(ctx context.Context, claims []quota.Claim) []quota.Grant {
	l.mu.Unlock()
	defer l.mu.Lock()
	grants, err := l.store.Take(ctx, claims)
	if err == nil && len(grants) != len(claims) {
		err = fmt.Errorf("the store gave %d grants for %d claims", len(grants), len(claims))
	}
	switch {
	case err == nil:
		if l.storeDown.Load() && l.storeDown.CompareAndSwap(true, false) {
			l.OnStore(nil)
		}
		return grants
	case !expired(ctx) && l.storeDown.CompareAndSwap(false, true):
		l.OnStore(err)
	}
	return nil
}

// expired reports whether a Store's error may be the caller's own doing. A
// connection's deadline can fire before the context's timer does.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ctx.Err() != nil || ok && time.Until(deadline) <= 0
}
