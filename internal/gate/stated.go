package gate

import (
	"cmp"
	"context"
	"strings"
	"time"

	"github.com/retry/retry/quota"
)

// Allowance is what a response said is left of a quota.
type Allowance struct {
	// Name, Limit and Period may be zero.
	Name   string
	Limit  int64
	Period time.Duration
	// Remaining requests are allowed until Reset has passed.
	Remaining int64
	Reset     time.Duration
}

const (
	// plenty is the allowance above which a healthy target isn't tracked.
	plenty = 1000
	// maxStatedLimits bounds those of one credential.
	maxStatedLimits = 16
)

// statedLimit keeps calls within what the server says is left, so that they
// wait for the reset instead of being refused. The server has the last word: a
// call that can't wait that long is sent.
type statedLimit struct {
	name  string
	limit int64
	// prefix is what the paths that reported the limit share.
	prefix string
	exact  bool

	// size and period are the limit's, as stated or else the most seen.
	size   int64
	period time.Duration
	// In the window numbered round, sent attempts have gone and left more may.
	round      int
	sent, left int64
	resetAt    instant
	// guessed is set until a response has confirmed resetAt.
	guessed bool
	heardAt instant
	// unstated counts the successes in a row that did not state the limit.
	unstated int64

	queue   queue
	waiting int64
}

// statedShare is an attempt's place among those sent under a stated limit.
type statedShare struct {
	limit *statedLimit
	round int
	nth   int64
}

// Learn records the allowance that the running attempt's response stated.
func (t *Ticket) Learn(ctx context.Context, a Allowance) {
	if t.gate == nil || !t.holdable() || t.gate.cfg.Hold != quota.HoldWait || t.target == t.gate.others || a.Reset <= 0 {
		return
	}
	if a.Reset > t.gate.cfg.MaxWait || a.Remaining > plenty {
		if t.trace == nil || t.trace.stated.limit == nil {
			return
		}
	}
	now := t.gate.now()
	me := t.ensureTrace(ctx, now)
	tr := t.target.lockTrouble(true)
	if w := tr.watch(me.credential, now); w != nil {
		_, path := t.scope()
		if l := w.statedNamed(a, path); l != nil {
			l.hear(a, me, now)
		}
	}
	tr.Unlock()
	t.gate.sweep(now)
}

// statedNamed finds the limit that a response describes and widens it to the
// path, or else starts a new one. A limit never widens to a whole host.
func (w *watch) statedNamed(a Allowance, path string) *statedLimit {
	for _, l := range w.stated {
		if l.name != a.Name || l.limit != a.Limit {
			continue
		}
		if l.covers(path) {
			return l
		}
		for s := range scopesOf("", l.prefix) {
			if !s.exact && len(s.prefix) > 1 && strings.HasPrefix(path, s.prefix) {
				l.prefix, l.exact = s.prefix, false
				return l
			}
		}
	}
	if len(w.stated) == maxStatedLimits {
		return nil
	}
	l := &statedLimit{name: a.Name, limit: a.Limit, prefix: strings.Clone(path), exact: true, resetAt: longAgo}
	w.stated = append(w.stated, l)
	return l
}

func (l *statedLimit) covers(path string) bool {
	return scope{prefix: l.prefix, exact: l.exact}.covers(&entry{path: path})
}

// statedFor returns the narrowest limit that covers a path, or nil.
func (w *watch) statedFor(path string) (found *statedLimit) {
	if w == nil {
		return nil
	}
	for _, l := range w.stated {
		if l.covers(path) && !l.retired() && (found == nil || len(l.prefix) > len(found.prefix)) {
			found = l
		}
	}
	return found
}

