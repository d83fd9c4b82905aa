package hold

import (
	"slices"

	"github.com/retry/retry/internal/wait"
)

// detector weighs the outcomes in one scope.
type detector struct {
	failedAt, servedAt wait.Instant

	// run counts the failures since the last success, the first at runSince.
	// usualRun is the mean of the runs that successes ended.
	run      int
	runSince wait.Instant
	usualRun mean
	// excess is how far throttled attempts lead successful ones.
	excess float64
	// spacing is the seconds from a success to the next, and lead to the next new call.
	spacing, lead mean
	// share is that of the latest attempts that failed.
	share   float64
	unpaced sample

	branches, credentials variety
	// last is the call that failed last, and overlaps counts the failures of calls
	// that ran beside another.
	last     *Call
	overlaps int
	// skips counts the retries that failed just after a new call had succeeded, which
	// newPassed says. A retry that succeeds resets it.
	skips     int
	newPassed bool
}

// mean is a moving average.
type mean float64

func (m *mean) add(sample float64) { *m += (mean(sample) - *m) * meanWeight }

// variety counts different values, up to minVariety.
type variety struct {
	seen [minVariety]uint32
	n    int
}

func (v *variety) add(hash uint64) {
	if short := uint32(hash >> 32); !v.enough() && !slices.Contains(v.seen[:v.n], short) {
		v.seen[v.n] = short
		v.n++
	}
}

func (v *variety) enough() bool { return v.n == minVariety }

// arrive notes a new call.
func (d *detector) arrive(now wait.Instant) { d.lead.add(min(now-d.servedAt, idleTime).Seconds()) }

func (d *detector) succeed(now, sentAt wait.Instant, retry bool) {
	if sentAt >= d.unpaced.since { // An earlier attempt may have used what the quota had saved up.
		d.unpaced.served++
	}
	d.spacing.add(min(now-d.servedAt, idleTime).Seconds())
	d.usualRun.add(float64(d.run))
	d.share -= d.share * shareWeight
	d.servedAt, d.run, d.newPassed = now, 0, !retry
	if retry {
		d.skips = 0
	}
	if d.pool() {
		d.excess = max(d.excess-poolWeight, 0)
	} else if !retry {
		d.excess = max(d.excess-1, 0)
	}
	if d.excess == 0 {
		d.branches, d.credentials = variety{}, variety{}
	}
}

// fail takes the failure of a call's attempt, which went down the given branch.
func (d *detector) fail(now wait.Instant, call *Call, r result, branch uint64) {
	if d.last != nil && d.last != call && (r.sentAt < d.failedAt || d.last.expected(now)) {
		d.overlaps++
	}
	d.unpaced.failed++
	d.last, d.failedAt = call, now
	d.share += (1 - d.share) * shareWeight
	d.branches.add(branch)
	d.credentials.add(call.Credential)
	if d.run++; d.run == 1 {
		d.runSince = now
	}
	if call.Retry && d.newPassed {
		d.skips, d.newPassed = d.skips+1, false
	}
	// A retry may fail for reasons of its own, but in a pool most attempts are retries.
	if r.signal == Throttled && (!call.Retry || d.pool()) {
		d.excess = min(d.excess+1, minExcess)
	}
}

// trips reports whether the failure just taken calls for a hold.
func (d *detector) trips(now wait.Instant, signal Signal, breaker bool) bool {
	switch {
	case breaker && d.unlikelyRun(breakerRun):
		return true
	case d.overlaps < minOverlaps:
		return false // A lone caller has nobody to wait with.
	case signal == Throttled && d.excess == minExcess && !d.selective():
		return true
	}
	return d.stalled(now)
}

// spread reports whether the failures are over enough branches to speak for all.
func (d *detector) spread(now wait.Instant) bool {
	return d.branches.enough() || d.branches.n >= poolVariety && now-d.runSince >= poolStall
}

func (d *detector) unlikelyRun(least int) bool {
	return d.run >= least && mean(d.run) >= sparseFactor*d.usualRun
}

// pool reports that the calls come from workers, each of which starts one when its last ends.
func (d *detector) pool() bool { return d.lead*poolLead < d.spacing }

// selective reports that the server refuses particular calls, and not a rate.
func (d *detector) selective() bool { return d.skips >= selectiveRun }

// limited reports that a rate limit still seems to be in the way.
func (d *detector) limited() bool { return d.excess >= minExcess/2 && !d.selective() }

// clear forgets the failures that a hold has dealt with.
func (d *detector) clear(now wait.Instant) { d.run, d.excess, d.unpaced = 0, 0, sample{since: now} }

func (d *detector) struggling(now wait.Instant) bool {
	return d.share > strugglingShare && now-d.failedAt < strugglingTime
}
