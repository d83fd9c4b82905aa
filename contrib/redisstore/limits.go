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

// Limits is a [quota.Store], for retry.Config's LimitStore. Processes with one
// namespace share the limits that have the same Name and Per. It is safe for
// concurrent use and needs no closing.
type Limits struct {
	sender *sender
	script *script
	prefix string
	// loss is set from when Redis is found to have lost a count until that is reported.
	loss atomic.Pointer[error]
}

var _ quota.Store = (*Limits)(nil)

// NewLimits returns the limits in a namespace, which names whatever owns the
// quota, such as a project. It appears in keys, so it must not be secret.
// NewLimits does not contact Redis.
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

// Take charges every claim or none, in one script that goes by Redis's clock. It
// waits for as long as Redis is answering, until ctx ends.
//
// If Redis has lost a limit's count, Take puts back the last that it saw. It reports
// the loss as the error of the next request that is granted, whose call goes ahead either way.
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
		case !errors.Is(err, errStuck): // That one is sent again, and its id keeps it from being charged twice.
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
		// A process with a shorter window would expire what a longer one still counts.
		charges[i] = charge{c, l.prefix + keyPart(c.Name) + ":" + strconv.FormatInt(microseconds(c.Window), 10)}
	}
	return charges, nil
}

// reportLoss never puts an error in place of a refusal, as that would let the call through.
func (l *Limits) reportLoss(grants []quota.Grant) ([]quota.Grant, error) {
	if l.loss.Load() != nil && !refused(grants) {
		if loss := l.loss.Swap(nil); loss != nil {
			return nil, *loss
		}
	}
	return grants, nil
}

func refused(grants []quota.Grant) bool {
	return slices.ContainsFunc(grants, func(g quota.Grant) bool { return g.Wait > 0 })
}

// waiterFor leaves a call half of its time for its own work, if Redis is known to be
// down or is silent for the other half. Less silence than the default timeout never
// counts, or short deadlines would be a way past the limit.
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
