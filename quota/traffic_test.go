//go:build long

package quota_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/scenario"
)

// traffic draws a server that fails in some way, and processes that call it.
type traffic struct {
	*rand.Rand
	notes []any
}

func (d *traffic) note(what ...any) { d.notes = append(d.notes, what...) }

func (d *traffic) between(name string, low, high float64) float64 {
	value := low * math.Pow(high/low, d.Float64())
	d.note(fmt.Sprintf("%s=%.3g", name, value))
	return value
}

func (d *traffic) duration(name string, low, high time.Duration) time.Duration {
	return time.Duration(d.between(name, low.Seconds(), high.Seconds()) * float64(sec))
}

// server also says whether it is a quota, and when its one outage ends, if it has one.
func (d *traffic) server(perSecond float64, service time.Duration) (server func() scenario.Server, isQuota bool, backAt time.Duration) {
	status := []int{http.StatusTooManyRequests, http.StatusServiceUnavailable}[d.IntN(2)]
	refusing := func(refuses func(*scenario.Run, scenario.Request) bool) func() scenario.Server {
		d.note(status)
		return func() scenario.Server {
			return scenario.Guarded(service, func(run *scenario.Run, req scenario.Request) (reply scenario.Reply) {
				if refuses(run, req) {
					reply.Status = status
				}
				return reply
			})
		}
	}
	switch d.IntN(7) {
	case 0:
		backAt = 2*sec + d.duration("outage", 50*time.Millisecond, 40*sec)
		return refusing(func(run *scenario.Run, _ scenario.Request) bool { return 2*sec <= run.Now() && run.Now() < backAt }), false, backAt
	case 1:
		period, share := d.duration("flap", sec, 20*sec), d.between("down", 0.03, 0.6)
		return refusing(func(run *scenario.Run, _ scenario.Request) bool {
			return float64(run.Now()%period) > (1-share)*float64(period)
		}), false, 0
	case 2:
		healthy := d.between("healthy", 0.05, 0.95)
		return refusing(func(_ *scenario.Run, req scenario.Request) bool { return doomedBeyond(healthy, req) }), false, 0
	case 3:
		share := d.between("random", 0.05, 0.7)
		return refusing(func(run *scenario.Run, _ scenario.Request) bool { return run.Float64() < share }), false, 0
	case 4:
		rate, burst := perSecond/d.between("bucket", 0.7, 5), d.between("burst", 1, 100)
		return func() scenario.Server { return scenario.Limited(service, scenario.Bucket(rate, burst)) }, true, 0
	case 5:
		period := d.duration("period", sec, time.Minute)
		size, phase := 1+int(perSecond*period.Seconds()/d.between("window", 0.7, 5)), time.Duration(d.Int64N(int64(period)))
		return func() scenario.Server { return scenario.Limited(service, scenario.FixedWindow(size, period, phase)) }, true, 0
	}
	places := 1 + int(perSecond*service.Seconds()/d.between("in-flight", 0.7, 5))
	return func() scenario.Server { return scenario.AtOnce(places, service) }, true, 0
}

// doomedBeyond spreads a share of healthy calls evenly over the documents.
func doomedBeyond(healthy float64, req scenario.Request) bool {
	_, place := math.Modf(float64(req.Document+req.Process) * math.Phi)
	return place > healthy
}

func drawTraffic(seed uint64) (scenario.Row, retry.Config) {
	d := &traffic{Rand: rand.New(rand.NewPCG(seed, 5))}
	var cfg retry.Config
	if d.IntN(5) == 0 {
		cfg = retry.Interactive()
		d.note("interactive")
	}
	perSecond, service := d.between("rate", 3, 100), d.duration("service", 5*time.Millisecond, 3*sec)
	var deadline time.Duration
	if d.IntN(4) > 0 {
		deadline = 3*service + d.duration("deadline", 200*time.Millisecond, 2*time.Minute)
	}
	processes := 1
	if d.IntN(3) == 0 {
		processes = int(d.between("processes", 2, 20))
	}
	server, isQuota, backAt := d.server(perSecond, service)
	end := max(min(time.Duration(3000/perSecond)*sec, 3*time.Minute), backAt+10*sec)
	shape := func(_ int, req *scenario.Request) { req.Search = seed%2 == 0 }

	load := func(run *scenario.Run) {
		run.Arrivals(scenario.Stream{PerSecond: perSecond / float64(processes), To: end, Deadline: deadline, Poisson: true, Shape: shape})
	}
	if d.IntN(3) == 0 {
		workers := int(d.between("workers", 2, 64))
		jobs := max(1500/processes, 2*workers)
		load = func(run *scenario.Run) {
			run.Pool(scenario.Pool{Workers: workers, Jobs: jobs, Deadline: deadline, Shape: shape})
		}
	}
	rivals, eager := 0, d.IntN(2) == 0
	if isQuota && d.IntN(3) == 0 {
		rivals = int(d.between("rivals", 2, 32))
		d.note(fmt.Sprint("eager=", eager))
	}
	return scenario.Row{
		Name: fmt.Sprint(d.notes),
		Run: func(seed uint64, client scenario.Client) *scenario.Result {
			run := scenario.Start(seed, server(), client)
			load(run)
			for range processes - 1 {
				load(run.Process(client))
			}
			return run.Process(scenario.Rival(seed, eager)).Pool(scenario.Pool{Workers: rivals, To: end, Think: 20 * time.Millisecond}).Wait()
		},
		Judge: func(r *scenario.Result) []scenario.Figure {
			ours := r.Select(func(c scenario.Call) bool { return c.Process < processes })
			if backAt > 0 {
				return []scenario.Figure{scenario.FailedCount(ours)}
			}
			return []scenario.Figure{scenario.FailedShare("failed", ours)}
		},
	}, cfg
}

func TestRandomTrafficFailsNoMoreCallsThanIndependentBackoff(t *testing.T) {
	for seed := *sweepFrom; seed < *sweepFrom+*sweepSize; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			t.Parallel()
			row, cfg := drawTraffic(seed)
			// One run of independent backoff misses this margin against another a few times in a thousand.
			ours, independent := beside(t, row, cfg, 3)
			assert.True(t, ours[0].Met(), "%s: %v against %v", row.Name, ours[0], independent[0])
		})
	}
}

func TestTrafficThatNeedsAHeuristic(t *testing.T) {
	for name, seed := range map[string]uint64{
		"the backlog of a dropped pace leaves gradually":  22413,
		"a stream's pace must be served most of the time": 40307,
	} {
		row, cfg := drawTraffic(seed)
		ours, independent := beside(t, row, cfg, 9)
		t.Log(name, ours, independent)
		assert.True(t, ours[0].Met(), "%s: %s: %v against %v", name, row.Name, ours[0], independent[0])
	}
}
