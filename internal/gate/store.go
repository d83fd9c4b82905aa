package gate

import (
	"context"
	"fmt"

	"github.com/retry/retry/quota"
)

// takeShared asks the Store to confirm a charge that was just made locally, and
// takes it back if the Store has no room. The local count is kept up even so,
// as it is what calls go by while the Store is down.
func (l *limiter) takeShared(ctx context.Context, now instant, d demand, flying limitSet) (short shortage) {
	var (
		limits []*declared
		claims []quota.Claim
	)
	for set := d.limits; set != 0; set &= set - 1 {
		if limit := l.first(set); limit.Count > 0 {
			limits = append(limits, limit)
			claims = append(claims, quota.Claim{Name: limit.Name, Count: limit.Count, Cost: limit.charge(d.cost), Window: limit.window.span})
		}
	}
	if len(claims) == 0 {
		return short
	}
	granted := false
	defer func() { // Deferred, as the Store may panic.
		if !granted {
			for i, limit := range limits {
				limit.window.refund(now, claims[i].Cost)
			}
			l.landLocked(flying)
		}
	}()
	grants := l.askStore(ctx, claims)
	answeredAt := l.gate.now()
	for i, grant := range grants {
		if now < limits[i].sharedAt {
			// Another answer came while this was on its way, and may be the newer.
			grant.Used = max(grant.Used, limits[i].sharedUse)
		}
		limits[i].sharedUse, limits[i].sharedAt = grant.Used, answeredAt
		if grant.Wait > short.wait {
			short = shortage{limits[i], min(grant.Wait, claims[i].Window)}
		}
	}
	if grants == nil && ctx.Err() != nil {
		short = shortage{limits[0], never} // The caller is gone, and its wait ends at once.
	}
	granted = short.limit == nil
	return short
}

// askStore returns nil if the Store failed. It gives up the lock meanwhile.
func (l *limiter) askStore(ctx context.Context, claims []quota.Claim) []quota.Grant {
	l.mu.Unlock()
	defer l.mu.Lock()
	grants, err := l.gate.cfg.LimitStore.Take(ctx, claims)
	if err == nil && len(grants) != len(claims) {
		err = fmt.Errorf("the store gave %d grants for %d claims", len(grants), len(claims))
	}
	switch {
	case err == nil:
		if l.storeDown.Load() && l.storeDown.CompareAndSwap(true, false) {
			l.gate.cfg.OnChange(Change{Kind: StoreRecovered})
		}
		return grants
	case ctx.Err() == nil && l.storeDown.CompareAndSwap(false, true):
		l.gate.cfg.OnChange(Change{Kind: StoreFailed, Err: err})
	}
	return nil
}
