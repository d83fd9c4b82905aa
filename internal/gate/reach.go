package gate

import (
	"errors"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

const (
	// target.reach is 0 until the target first answers, and then reached. If its name then stops
	// resolving, reach is the instant until which that counts as a fault of DNS.
	reached = -1
	// nameFault is how long DNS is assumed to be at fault.
	nameFault = 5 * time.Minute
)

func (t *Ticket) answered() {
	if t.target.reach.Load() == reached {
		return
	}
	t.target.reach.Store(reached)
	if t.Key != "" {
		t.gate.targets.get(t.Host).reach.Store(reached) // For calls with other keys.
	}
}

// JustLost notes that the host's name was not found. It reports whether DNS is probably at fault:
// the host has answered before, and has not been missing for long.
func (t *Ticket) JustLost() bool {
	if t.gate == nil {
		return false
	}
	now := t.gate.room.Now()
	justLost := func(target *target) bool {
		target.reach.CompareAndSwap(reached, int64(now+nameFault))
		until := target.reach.Load()
		return target != t.gate.targets.others && (until == reached || now < wait.Instant(until))
	}
	own, host := justLost(t.target), justLost(t.gate.targets.get(t.Host))
	return own || host
}

// Outwaited reports whether Admit's error means that a hold has outlasted the call's own retries.
func (t *Ticket) Outwaited(err error) bool {
	refusal, ok := errors.AsType[*quota.Refusal](err)
	return ok && refusal.Kind == quota.Held && refusal.Wait == 0 && t.settings.mode == quota.HoldWait
}

// Restart makes holds treat a call that they refused as a new call.
func (t *Ticket) Restart() { t.record, t.failed = nil, false }
