package limit

import (
	"cmp"
	"math"
	"time"

	"github.com/retry/retry/internal/wait"
)

const (
	// resetError is how far off a reset may be, as some are rounded to seconds.
	resetError = time.Second
	// Attempts that leave within sameTime of each other may arrive in any order.
	sameTime = 250 * time.Millisecond
	// costMemory is about how many attempts the mean cost is taken over.
	costMemory = 64
	// After a refusal, and until the cost of a call is known, a full bucket is assumed to hold
	// firstBurst calls.
	firstBurst = 10
	// fewServed is how many attempts it takes to know their cost.
	fewServed = 4
	// After a refusal, calls wait until the bucket has headroom times what the refused one needed,
	// because that figure is rough. It shrinks by largestDecay with each success.
	headroom, largestDecay = 1.25, 0.98
)

// bucket tracks one of a model API's limits, on requests or on tokens. Only the server knows what a
// request costs in tokens, so the bucket learns the mean cost from its answers.
//
// A real bucket refills steadily. But services that copy these headers may use a window, which refills all
// at once. So it expects nothing back before the reset, until it has seen a steady refill.
type bucket struct {
	name   string
	tokens bool
	size   float64

	// latest is the answer to the attempt that the server counted last.
	latest reading
	// level is what is thought to be left at levelAt, and fullAt when it will be full.
	level           float64
	levelAt, fullAt wait.Instant

	// steady says that it seems to refill steadily. window says that it is known not to.
	steady, window bool
	// longestReset is the longest reset seen. least and most are the range of what was remaining in
	// the answers that had it. See compare.
	longestReset time.Duration
	least, most  float64
	// windowEnd is when the bucket will be full at the latest, if it is a window.
	windowEnd wait.Instant

	// spent is what the last served attempts took in all. largest is the level that a refused
	// attempt would have needed.
	spent, served, largest float64
	hasRefused             bool
}

// reading is what one answer said.
type reading struct {
	sentAt    wait.Instant
	remaining float64
	reset     time.Duration
	// counted is false if the attempt left before the bucket was known. Its sentAt
	// is then the time of its answer.
	counted bool
}

// cost is what an attempt is expected to take. It includes a share of what other
// processes take, which is how they come to divide the bucket.
func (b *bucket) cost() float64 {
	mean := max(b.spent, 0) / max(b.served, 1)
	switch {
	case !b.tokens && !b.hasRefused:
		return 1
	case !b.tokens:
		return max(mean, 1)
	case b.served >= fewServed || !b.hasRefused:
		return mean
	}
	return max(mean, cmp.Or(b.largest/headroom, b.size/firstBurst))
}

// rate is the refill in a second, or 0 if it may not be steady.
func (b *bucket) rate() float64 {
	if !b.steady {
		return 0
	}
	return (b.size - b.latest.remaining) / b.latest.reset.Seconds()
}

func (b *bucket) refill(now wait.Instant) {
	b.level, b.levelAt = min(b.level+b.rate()*(now-b.levelAt).Seconds(), b.size), now
	if now >= b.fullAt {
		b.level, b.fullAt = b.size, wait.Never
	}
}

// needed returns the level at which a call may go. A steady bucket keeps a margin, which costs no
// throughput and grows with the attempts that are unanswered. A window keeps none, as what is left
// at its reset is lost.
func (b *bucket) needed(unanswered int) float64 {
	need := b.cost()
	if b.steady && (b.tokens || b.hasRefused) {
		need = max((2+math.Sqrt(float64(unanswered)))*need, b.largest)
	}
	return min(max(need, 1), b.size)
}

// readyAt returns when the next call may go.
func (b *bucket) readyAt(now wait.Instant, unanswered int) wait.Instant {
	b.refill(now)
	lack, rate := b.needed(unanswered)-b.level, b.rate()
	switch {
	case lack <= 0:
		return now
	case lack < rate*(b.fullAt-now).Seconds():
		return now + time.Duration(lack/rate*float64(time.Second)) + time.Millisecond
	}
	return b.fullAt
}

