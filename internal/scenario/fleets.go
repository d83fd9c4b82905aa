package scenario

import (
	"math"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/quota"
)

// Rival returns a client that backs off by itself. An eager one waits a tenth as long.
func Rival(seed uint64, eager bool) Client {
	cfg := retry.Config{Hold: quota.HoldOff, Rand: Jitter(seed + 1<<32)}
	if eager {
		cfg.Backoff, cfg.MaxAttempts = backoff.Exponential{Initial: 100 * ms, Max: sec, Spread: backoff.Full}, 10
	}
	return HTTP(cfg)
}

func bucket50() Server { return Limited(50*ms, Bucket(50, 50)) }

func competingRows() []Row {
	const end = 5 * minute
	ours := func(c Call) bool { return c.Process == 0 }
	rival := func(name string, eager bool, load func(*Run)) Row {
		return Row{
			Name: name, Chaotic: true,
			Run: func(seed uint64, client Client) *Result {
				run := Start(seed, bucket50(), client)
				load(run)
				return run.Process(Rival(seed, eager)).Pool(Pool{Workers: 32, To: end}).Wait()
			},
			Judge: func(r *Result) []Figure {
				return []Figure{FailedShare("failed", r.Select(ours)), floor("done", r.Done(end, ours), 0.7)}
			},
		}
	}
	workers := func(run *Run) { run.Pool(Pool{Workers: 32, To: end}) }
	streaming := rival("rival-stream", true, func(run *Run) {
		run.Arrivals(Stream{PerSecond: 20, To: end, Deadline: 10 * sec, Poisson: true})
	})
	streaming.Interactive, streaming.Chaotic = true, false
	twice := Stream{PerSecond: 200, To: minute, Deadline: 5 * sec}
	return []Row{
		streaming,
		rival("rival-eager", true, workers),
		rival("rival-polite", false, workers),
		stream("in-flight-stream", func() Server { return AtOnce(20, 500*ms) }, Stream{PerSecond: 60, To: 2 * minute, Deadline: 5 * sec}, onlyFailures),
		stream("bucket-2x", func() Server { return Limited(20*ms, Bucket(100, 20)) }, twice, onlyFailures),
		stream("window-2x", func() Server { return Limited(20*ms, FixedWindow(100, sec, 0)) }, twice, onlyFailures),
	}
}

// fleetOf starts processes that each get the same load, and waits for them.
func fleetOf(seed uint64, server Server, client Client, processes int, load func(*Run)) *Result {
	run := Start(seed, server, client)
	load(run)
	for range processes - 1 {
		load(run.Process(client))
	}
	return run.Wait()
}

func fleetRows() []Row {
	const end = 5 * minute
	fleet := func(name string, processes, workers int, server func() Server, share float64) Row {
		return Row{
			Name: name, Chaotic: true,
			Run: func(seed uint64, client Client) *Result {
				return fleetOf(seed, server(), client, processes, func(run *Run) { run.Pool(Pool{Workers: workers, To: end}) })
			},
			Judge: func(r *Result) []Figure {
				poorest := math.MaxInt
				for p := range processes {
					poorest = min(poorest, r.Done(end, func(c Call) bool { return c.Process == p }))
				}
				return []Figure{allFailed(r), thrift(r, share), floor("poorest", poorest, 0.5), floor("done", r.Done(end, nil), 0.95)}
			},
		}
	}
	window := func() Server { return Limited(50*ms, FixedWindow(3000, minute, 0)) }
	return []Row{
		fleet("fleet-8-bucket", 8, 16, bucket50, 0.15),
		fleet("fleet-50-bucket", 50, 16, bucket50, 0.25),
		fleet("fleet-50-small", 50, 4, bucket50, 0.25),
		fleet("fleet-8-window", 8, 16, window, 0.3),
		fleet("fleet-50-window", 50, 16, window, 0.3),
		{
			Name: "fleet-restart",
			Run: func(seed uint64, client Client) *Result {
				capacity := Bucket(400, 100)
				server := Down(20*ms, func(now time.Duration, _ Request) bool {
					remaining, _ := capacity(now)
					return remaining < 0 || 5*sec <= now && now < 35*sec
				})
				return fleetOf(seed, server, client, 8, func(run *Run) {
					run.Arrivals(Stream{PerSecond: 25, To: minute, Deadline: 5 * sec, Poisson: true})
				})
			},
			Judge: func(r *Result) []Figure { return []Figure{FailedCount(r.Select(nil)), thrift(r, 0.5)} },
		},
	}
}
