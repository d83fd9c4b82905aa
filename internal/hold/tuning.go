package hold

import (
	"time"

	"github.com/retry/retry/internal/wait"
)

// The guarantees.
const (
	// ownTime is the least of a call's last time that a hold leaves to it.
	ownTime = 10 * time.Second
	// stallTime is how long nothing must succeed before failures are an outage.
	// Plain backoff rides out anything shorter with one retry.
	stallTime = time.Second
	// A call that a pace has failed more than reserveAfter times has turns saved
	// up for it, reserveGrowth times as many with each failure. Fewer failures are
	// common by chance, and saving up for them would waste the quota.
	reserveAfter, reserveGrowth = 2, 4
	// Servers round waits up to statedRounding, so one that short is no sign of a large call.
	statedRounding = time.Second
	// failFastWait is how long HoldFailFast lets a call wait for a first probe.
	failFastWait = 250 * time.Millisecond
)

// The detector.
const (
	// minRun failures in a row make a stall. A pool of four workers gets there
	// with its first retry.
	minRun = 5
	// Where successes are sparse, the run must be sparseFactor times the usual
	// one. Chance does that about once in e^sparseFactor successes.
	sparseFactor = 12
	// breakerRun failures in a row open the circuit under HoldFailFast.
	breakerRun = 10
	// minExcess is by how many throttled first attempts must outnumber successful
	// ones. A server that throttles 30% at random gets there once in a million calls.
	minExcess = 16
	// A pool of workers slows down when it is refused, so a small share of refusals
	// already shows a limit. There a success counts only poolWeight. In a pool, new
	// calls follow successes poolLead times sooner than the next success does.
	poolWeight, poolLead = 0.1, 4
	// meanWeight is how much each sample moves the detector's means.
	meanWeight = 1.0 / 8
	// minVariety is how many branches, or credentials, must fail before a hold
	// takes in the ones that haven't.
	minVariety = 5
	// A small pool has too few calls for that, so poolVariety branches do once a
	// stall has lasted poolStall. Any branch with a crowd has its own hold by then.
	poolVariety, poolStall = 3, 2 * stallTime
	// minOverlaps failures beside another call's show a crowd. One may be a call
	// and the call nested in it.
	minOverlaps = 2
	// selectiveRun is how often a retry must fail after a new call has passed, with
	// no retry passing, to show that the server refuses particular calls.
	selectiveRun = 8
	// A scope gets no hedges for strugglingTime after a failure, if over
	// strugglingShare of its attempts fail. Each moves the share by shareWeight.
	strugglingShare, shareWeight = 0.1, 1.0 / 32
	strugglingTime               = 10 * time.Second
)

// Probing.
const (
	// firstGap is the wait before a hold's first probe, and the longest that a
	// retry in its own time waits while nothing is sent.
	firstGap = 250 * time.Millisecond
	// Gaps double up to steadyGap. Then they are the hold's age over ageShare, so
	// that noticing the end adds at most that share, up to longestGap, which is
	// that of the default backoff.
	steadyGap  = time.Second
	ageShare   = 4
	longestGap = 32 * time.Second
	// busyGap is the longest gap while new calls keep coming, as they may differ
	// from the refused ones in a way that can't be seen, or while a call is overdue.
	busyGap = 2 * time.Second
	// One in arrivalsPerProbe new calls probes, if that is sooner.
	arrivalsPerProbe = 32
	// While most calls succeed, a stated wait stops everyone only once confirmingProbes have failed too.
	confirmingProbes = 2
	// A probe that has had no refusal for silentLags times the usual delay of one
	// was accepted. minSilence allows for a hiccup, and minLag for a clock that
	// stands still. Each quicker refusal lowers the usual delay by lagWeight.
	silentLags, lagWeight = 2, 0.25
	minSilence, minLag    = 100 * time.Millisecond, 10 * time.Millisecond
)

// Windows.
const (
	// A quota that stays shut for windowGaps first gaps is taken for a window. That
	// takes three failed probes. One of under minWindow calls is paced as a bucket.
	windowGaps, minWindow = 6, 3
	// A pace that has been cut over windowCuts times has not been using up a window.
	windowCuts = 20
	// Chance makes what looks like a window of under smallWindow calls, so such a
	// one does not wipe out what the pace had learned.
	smallWindow = 16
	// Once a window is known, a stop of under its time shut over briefShare is not its end.
	briefShare = 8
	// Each probe goes approach of the way to where the next window is expected,
	// and at least periodShare of a period. That takes about three probes.
	approach, periodShare = 0.85, 0.03
	// A refusal within sizeShare of the last window's size ends this one.
	sizeShare = 1.0 / 16
	// A window is used up from windowStart times its mean rate, with a step of
	// windowSteps a period. That takes under half of the period, and leaves little
	// in flight when it runs out.
	windowStart, windowSteps = 2.0, 2.0
	// It starts at no less than startRate and windowStep, so that the processes of
	// a fleet start level, and a limit that was lifted is outgrown in seconds.
	windowStep = 0.4
)

// Draining.
const (
	// firstWindow attempts may be in flight at first, as in TCP.
	firstWindow = 2
	// slotTime is how long attempts can fill the window, so that long polls and
	// idle streams block nobody.
	slotTime = time.Second
	// A healthy server times out now and then, so it takes relapseRun timeouts in a row to
	// show a queue. That is forgotten after slowTime, which outlasts most backlogs.
	relapseRun, slowTime = 3, 2 * time.Minute
	// Latency under the timeout over timeoutShare is never taken for a queue, as a
	// healthy server's can vary a hundredfold.
	timeoutShare = 4
	// baselineSamples successes set the latency of an idle server. The window
	// stops growing at queueShare and queueDelay above it, and then shrinks by up
	// to mostShrink with each success.
	baselineSamples        = 8
	queueShare, queueDelay = 0.5, 100 * time.Millisecond
	mostShrink             = 0.5
)