// take charges an attempt. Its answer will say when the bucket is full; until then
// the guess is that it takes no longer than a minute.
func (b *bucket) take(now wait.Instant) {
	b.refill(now)
	b.level -= b.cost()
	if b.fullAt == wait.Never {
		b.fullAt = now + min(max(b.latest.reset, resetError), time.Minute)
	}
	b.project(now)
}

// project sets when a steady bucket will be full.
func (b *bucket) project(now wait.Instant) {
	if rate := b.rate(); rate > 0 {
		b.fullAt = now + time.Duration(min((b.size-b.level)/rate, maxPer.Seconds())*float64(time.Second))
	}
}

// hear takes in an answer. It ignores one that is older than the latest, and otherwise learns from
// it how the bucket refills and what attempts cost.
func (b *bucket) hear(now wait.Instant, r reading) {
	b.compare(r)
	before := b.latest
	switch gap := r.sentAt - before.sentAt; {
	case before.reset == 0, r.counted && gap > sameTime:
	case gap < -sameTime, r.remaining > before.remaining, !r.counted && before.counted:
		if !b.steady && gap >= -sameTime {
			b.windowEnd = min(b.windowEnd, now+r.reset)
		}
		return // The server counted it earlier.
	}
	b.latest = r

	// Each request moves a steady bucket's reset, but not a window's.
	anew := r.sentAt > b.windowEnd-resetError || before.reset == 0
	if anew {
		b.windowEnd = now + r.reset
	} else {
		b.steady = b.steady || r.counted && r.sentAt+r.reset > b.windowEnd+resetError
		b.windowEnd = min(b.windowEnd, now+r.reset)
	}
	if b.window {
		b.steady, b.windowEnd = false, max(b.windowEnd, r.sentAt+r.reset)
	}
	switch {
	case !r.counted:
	case anew && !b.steady:
		b.spent += b.size - r.remaining
	default:
		b.spent += min(before.remaining+b.rate()*(r.sentAt-before.sentAt).Seconds(), b.size) - r.remaining
	}
}

// compare detects a sliding window. A steady bucket's reset is in proportion to its use, so two
// answers with the same reset but very different use show that this is not one.
func (b *bucket) compare(r reading) {
	switch longer := r.reset - b.longestReset; {
	case longer > resetError:
		b.longestReset, b.least, b.most = r.reset, r.remaining, r.remaining
	case longer >= -resetError && r.reset > 10*resetError:
		b.least, b.most = min(b.least, r.remaining), max(b.most, r.remaining)
		b.window = b.window || b.most-b.least >= b.size/4
	}
}

// estimate sets the level from the latest answer, less the attempts that it leaves out. It does not
// matter when the server counted that attempt, since what has refilled and what has been sent in
// the meantime cancel out.
func (b *bucket) estimate(now wait.Instant, unanswered int) {
	level := b.latest.remaining + b.rate()*(now-b.latest.sentAt).Seconds()
	if b.fullAt = b.windowEnd; !b.steady && now >= b.windowEnd {
		level, b.fullAt = b.size, now+min(max(b.latest.reset, resetError), time.Minute)
	}
	b.level, b.levelAt = min(level-b.cost()*float64(unanswered), b.size), now
	b.project(now)
}

// countServed counts an attempt toward the mean cost. It halves the totals now and then, so that old costs
// fade. It prefers to do so when no attempt is in flight, since spent may already include their tokens.
func (b *bucket) countServed(idle bool) {
	b.largest *= largestDecay
	if b.served++; b.served >= costMemory && idle || b.served >= 4*costMemory {
		b.spent, b.served = b.spent/2, b.served/2
	}
}

// refused takes the wait that came with a 429, and reports whether it lasts until the reset. A
// shorter wait shows that the bucket refills steadily, and how much the request needed.
func (b *bucket) refused(now wait.Instant, stated time.Duration) (untilReset bool) {
	if b.hasRefused = true; b.window || now+stated >= b.latest.sentAt+b.latest.reset-resetError {
		return true
	}
	b.steady = true
	b.largest = max(b.largest, headroom*(b.latest.remaining+b.rate()*stated.Seconds()))
	return false
}
