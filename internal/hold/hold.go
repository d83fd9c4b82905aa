package hold

import (
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// hold joins a scope's detector, controller and queue. Its Set's lock guards it.
// This file has what outcomes do to it, and admit.go what calls do.
type hold struct {
	// verb and prefix describe the scope in events, and name in usage.
	verb, prefix, name string
	breaker            bool
	evidence           *detector
	control            controller
	queue              queue

	// seen and yielding are what follow last found: the controller's state, and the result of yields.
	seen     state
	yielding bool
	// on is whether the hold was last reported as started, at startedAt.
	on        bool
	startedAt wait.Instant

	// last is the server's latest refusal, statedUntil the end of its stated wait,
	// and longestStated the longest such wait since the last success.
	last          policy.Failure
	statedUntil   wait.Instant
	longestStated time.Duration
	// sentAt is when an attempt last left, delayedAt when the hold was last in the
	// way, and failedAt when the latest attempt left that failed while probing.
	sentAt, delayedAt, failedAt wait.Instant

	// nextAt is when the queue's keeper must dispatch again.
	nextAt wait.Instant
	// No turn is given before pausedUntil. The next then goes to reserved, if that is set.
	reserved    *waiter
	pausedUntil wait.Instant
	// reservedAt is when a turn was last reserved.
	reservedAt wait.Instant
	// releaseGap spaces the turns of a backlog in a rest.
	releaseGap time.Duration
}

// over reports whether nobody is waiting or is likely to have to.
func (h *hold) over(now wait.Instant) bool {
	c := &h.control
	quiet, enough := now-max(h.delayedAt, h.evidence.failedAt, h.statedUntil), max(calmTime, c.silence(), c.window.shut)
	switch c.state.(type) {
	case *probing:
		enough = max(probingIdle, c.window.period)
	case *draining:
		quiet = now - h.delayedAt // Failures here and there are for plain backoff.
	case *resting:
		enough = idleTime
	}
	return quiet > enough && h.queue.keeper() == nil
}

// settle takes an outcome that the evidence has taken already, and tripped on if trips.
func (h *hold) settle(now wait.Instant, call *Call, r result, f *policy.Failure, trips bool) {
	h.control.settle(now, r)
	switch {
	case r.signal.Failed():
		h.hear(now, f)
		h.fail(now, call, r)
		if trips {
			h.control.trip(now, r)
		}
	case r.signal == Served:
		if h.longestStated = 0; h.yields() {
			h.queue.wakeUrgent()
		}
	}
	h.follow(now)
	h.dispatch(now)
}

func (h *hold) fail(now wait.Instant, call *Call, r result) {
	switch c := &h.control; {
	case is[*probing](c.state):
		h.failedAt = max(h.failedAt, r.sentAt)
		for w := h.queue.overdue.Front; w != nil && h.dueAt(w.Value.call) <= h.failedAt; w = h.queue.overdue.Front {
			h.dismiss(w, refused)
		}
	case !is[*pacing](c.state):
	case h.evidence.selective():
		c.enter(now, c.giveUp(now))
	case r.state == c.state:
		call.pacedFailures++
	}
}

// follow acts on a change of the controller's state.
func (h *hold) follow(now wait.Instant) {
	state, yielded := h.control.state, h.yielding
	changed := state != h.seen
	if changed {
		h.seen, h.delayedAt, h.reserved, h.pausedUntil, h.releaseGap = state, now, nil, now, 0
	}
	if oldest := h.queue.oldest(); changed && oldest != nil && is[*resting](state) {
		// Let go at once, the backlog would fail together and retry together.
		h.releaseGap = min((now-oldest.Value.queuedAt)/time.Duration(h.queue.len()), maxReleaseGap)
	}
	if changed && !is[*probing](state) {
		h.evidence.clear(now)
		h.queue.wakeUrgent()
	}
	if h.yielding = h.yields(); h.yielding && !yielded {
		h.queue.wakeAll()
	}
}

// hear keeps what callers may know of each other's failures: never an error's text or a body.
func (h *hold) hear(now wait.Instant, f *policy.Failure) {
	q := f.Quota
	q.Name = clip(q.Name)
	h.last = policy.Failure{Code: f.Code, HTTPStatus: f.HTTPStatus, Wait: f.Wait, Quota: q, Fate: policy.NotSent}
	if f.Wait > 0 {
		h.statedUntil, h.longestStated = now+f.Wait, max(h.longestStated, f.Wait)
	}
}

func (h *hold) refusal(kind quota.RefusalKind, now wait.Instant) *quota.Refusal {
	r := &quota.Refusal{Kind: kind, Last: h.last, Wait: max(h.statedUntil-now, 0)}
	r.Last.Wait = r.Wait
	return r
}

// usage describes the quota that the server named, if it gave its size.
func (h *hold) usage() (quota.LimitUsage, bool) {
	q := h.last.Quota
	u := quota.LimitUsage{Name: q.Name, Count: q.Limit, Per: q.Period, Used: q.Limit}
	if p, ok := h.control.state.(*pacing); ok {
		u.Used = min(u.Used, int64(h.control.window.served+p.sent-p.dry))
	}
	return u, q.Limit > 0
}