func (l *statedLimit) hear(a Allowance, me *trace, now instant) {
	a.Remaining, a.Reset = min(max(a.Remaining, 0), maxCount), min(a.Reset, maxPer)
	l.heardAt, l.unstated = now, -1
	defer l.wakeFront()
	l.size = cmp.Or(min(a.Limit, maxCount), max(l.size, a.Remaining+1))
	l.period = cmp.Or(min(a.Period, maxPer), max(l.period, a.Reset))

	share, resetAt := me.stated, now+a.Reset
	switch {
	case share.limit == l && share.round != l.round:
		return // It describes a window that is over.
	case share.limit != l && now >= l.resetAt:
		l.round, l.sent, l.left, l.guessed = l.round+1, 0, a.Remaining, true
	}
	switch {
	case share.limit != l:
		// It left before the limit was known, so before all that were counted.
		l.left = min(l.left, a.Remaining-l.sent)
	case share.nth == l.sent && a.Remaining > l.left+l.sent:
		l.left = a.Remaining // The quota has grown, or refills as it goes.
	default:
		l.left = min(l.left, a.Remaining)
	}
	// Resets are rounded up to seconds, so the earliest is the most exact.
	if l.guessed || resetAt < l.resetAt || resetAt > l.resetAt+2*time.Second {
		l.resetAt, l.guessed = resetAt, false
	}
}

// pass waits until the limit has room, and returns the time. It gives up the
// trouble's lock meanwhile. Only the front of the queue watches the clock.
func (l *statedLimit) pass(w *wait, me *trace, tr *trouble, now instant) (instant, *quota.Refusal) {
	l.refill(now)
	deadline := w.deadline(now)
	turn := float64(l.resetAt) + float64(max(l.waiting-max(l.left, 0), 0)/l.size)*float64(l.period)
	if (l.left <= 0 || l.waiting > 0) && turn < float64(deadline) && w.enlist() {
		waiter := newWaiter()
		l.queue.push(waiter)
		l.waiting++
		defer w.delist()
		defer l.dequeue(waiter)
		for {
			until := never
			if l.queue.front == waiter {
				if l.refill(now); l.left > 0 || l.retired() || l.resetAt >= deadline || l.resetAt-now > w.gate.cfg.MaxWait {
					break
				}
				until = l.resetAt
			}
			var stayed bool
			if now, stayed = w.block(tr, waiter.signal, now, until); !stayed {
				last := quota.Answer{Code: codeResourceExhausted, Quota: l.name, Limit: l.limit, Period: l.period}
				return now, &quota.Refusal{Kind: quota.Limited, Last: last, Wait: max(l.resetAt-now, 0)}
			}
		}
	}
	l.sent, l.left = l.sent+1, l.left-1
	me.stated = statedShare{l, l.round, l.sent}
	return now, nil
}

func (l *statedLimit) refill(now instant) {
	if now >= l.resetAt {
		l.round, l.sent, l.left = l.round+1, 0, l.size
		l.resetAt, l.guessed = now+l.period, true
	}
}

func (l *statedLimit) dequeue(w *waiter) {
	wasFront := l.queue.front == w
	w.leave()
	if l.waiting--; wasFront {
		l.wakeFront()
	}
}

func (l *statedLimit) wakeFront() {
	if l.queue.front != nil {
		l.queue.front.wake()
	}
}

// served notes a success under the limit. One that stated it has just reset the count.
func (l *statedLimit) served() {
	l.unstated++
	if l.retired() {
		l.wakeFront()
	}
}

// retired reports that the server has stopped stating the limit.
func (l *statedLimit) retired() bool { return l.unstated >= min(l.size, minRun) }

func (l *statedLimit) stale(now instant) bool {
	return l.waiting == 0 && (l.retired() || now > l.heardAt+max(l.period, watchIdle)+time.Second)
}

func (l *statedLimit) usage(target string, now instant) quota.LimitUsage {
	u := quota.LimitUsage{Name: l.name, Target: target, Count: l.size, Per: l.period}
	if now < l.resetAt {
		u.Used = min(max(l.size-l.left, 0), l.size)
	}
	return u
}
