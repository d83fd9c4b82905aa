package limit

import (
	"slices"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

// queue has the attempts that need the same limits. There is one for each set,
// so that a call stuck on a daily limit doesn't block one that shares only its
// per-minute limit.
type queue struct {
	wait.Queue[place]
	needs
	// cost adds up the waiters'.
	cost int64
	// parents counts the waiters by the attempt that they are nested in, if that has a place under a cap.
	parents map[*Places]int
	// short is what stopped the front when it last tried.
	short shortage
	// readyAt is when the front last expected room.
	readyAt wait.Instant
}

type place struct {
	arrival uint64
	// invited lets a waiter ask the Store without being at the front.
	invited bool
}

func (l *table) queue(n needs) *queue {
	for _, q := range l.queues {
		if q.needs == n {
			return q
		}
	}
	return nil
}

// await queues the attempt. Only the front of a queue keeps a timer. short
// is what stops the attempt, if that is known already.
func (l *table) await(c *wait.Caller, d demand, now wait.Instant, short shortage) (flying bitset, refusal *quota.Refusal) {
	if l.replaced() { // While the Store was being asked.
		return 0, moved
	}
	deadline := c.Deadline(now)
	q := l.queue(d.needs)
	forecast, refusal := l.forecast(now, d, q, deadline, c.MaxWait)
	if refusal != nil {
		return 0, refusal
	}
	q, me := l.enqueue(q, &d)
	defer l.dequeue(q, me, &d)
	if short.delay == wait.Never {
		short = shortage{} // It may have happened while the Store was being asked.
	}

	c.For = quota.Wait{Reason: quota.WaitLimit, Name: forecast.limit.Name, Left: forecast.delay}
	if forecast.delay == 0 && q.short.limit != nil {
		c.For.Name, c.For.Left = q.short.limit.Name, max(q.readyAt-now, 0)
	}
	_, result := c.Until(&l.mu, me.Signal, now, func(now wait.Instant) (bool, wait.Instant) {
		if l.replaced() && q.Front == me {
			refusal = moved
			return true, 0
		}
		found := short
		short = shortage{}
		if found.limit == nil && (q.Front == me || me.Value.invited) && !l.replaced() {
			if flying, found = l.take(c, now, &d); found.limit == nil {
				l.inviteAfter(me)
				return true, 0
			}
			me.Value.invited = false
		}
		if q.Front != me || found.limit == nil {
			return false, wait.Never
		}
		forecast.limit, c.For.Name = found.limit, found.limit.Name
		l.noteShortage(q, found)
		if found.delay == wait.Never {
			return false, wait.Never
		}
		c.For.Left, q.readyAt = found.delay, now+found.delay
		if !l.replaced() && (now+found.delay >= deadline || found.delay > c.MaxWait) {
			refusal = found.limit.refusal(quota.Limited, found.delay)
		}
		return refusal != nil, now + found.delay
	})
	switch result {
	case wait.Full:
		return 0, forecast.limit.refusal(quota.TooManyWaiters, forecast.delay)
	case wait.Left:
		return 0, forecast.limit.refusal(quota.Limited, 0)
	default:
		return flying, refusal
	}
}

func (l *table) enqueue(q *queue, d *demand) (*queue, *wait.Waiter[place]) {
	if q == nil {
		q = &queue{needs: d.needs}
		l.queues = append(l.queues, q)
	}
	l.arrivals++
	d.arrival = l.arrivals
	me := wait.NewWaiter(place{arrival: d.arrival})
	q.Push(me)
	q.cost += d.cost
	if d.within != 0 {
		if q.parents == nil {
			q.parents = map[*Places]int{}
		}
		q.parents[d.parent]++
		l.wakeBlocked() // It may complete a deadlock.
	}
	return q, me
}

func (l *table) dequeue(q *queue, me *wait.Waiter[place], d *demand) {
	wasFront := q.Front == me
	me.Leave()
	q.cost -= d.cost
	if q.parents[d.parent] > 1 {
		q.parents[d.parent]--
	} else {
		delete(q.parents, d.parent)
	}
	if q.Len == 0 {
		l.queues = slices.DeleteFunc(l.queues, func(other *queue) bool { return other == q })
	}
	if wasFront {
		q.Front.Wake()
		l.wakeBlocked()
	}
}

// inviteAfter lets the next two waiters ask the Store too. So while the Store has room a queue
// drains faster and faster, and not at one call for each round trip.
func (l *table) inviteAfter(me *wait.Waiter[place]) {
	if l.store == nil {
		return
	}
	for w, left := me.Next(), 2; w != nil && left > 0; w = w.Next() {
		if !w.Value.invited {
			w.Value.invited, left = true, left-1
			w.Wake()
		}
	}
}

// noteShortage records which limit stops a queue. If that has changed, it wakes the queues that
// were leaving the old limit to this one.
func (l *table) noteShortage(q *queue, short shortage) {
	if before := q.short; before.limit != nil && (before.limit != short.limit || before.delay < wait.Never && short.delay == wait.Never) {
		q.short = shortage{}
		l.wakeBlocked()
	}
	q.short = short
}

// wakeBlocked wakes the queues that have no timer, because they wait for an attempt to end or
// another waiter to go.
func (l *table) wakeBlocked() {
	for _, q := range l.queues {
		if q.short.delay == wait.Never {
			q.Front.Wake()
		}
	}
}

// promised returns a limit that the attempt must leave to an earlier waiter in another queue, which
// is short of it, or nil. Without this, small calls would starve a large one.
func (l *table) promised(d *demand) *declared {
	for _, q := range l.queues {
		limit := q.short.limit
		// That waiter may be waiting for a nested attempt's parent to end.
		circular := d.within != 0 && q.short.delay == wait.Never
		if limit != nil && d.limits&limit.bit != 0 && q.needs != d.needs && q.Front.Value.arrival < d.arrival && !circular {
			return limit
		}
	}
	return nil
}

// deadlocked reports whether a nested attempt would wait for ever on a full cap, because every
// place under it belongs to an attempt whose own nested call is waiting on a full cap. Those
// attempts are sending nothing, so it is safe to let one more go.
func (l *table) deadlocked(d *demand, wanted *declared) bool {
	if d.within == 0 {
		return false
	}
	var stuck bitset
	for i := range l.limits {
		if l.limits[i].full() {
			stuck |= l.limits[i].bit
		}
	}
	for before := bitset(0); stuck != before; {
		before = stuck
		for set := stuck; set != 0; set &= set - 1 {
			if limit := l.first(set); l.blocked(limit, stuck) < limit.inFlight {
				stuck &^= limit.bit
			}
		}
	}
	return stuck&wanted.bit != 0 && stuck&d.within != 0
}

// blocked counts the attempts under a cap that have a nested call waiting on one of caps.
func (l *table) blocked(limit *declared, caps bitset) int {
	attempts := map[*Places]bool{}
	for _, q := range l.queues {
		if q.within&limit.bit == 0 || q.limits&^q.within&caps == 0 {
			continue
		}
		for p := range q.parents {
			for ; p != nil; p = p.outer {
				if p.has(limit) {
					attempts[p] = true
				}
			}
		}
	}
	return len(attempts)
}

// forecast finds the limit that will keep an attempt waiting longest, given the calls ahead of it.
// It refuses the attempt if that wait is too long for it.
func (l *table) forecast(now wait.Instant, d demand, q *queue, deadline, maxWait wait.Instant) (shortage, *quota.Refusal) {
	worst := shortage{limit: l.first(d.limits)}
	for set := d.limits; set != 0; set &= set - 1 {
		limit := l.first(set)
		if limit.Count == 0 {
			continue
		}
		amount := limit.charge(d.cost)
		if amount > limit.Count {
			refusal := limit.refusal(quota.Limited, 0)
			refusal.Cost = amount
			return worst, refusal
		}
		switch {
		case q != nil && limit.Weighted:
			amount += q.cost
		case q != nil:
			amount += q.Len
		}
		delay := limit.window.roomIn(now, amount, limit.Count)
		// MaxStatedWait bounds the time for which the queue stands still, which is at most one span.
		if min(delay, limit.window.span) > maxWait {
			return worst, limit.refusal(quota.Limited, delay)
		}
		if delay > worst.delay {
			worst = shortage{limit, delay}
		}
	}
	if now+worst.delay >= deadline {
		return worst, worst.limit.refusal(quota.Limited, worst.delay)
	}
	return worst, nil
}
