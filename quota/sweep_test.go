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
	sweepFrom = flag.Uint64("sweep.from", 0, "the seed of the first")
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

func TestSharingIsNoWorseThanIndependentBackoff(t *testing.T) {
	var (
		slower           uint64
		logSlowdown      float64
		refusals, failed [2]int
	)
	for seed := *sweepFrom; seed < *sweepFrom+*sweepSize; seed++ {
		q := drawQuota(seed)
		ours := simulate(t, func() *scenario.Result { return q.run(seed, quota.HoldWait) })
		alone := simulate(t, func() *scenario.Result { return q.run(seed, quota.HoldOff) })
		ourFailed, aloneFailed := ours.Select(nil).Failed, alone.Select(nil).Failed
		slowdown := float64(ours.Took) / float64(alone.Took)
		report := fmt.Sprintf("seed %d, %v: %.2f times %v, %d failed against %d",
			seed, q, slowdown, alone.Took.Round(time.Second), ourFailed, aloneFailed)

		assert.LessOrEqual(t, float64(ourFailed), 1.1*float64(aloneFailed)+10, report)
		// Two runs of independent backoff differ by the last job's luck with its waits.
		const luck = 8 * time.Second
		if ours.Took > alone.Took*115/100+luck {
			slower++
			t.Log(report)
		}
		logSlowdown += math.Log(slowdown)
		refusals[0], refusals[1] = refusals[0]+ours.Refusals(), refusals[1]+alone.Refusals()
		failed[0], failed[1] = failed[0]+ourFailed, failed[1]+aloneFailed
	}
	t.Logf("%d were over 15%% slower.", slower)
	// Hammering gets a little more out of a quota that saves nothing up.
	assert.LessOrEqual(t, slower, *sweepSize/20+1)
	assert.Negative(t, logSlowdown)
	t.Logf("Time: %.2f of independent backoff's, as a geometric mean. Refusals: %d against %d. Failed jobs: %d against %d.",
		math.Exp(logSlowdown/float64(*sweepSize)), refusals[0], refusals[1], failed[0], failed[1])
	assert.Less(t, refusals[0], refusals[1]/4)
}

func (q randomQuota) String() string {
	return fmt.Sprintf("%s %d/%v burst %v, calls %v/%v, hinted %t, %d workers, %d jobs",
		q.kind, q.limit, q.period, q.burst, q.success, q.refusal, q.hinted, q.workers, q.jobs)
}
