package limit

import (
	"cmp"
	"strings"
	"sync"
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

const (
	// A limit is forgotten after retireAfter successes in a row that don't state
	// it, or once it has not been heard of for its period and at least statedIdle.
	retireAfter = 10
	statedIdle  = 30 * time.Second
	// probeTime is how long calls wait to hear how far a limit has refilled.
	probeTime = time.Second
	// ownTime is the time before a call's deadline in which it is not kept waiting on a guess.
	ownTime = 10 * time.Second
)

// refill is what a limit is known to get back at its reset.
type refill uint8

const (
	unknown refill = iota
	fully
	partly // It has refused a call that it should have had room for.
)

// countdown tracks one limit that a server has stated in its headers. It counts down the requests
// that are left, and makes calls wait for the reset once there are none.
type countdown struct {
	name  string
	limit int64
	// The limit covers the paths that start with prefix, which is what the paths that reported it
	// have in common. If exact is set, it covers only prefix itself.
	prefix string
	exact  bool

	// size and period are the limit's, as stated or else the most seen.
	size   int64
	period time.Duration
	// round numbers the current window. In it, sent attempts have gone, and left more may go.
	round      int
	sent, left int64
	resetAt    wait.Instant
	// guessed is set until a response has confirmed resetAt.
	guessed bool
	// Unless the limit is known to refill fully, calls don't all go at a reset. What was left goes,
	// or else one attempt, and the rest wait until probeUntil for an answer that says how much
	// there is now. probeUntil is 0 at other times.
	refills    refill
	probeUntil wait.Instant
	heardAt    wait.Instant
	// unstated counts the successes in a row that did not state the limit.
	unstated int64

	queue wait.Queue[struct{}]
}

func (l *countdown) covers(path string) bool {
	return strings.HasPrefix(path, l.prefix) && (!l.exact || len(path) == len(l.prefix))
}

// widenTo makes the limit cover a path, unless it would then cover a whole host.
func (l *countdown) widenTo(path string) bool {
	if l.covers(path) {
		return true
	}
	for end := len(l.prefix); end > 1; end-- {
		if prefix := l.prefix[:end]; strings.ContainsAny(prefix[end-1:], "/:") && strings.HasPrefix(path, prefix) {
			l.prefix, l.exact = prefix, false
			return true
		}
	}
	return false
}

func (l *countdown) hear(now wait.Instant, share Share, a policy.Allowance) {
	a.Remaining, a.Reset = min(max(a.Remaining, 0), maxCount), min(a.Reset, maxPer)
	l.heardAt, l.unstated = now, -1 // The attempt's own success is yet to be counted.
	l.queue.Front.Wake()
	l.size = cmp.Or(min(a.Limit, maxCount), max(l.size, a.Remaining+1))
	l.period = cmp.Or(min(a.Period, maxPer), max(l.period, a.Reset))

	switch {
	case share.limit == l && share.round != l.round:
		return // It describes a window that is over.
	case share.limit != l && now >= l.resetAt:
		l.round, l.sent, l.left, l.guessed = l.round+1, 0, a.Remaining, true
		l.probeUntil = 0
	}
	switch {
	case share.limit == l && l.probeUntil != 0:
		l.left, l.probeUntil = a.Remaining-(l.sent-share.nth), 0
		if l.refills == unknown && a.Remaining+share.nth >= l.size {
			l.refills = fully
		}
	case share.limit != l:
		// This attempt was sent before the limit was known, so its answer leaves out all that were
		// counted since.
		l.left = min(l.left, a.Remaining-l.sent)
	case share.nth == l.sent && a.Remaining > l.left+l.sent:
		l.left = a.Remaining // The quota has grown, or refills as it goes.
	default:
		l.left = min(l.left, a.Remaining)
	}
	// Resets are rounded up to seconds, so the earliest is the most exact.
	switch resetAt := now + a.Reset; {
	case l.guessed || resetAt < l.resetAt:
		l.resetAt, l.guessed = resetAt, false
	case resetAt <= l.resetAt+2*time.Second:
	case a.Remaining > max(l.left, 0): // Calls that could not wait make left negative.
		l.refills = partly // A sliding window has made more room. Ask how much at the earlier reset.
	default:
		l.resetAt = resetAt
	}
}

// acquire waits until the limit has room. Only the front of the queue watches the clock.
func (l *countdown) acquire(c *wait.Caller, lock sync.Locker, now wait.Instant) (Share, *quota.Refusal) {
	l.refill(now)
	deadline := c.Deadline(now)
	turn := float64(l.nextRoom()) + float64(max(l.queue.Len-max(l.left, 0), 0)/l.size)*float64(l.period)
	if (l.left <= 0 || l.queue.Len > 0) && turn < float64(l.latest(deadline)) {
		me := wait.NewWaiter(struct{}{})
		l.queue.Push(me)
		defer func() {
			me.Leave()
			l.queue.Front.Wake()
		}()
		c.For = quota.Wait{Reason: quota.WaitStated, Name: l.name, Left: max(wait.Instant(turn)-now, 0)}
		now, result := c.Until(lock, me.Signal, now, func(now wait.Instant) (bool, wait.Instant) {
			if l.queue.Front != me {
				return false, wait.Never
			}
			l.refill(now)
			next := l.nextRoom()
			return l.left > 0 || l.retired() || next >= l.latest(deadline) || next-now > c.MaxWait, next
		})
		if result == wait.Left {
			return Share{}, refusal(quota.Limited, policy.Quota{Name: l.name, Limit: l.limit, Period: l.period}, max(l.resetAt-now, 0))
		}
	}
	l.sent, l.left = l.sent+1, l.left-1
	return Share{limit: l, round: l.round, nth: l.sent}, nil
}

// latest returns until when a call may wait. While it waits for a probe there is probably room
// already, so it keeps ownTime for itself.
func (l *countdown) latest(deadline wait.Instant) wait.Instant {
	if l.probeUntil != 0 {
		return deadline - ownTime
	}
	return deadline
}

func (l *countdown) refill(now wait.Instant) {
	switch {
	case now >= l.resetAt:
		ahead := max(l.left, 0)
		if l.probeUntil != 0 { // Answers take longer than a window, so they can't be waited for.
			ahead += 2 * l.sent
		}
		l.round, l.sent, l.left, l.probeUntil = l.round+1, 0, l.size, 0
		l.resetAt, l.guessed = now+l.period, true
		if l.refills != fully {
			l.left, l.probeUntil = min(max(ahead, 1), l.size), now+probeTime
		}
	case l.probeUntil != 0 && now >= l.probeUntil: // The answer is slow, so send as many again.
		l.left, l.probeUntil = min(max(l.left, l.sent, 1), l.size-l.sent), now+probeTime
	}
}

func (l *countdown) nextRoom() wait.Instant { return min(cmp.Or(l.probeUntil, l.resetAt), l.resetAt) }

// retired reports that the server has stopped stating the limit.
func (l *countdown) retired() bool { return l.unstated >= min(l.size, retireAfter) }

func (l *countdown) stale(now wait.Instant) bool {
	return l.queue.Len == 0 && (l.retired() || now > l.heardAt+max(l.period, statedIdle)+time.Second)
}

func (l *countdown) usage(now wait.Instant) quota.LimitUsage {
	u := quota.LimitUsage{Name: l.name, Count: l.size, Per: l.period}
	if now < l.resetAt {
		u.Used = min(max(l.size-l.left, 0), l.size)
	}
	return u
}
