package hold

import "github.com/retry/retry/internal/wait"

// bursting sends a few attempts at once, just after a refusal. A quota that has run
// dry refuses nearly all of them. A server that refuses at random serves its usual
// share, and then a pace is of no use.
type bursting struct {
	// pace is the one that was interrupted.
	pace *pacing
	// The first attempt could leave at since, and the latest left at sentAt.
	since, sentAt wait.Instant
	sent, refused int
}

// burstDue reports whether a first pace is refused so often that a burst should test the server.
// Refusals that state a wait may come from a quota of tokens, which would serve a burst of small calls.
func (c *controller) burstDue(r result) bool {
	w := &c.window
	return !c.burst && c.rest == 0 && r.stated == 0 && w.cuts >= burstAfter && w.served < burstRound*w.cuts
}

func (b *bursting) advance(c *controller, now wait.Instant, _ bool) (state, wait.Instant) {
	if b.sent < burstSize && now < b.since+c.silence() {
		return b, now
	}
	if heardBy := b.sentAt + max(c.silence(), minSilence); now < heardBy && b.refused < b.sent {
		return b, heardBy
	}
	refilled := b.pace.rate * (b.sentAt - b.since + c.lag).Seconds()
	if float64(b.sent-b.refused) > refilled+burstLuck {
		return c.giveUp(now), now
	}
	return b.pace, now
}

func (b *bursting) send(_ *controller, now wait.Instant, _ bool) int {
	b.sent, b.sentAt = b.sent+1, now
	return b.sent
}

func (b *bursting) settle(_ *controller, _ wait.Instant, r result) state {
	if r.state == state(b) && r.signal.Failed() {
		b.refused++
	}
	return b
}
