package limit

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

const (
	// mixedTime is how long a meter delays no calls after it has seen answers from two models.
	mixedTime = time.Minute
	// maxJitter is the most that the engine adds to a stated wait.
	maxJitter = time.Second
	// maxUnanswered bounds the attempts that a meter remembers.
	maxUnanswered = 1000
)

type endpoint struct {
	credential uint64
	path       string
}

// meter keeps the calls to one endpoint of a model API within all the buckets that its answers state.
type meter struct {
	buckets []*bucket
	sent    int64
	// unanswered has the attempts that the buckets' latest answers may leave out.
	unanswered []meterShare
	heardAt    wait.Instant
	// unstated counts the successes in a row that stated no bucket.
	unstated int
	// invitedAt is the end of a stated wait, when a lone call may go whatever the buckets say.
	invitedAt wait.Instant
	// Until closedUntil, new calls wait, so that they don't take the refill from the refused calls
	// that are backing off.
	closedUntil wait.Instant
	// Each model has its own limits, and only a call's body says which apply. So once
	// answers disagree on a bucket's size, nobody waits before mixedUntil.
	mixedUntil wait.Instant

	// Retries go before new calls, or the same call could be refused every time.
	retries, queue wait.Queue[struct{}]
}

func (m *meter) front() *wait.Waiter[struct{}] { return cmp.Or(m.retries.Front, m.queue.Front) }

// meterShare is an attempt's place among those that a meter has let go.
type meterShare struct {
	meter  *meter
	nth    int64
	sentAt wait.Instant
}

func (m *meter) bucket(name string) *bucket {
	if i := slices.IndexFunc(m.buckets, func(b *bucket) bool { return b.name == name }); i >= 0 {
		return m.buckets[i]
	}
	return nil
}

func (m *meter) hear(now wait.Instant, share meterShare, a policy.Allowance) {
	m.heardAt, m.unstated = now, -1 // The attempt's own success is yet to be counted.
	m.front().Wake()
	b := m.bucket(a.Name)
	switch {
	case b == nil && len(m.buckets) == maxPerCredential:
		return
	case b == nil:
		b = &bucket{}
		m.buckets = append(m.buckets, b)
	case b.size != float64(a.Limit):
		m.mixedUntil = now + mixedTime
	}
	if b.size != float64(a.Limit) {
		*b = bucket{name: a.Name[:min(len(a.Name), maxText)], tokens: a.Kind == policy.TokenBucket, size: float64(a.Limit)}
	}
	r := reading{sentAt: now, remaining: min(float64(a.Remaining), b.size), reset: min(a.Reset, maxPer)}
	if share.meter == m {
		r.sentAt, r.counted = share.sentAt, true
	}
	b.hear(now, r)
	m.unanswered = slices.DeleteFunc(m.unanswered, func(s meterShare) bool { return s == share || s.sentAt < b.latest.sentAt-sameTime })
	b.estimate(now, len(m.unanswered))
}

func (m *meter) served(now wait.Instant) {
	m.front().Wake()
	if m.unstated++; m.unstated > 0 {
		return
	}
	for _, b := range m.buckets {
		b.countServed(len(m.unanswered) == 0)
		b.estimate(now, len(m.unanswered))
	}
}

func (m *meter) refused(now wait.Instant, f *policy.Failure) (explained bool) {
	b := m.bucket(f.Quota.Name)
	if b == nil || f.Wait <= 0 || now < m.mixedUntil {
		return false
	}
	if b.refused(now, f.Wait) {
		m.closedUntil = now + min(f.Wait, maxPer) + maxJitter
	}
	b.estimate(now, len(m.unanswered))
	m.invitedAt = now + min(f.Wait, maxPer)
	m.front().Wake()
	return true
}

// readyAt returns when the next call may go, and which bucket it waits for, if any.
func (m *meter) readyAt(now wait.Instant) (at wait.Instant, short *bucket) {
	if at = now; m.unstated > 0 || now < m.mixedUntil {
		return at, nil
	}
	for _, b := range m.buckets {
		if ready := b.readyAt(now, len(m.unanswered)); ready > at {
			at, short = ready, b
		}
	}
	if m.retries.Len+m.queue.Len == 1 {
		at = min(at, m.invitedAt)
	}
	if m.retries.Len == 0 {
		at = max(at, m.closedUntil)
	}
	return at, short
}

// acquire waits until each bucket has room. The levels are estimates and a model is slow to answer,
// so it leaves the caller half of its time, and at least ownTime. Only the front of the queue looks
// at the buckets.
func (m *meter) acquire(c *wait.Caller, lock sync.Locker, now wait.Instant) (meterShare, *quota.Refusal) {
	latest := c.Deadline(now)
	if latest != wait.Never {
		latest -= max((latest-now)/2, ownTime)
	}
	me := wait.NewWaiter(struct{}{})
	if c.Unsent {
		m.queue.Push(me)
	} else {
		m.retries.Push(me)
	}
	defer func() {
		me.Leave()
		m.front().Wake()
	}()
	c.For = quota.Wait{Reason: quota.WaitStated}
	if at, short := m.readyAt(now); short != nil {
		c.For.Name, c.For.Left = short.name, max(at-now, 0)
	}
	now, result := c.Until(lock, me.Signal, now, func(now wait.Instant) (bool, wait.Instant) {
		at, _ := m.readyAt(now)
		if m.front() != me {
			return now >= latest || at > latest, latest
		}
		return at <= now || at > latest || at-now > c.MaxWait, at
	})
	if result == wait.Left {
		var q policy.Quota
		at, short := m.readyAt(now)
		if short != nil {
			q = policy.Quota{Name: short.name, Limit: int64(short.size)}
		}
		return meterShare{}, refusal(quota.Limited, q, max(at-now, 0))
	}
	if now >= m.invitedAt {
		m.invitedAt = wait.Never
	}
	for _, b := range m.buckets {
		b.take(now)
	}
	m.sent++
	share := meterShare{m, m.sent, now}
	if len(m.unanswered) < maxUnanswered {
		m.unanswered = append(m.unanswered, share)
	}
	return share, nil
}

func (m *meter) stale(now wait.Instant) bool {
	idle := statedIdle
	for _, b := range m.buckets {
		idle = max(idle, min(b.latest.reset, time.Hour)+statedIdle)
	}
	return m.front() == nil && (m.unstated >= retireAfter || now > m.heardAt+idle)
}

func (m *meter) appendUsage(usage []quota.LimitUsage, now wait.Instant) []quota.LimitUsage {
	for _, b := range m.buckets {
		b.refill(now)
		size := min(b.size, maxCount)
		usage = append(usage, quota.LimitUsage{Name: b.name, Count: int64(size), Used: int64(min(max(b.size-b.level, 0), size))})
	}
	return usage
}