// Pacing. Rates are in attempts a second. A step is what one attempt adds to the
// rate, and so also the share by which the rate grows in a second.
const (
	// startRate is the pace when nothing is known of the quota.
	startRate = 4.0
	// The step is baseStep times the root of the rate, and a refusal leaves at most
	// cutShare. A process at 1 a second is then refused about every 20 s, which 50
	// of them can afford, and a lone one at 50 still finds its limit every 3 s.
	baseStep, cutShare = 0.004, 0.9
	// Below 1 a second the step stays at baseStep, which lifts the poorest of a
	// fleet. Below slowRate it shrinks again, or most attempts would be refused.
	slowRate = 0.25
	// The processes of a fleet start at very different rates, and larger steps level them
	// sooner. So until the first rest, a step is at least earlyStep over the hold's age
	// plus earlyTime. Slow paces can't afford the refusals, so that is kept to earlyShare
	// of what the rate is above 1 a second.
	earlyStep, earlyTime, earlyShare = 1.5, 10 * time.Second, 0.03
	// The step grows with the rate's rise since the last cut, to the power of
	// stepPower, to find a lifted limit. A higher power lets one process flood a fleet.
	stepPower = 3
	// maxStep is the step while the quota is unknown. Any step is also kept to
	// stepShare of the rate, and to lagStep over the delay of a refusal.
	maxStep, stepShare, lagStep = 2.0, 0.25, 0.5
	// A boost lasts while over boostShare of each round is served, since a lone
	// refusal may be chance.
	boostShare = 0.75
	// A round of cutWeight attempts moves the rate halfway to what it served.
	cutWeight = 8
	// barrenRefusals in a row, after the one that cut the pace, show a spent quota.
	barrenRefusals = 2
	// From minPlaces attempts in flight at a refusal, the limit may be on those.
	minPlaces = 4
	// timerSlack is how far a fast pace may catch up after a late timer.
	timerSlack = 2 * time.Millisecond
)

// Bursting.
const (
	// A pace is tested after burstAfter cuts, if fewer than burstRound attempts were
	// served for each. Rarer refusals leave it fast enough, whatever their cause.
	burstAfter, burstRound = 4, 20
	// A dry quota serves at most burstLuck of burstSize attempts, besides what it refills
	// meanwhile. A server that refuses half at random serves more in 19 tests of 20.
	burstSize, burstLuck = 12, 3
)

// Resting.
const (
	// A pace is given up at measuredFloor of the rate that a rest measured, or else at
	// guessedFloor of what it served in its first sampleTime. The rates in a fleet wander
	// widely, so higher floors would make it rest. Low rates wander most, so floorMargin
	// comes off both, but never below lowestFloor.
	measuredFloor, guessedFloor, floorMargin, lowestFloor = 1.0 / 3, 1.0 / 6, 0.75, 0.1
	sampleTime                                            = 5 * time.Second
	// Any pace is given up at slowestRate, which is below the smallest quotas in common use.
	slowestRate = 0.05
	// A pace must bring the odds of a refusal down to oddsShare of what they were without
	// one, and below even. It is given up once it is maxLosses refusals over that. Those in
	// the first settleTime of a first pace don't count, as a fleet starts far too fast.
	oddsShare, maxLosses, settleTime = 0.5, 10, 12 * time.Second
	// While new calls pile up, whatever a first pace fails to serve will later fail. So it
	// has only busySettleTime, and must be served three times for each refusal.
	busySettleTime, busyCredit = time.Second, 1.0 / 3
	// A first pace below auditRate has no room to fall to a floor, so it is audited.
	auditRate = 2.5
	// A pace is also audited if it has been cut over auditCuts times, and has served under
	// auditRound attempts for each cut. It is then likely in a large fleet that is about to rest.
	auditCuts, auditRound = 12, 3
	// A pace is not audited if it keeps steadyShare of its initial rate and serves steadyRound
	// attempts for each refusal, as a lone process does on a slow bucket.
	steadyShare, steadyRound = 0.9, 6
	// A rest ends at a multiple of its length on the wall clock. Each is restGrowth
	// times the last, so that trying again costs little beside a lasting rival.
	firstRest, restGrowth, longestRest = 40 * time.Second, 4, wait.Cycle
	// It measures over its last measureTime, when the most processes are resting too.
	// A process may join a rest with only leastMeasure to go, or it would take the next alone.
	measureTime, leastMeasure = 10 * time.Second, 2 * time.Second
	// Its backlog leaves about as fast as it came, and at most maxReleaseGap apart.
	maxReleaseGap = 50 * time.Millisecond
)

// The queue.
const (
	// A call that came in the last freshTime goes first, which keeps new calls
	// fast and shows how the server treats them. But one turn in so many is the
	// oldest call's. A pace may last for good, so it is fairer.
	freshTime                         = time.Second
	drainOldestEvery, paceOldestEvery = 8, 2
)

// Bounds on state.
const (
	// calmTime is how long calls must flow freely before a hold ends.
	calmTime = 2 * time.Second
	// idleTime is how long evidence outlives the last failure. probingIdle is how
	// long a hold that is still probing does, which outlasts any default backoff.
	idleTime, probingIdle = 30 * time.Second, time.Minute
	// scopesPerHold is how many scopes have evidence, for each hold that there may
	// be. Every target may have minScopes.
	scopesPerHold, minScopes = 8, 32
	// maxDepth bounds the work that a path of many segments can cause.
	maxDepth = 12
	// maxText bounds each text that a hold keeps for its reports.
	maxText = 256
)
