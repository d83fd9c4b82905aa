package redisstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry/quota"
)

const (
	defaultLimitsTimeout = 250 * time.Millisecond
	// connectSteps is the most round trips that go-redis may make, each with its
	// own timeout, to run a command on a new connection.
	connectSteps = 4
	// maxCount keeps a window's use plus a cost exact in Lua.
	maxCount = 1 << 52
)

// Limits counts the use of declared limits in Redis. Set it as the LimitStore of a retry.Config.
// Processes with the same namespace share the limits that have the same Name and Per. InFlight caps
// are not shared. A Limits is safe for concurrent use and needs no closing.
//
// Each attempt costs one round trip, however many limits apply. If go-redis sends a request again,
// it is charged only once, unless 16 others were charged in between. A second charge slows the
// processes down, but can't take them over the limit.
type Limits struct {
	sender *sender
	script *script
	prefix string
	// loss is the error about a count that Redis has lost, until Take has reported it.
	loss atomic.Pointer[error]
}

var _ quota.Store = (*Limits)(nil)

// NewLimits returns the Limits for a namespace. Name it for whatever owns the quota, such as a project. It
// must not be empty, and must not be secret, as it appears in keys. NewLimits does not contact Redis.
func NewLimits(client redis.UniversalClient, namespace string, opts ...Option) (*Limits, error) {
	timeout, err := configure(client, namespace, defaultLimitsTimeout, opts)
	if err != nil {
		return nil, err
	}
	// The braces put the namespace on one cluster slot, as a script's keys must be.
	prefix := keyPrefix + "limit:{" + keyPart(namespace) + "}:"
	sender := newSender(client, timeout, prefix, "eval", "return 1", 1, prefix)
	return &Limits{sender: sender, script: newScript(sender.client), prefix: prefix}, nil
}

// Take implements [quota.Store] with one script, which goes by Redis's clock. It waits for as long
// as Redis is answering, until ctx ends.
//
// If Redis has lost a limit's count, Take restores the last count that this process saw. It reports
// the loss as the error of the next request that is granted. That call goes ahead either way.
func (l *Limits) Take(ctx context.Context, claims []quota.Claim) ([]quota.Grant, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	charges, err := l.charges(claims)
	if err != nil {
		return nil, err
	}
	id := requestID()
	w, stop := l.waiterFor(ctx)
	defer stop()
	for {
		grants, err := send(ctx, l.sender, w, func(ctx context.Context) ([]quota.Grant, error) {
			grants, lost, err := l.script.run(ctx, id, charges)
			if lost != nil {
				l.loss.Store(new(fmt.Errorf("redisstore: Redis lost the count of limit %q, by eviction, a restart or damage to its key; "+
					"it goes on from the last count that this process saw", lost.Name)))
			}
			return grants, err
		})
		switch {
		case err == nil:
			return l.reportLoss(grants)
		case !errors.Is(err, errStuck): // A stuck request is sent again. Its id keeps it from being charged twice.
			return nil, err
		}
	}
}

func (l *Limits) charges(claims []quota.Claim) ([]charge, error) {
	charges := make([]charge, len(claims))
	for i, c := range claims {
		if c.Cost < 0 || c.Cost > c.Count || c.Count > maxCount || c.Window <= 0 {
			return nil, fmt.Errorf("redisstore: limit %q can't take %d from %d per %v", c.Name, c.Cost, c.Count, c.Window)
		}
		// The window is part of the key. Otherwise a process with a shorter window would expire
		// what one with a longer window still counts.
		charges[i] = charge{c, l.prefix + keyPart(c.Name) + ":" + strconv.FormatInt(microseconds(c.Window), 10)}
	}
	return charges, nil
}

// reportLoss returns any unreported loss in place of grants. It does not if the call has to wait,
// because an error would let the call through.
func (l *Limits) reportLoss(grants []quota.Grant) ([]quota.Grant, error) {
	if l.loss.Load() != nil && !mustWait(grants) {
		if loss := l.loss.Swap(nil); loss != nil {
			return nil, *loss
		}
	}
	return grants, nil
}

func mustWait(grants []quota.Grant) bool {
	return slices.ContainsFunc(grants, func(g quota.Grant) bool { return g.Wait > 0 })
}

// waiterFor says how a call waits for Redis. A call with a short deadline stops waiting after half
// of its time, if Redis is down or has been silent all along. A silence shorter than the default
// timeout never counts, or a short deadline would be a way around the limit.
func (l *Limits) waiterFor(ctx context.Context) (w waiter, stop func()) {
	deadline, ok := ctx.Deadline()
	half := time.Until(deadline) / 2
	if !ok || half >= l.sender.timeout {
		return waiter{inline: l.sender.selfTimed && (!ok || half >= connectSteps*l.sender.timeout)}, func() {}
	}
	enough := max(half, defaultLimitsTimeout)
	result, done := make(chan error, 1), make(chan struct{})
	timer := time.AfterFunc(half, func() {
		for {
			silence, outage := l.sender.status()
			if outage == nil && silence >= enough {
				outage = unavailable(silentFor(silence))
			}
			if outage != nil {
				result <- outage
				return
			}
			select {
			case <-time.After(enough - silence):
			case <-done:
				return
			}
		}
	})
	return waiter{giveUp: result}, func() { timer.Stop(); close(done) }
}
