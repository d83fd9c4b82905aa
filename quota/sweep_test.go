//go:build long

package quota_test

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
	"github.com/retry/retry/quota"
)

var (
	sweepSize = flag.Uint64("sweep", 30, "how many random quotas, and kinds of traffic, to try")
	sweepFrom = flag.Uint64("sweep.from", 100, "the seed of the first")
)

// randomQuota is a server, a pool of workers, and enough jobs to meet the limit
// several times over.
type randomQuota struct {
	kind             string
	limit            int
	period, phase    time.Duration
	burst            float64
	success, refusal time.Duration
	hinted           bool
	workers, jobs    int
}

func drawQuota(seed uint64) randomQuota {
	r := rand.New(rand.NewPCG(seed, 2))
	between := func(low, high float64) float64 { return low * math.Pow(high/low, r.Float64()) }
	q := randomQuota{
		kind:    []string{"fixed", "sliding", "bucket"}[r.IntN(3)],
		limit:   int(between(5, 1000)),
		period:  []time.Duration{time.Second, 5 * time.Second, 10 * time.Second, 30 * time.Second, time.Minute}[r.IntN(5)],
		success: time.Duration(between(1, 10_000)) * time.Millisecond,
		hinted:  r.IntN(4) == 0,
		workers: int(between(1, 1001)),
	}
	q.phase = time.Duration(r.Int64N(int64(q.period))).Round(time.Millisecond)
	q.burst = math.Round(between(1, float64(q.limit)))
	if q.refusal = q.success; r.IntN(2) == 0 {
		q.refusal = min(q.success, scenario.Latency)
	}
	q.jobs = max(q.limit*(5+r.IntN(12)), 3*q.workers)
	return q
}

func (q randomQuota) run(seed uint64, hold quota.HoldMode) *scenario.Result {
	server := scenario.Quota{Success: q.success, Refusal: q.refusal, RetryAfter: q.hinted}
	switch q.kind {
	case "fixed":
		server.Limiter = scenario.FixedWindow(q.limit, q.period, q.phase)
	case "sliding":
		server.Limiter = scenario.SlidingWindow(q.limit, q.period)
	default:
		server.Limiter = scenario.Bucket(float64(q.limit)/q.period.Seconds(), q.burst)
	}
	client := scenario.HTTP(retry.Config{Hold: hold, Rand: scenario.Jitter(seed)})
	return scenario.Start(seed, server.Server(), client).Workers(q.workers, q.jobs).Wait()
}

// contest is one random quota, with holds and with independent backoff.
type contest struct {
	randomQuota
	seed        uint64
	ours, alone *scenario.Result
}

func runContest(t *testing.T, seed uint64) contest {
	t.Helper()
	q := drawQuota(seed)
	run := func(hold quota.HoldMode) *scenario.Result {
		return simulate(t, func() *scenario.Result { return q.run(seed, hold) })
	}
	return contest{q, seed, run(quota.HoldWait), run(quota.HoldOff)}
}

func (c contest) failed() (ours, alone float64) {
	return float64(c.ours.Select(nil).Failed), float64(c.alone.Select(nil).Failed)
}

// slower allows 8 s, by which two runs of independent backoff differ with the last job's waits.
func (c contest) slower() bool { return c.ours.Took > c.alone.Took*115/100+8*time.Second }

func (c contest) String() string {
	ours, alone := c.failed()
	return fmt.Sprintf("seed %d, %v: %v against %v, %v failed against %v",
		c.seed, c.randomQuota, c.ours.Took.Round(time.Second), c.alone.Took.Round(time.Second), ours, alone)
}

func TestSharingIsNoWorseThanIndependentBackoff(t *testing.T) {
	var refusals [2]int
	for seed := range uint64(30) {
		c := runContest(t, seed)
		ours, alone := c.failed()
		assert.False(t, c.slower(), c)
		assert.LessOrEqual(t, ours, alone+2*math.Sqrt(alone)+1, c)
		refusals[0], refusals[1] = refusals[0]+c.ours.Refusals(), refusals[1]+c.alone.Refusals()
	}
	assert.Less(t, refusals[0], refusals[1]/4)
}

func TestRandomQuotasFailNoMoreJobsThanIndependentBackoff(t *testing.T) {
	var (
		slower           uint64
		logSlowdown      float64
		refusals, failed [2]float64
	)
	for seed := *sweepFrom; seed < *sweepFrom+*sweepSize; seed++ {
		c := runContest(t, seed)
		ours, alone := c.failed()
		assert.LessOrEqual(t, ours, 1.1*alone+10, c)
		if c.slower() {
			slower++
			t.Log(c)
		}
		logSlowdown += math.Log(float64(c.ours.Took) / float64(c.alone.Took))
		refusals[0], refusals[1] = refusals[0]+float64(c.ours.Refusals()), refusals[1]+float64(c.alone.Refusals())
		failed[0], failed[1] = failed[0]+ours, failed[1]+alone
	}
	t.Logf("%d were over 15%% slower. Time: %.2f of independent backoff's, as a geometric mean. Refusals: %.0f against %.0f. Failed jobs: %.0f against %.0f.",
		slower, math.Exp(logSlowdown/float64(*sweepSize)), refusals[0], refusals[1], failed[0], failed[1])
	// Hammering gets more out of a quota that saves nothing up, or whose refusals are slow.
	assert.LessOrEqual(t, slower, *sweepSize/20+1)
	assert.Negative(t, logSlowdown)
	assert.Less(t, refusals[0], refusals[1]/4)
}

func (q randomQuota) String() string {
	return fmt.Sprintf("%s %d/%v burst %v, calls %v/%v, hinted %t, %d workers, %d jobs",
		q.kind, q.limit, q.period, q.burst, q.success, q.refusal, q.hinted, q.workers, q.jobs)
}

func TestQuotasThatNeedAHeuristic(t *testing.T) {
	for name, seed := range map[string]uint64{
		"a window that has been waited out is not saved up for again": 10142,
		"slow refusals keep the step small":                           10137,
		"a silent probe sets the delay of a refusal":                  10090,
		"a stated wait of a second is no sign of a large call":        40065,
	} {
		c := runContest(t, seed)
		ours, alone := c.failed()
		assert.False(t, c.slower() || ours > 1.1*alone+10, "%s: %v", name, c)
	}
}
