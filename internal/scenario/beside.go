package scenario

import (
	"context"
	"net/http"
	"slices"
	"time"
)

// BesideRows returns the scenarios whose bounds depend on what independent backoff
// reaches on the same arrivals.
func BesideRows() []Row {
	return slices.Concat(blipRows(), lookalikeRows(), competingRows(), thriftRows(), fleetRows())
}

func class(name string) Shape { return func(_ int, req *Request) { req.Class = name } }

// hidden sends calls of a class down one path, so that only the server can tell them from others.
func hidden(name string, cost float64) Shape {
	return func(_ int, req *Request) { req.Class, req.Cost, req.Search = name, cost, true }
}

func (r *Result) class(name string) Summary {
	return r.Select(func(c Call) bool { return c.Class == name })
}

func thrift(r *Result, share float64) Figure {
	return Figure{Name: "refusals", Value: float64(r.Refusals()), Format: "%.0f", Factor: share}
}

func latency(name string, d time.Duration, factor float64, slack time.Duration) Figure {
	return Figure{Name: name, Value: d.Seconds(), Format: "%.2f s", Bound: slack.Seconds(), Factor: factor}
}

func floor(name string, n int, share float64) Figure {
	return Figure{Name: name, Value: float64(n), Format: "%.0f", Factor: share, AtLeast: true}
}

func allFailed(r *Result) Figure { return FailedShare("failed", r.Select(nil)) }

func onlyFailures(r *Result) []Figure { return []Figure{allFailed(r)} }

// stream is a row of independent arrivals at a server.
func stream(name string, server func() Server, calls Stream, judge func(*Result) []Figure) Row {
	calls.Poisson = true
	return Row{Name: name, Interactive: calls.Deadline > 0, Judge: judge, Run: func(seed uint64, client Client) *Result {
		return Start(seed, server(), client).Arrivals(calls).Wait()
	}}
}

func pool(name string, server func() Server, workers Pool, judge func(*Result) []Figure) Row {
	return Row{Name: name, Chaotic: true, Judge: judge, Run: func(seed uint64, client Client) *Result {
		return Start(seed, server(), client).Pool(workers).Wait()
	}}
}

// flapping is a server that is down for the last part of each period.
func flapping(service, down, period time.Duration) Server {
	return Down(service, func(now time.Duration, _ Request) bool { return now%period >= period-down })
}

// downBetween is a server with one outage.
func downBetween(service, from, to time.Duration) Server {
	return Down(service, func(now time.Duration, _ Request) bool { return from <= now && now < to })
}

func blipRows() []Row {
	blip := func(name string, length time.Duration, perSecond float64, deadline, service time.Duration) Row {
		end := sec + length
		calls := Stream{PerSecond: perSecond, To: end + 8*sec + 10*service, Deadline: deadline}
		return stream(name, func() Server { return downBetween(service, sec, end) }, calls, func(r *Result) []Figure {
			after := r.Select(func(c Call) bool { return c.OK && c.Start >= end })
			return []Figure{FailedCount(r.Select(nil)), latency("slowest afterwards", after.Longest, 1.2, 1500*ms)}
		})
	}
	flap := func(name string, down, period time.Duration, perSecond float64, deadline time.Duration) Row {
		calls := Stream{PerSecond: perSecond, To: minute, Deadline: deadline}
		return stream(name, func() Server { return flapping(50*ms, down, period) }, calls, func(r *Result) []Figure {
			return []Figure{allFailed(r), latency("p99", r.Select(nil).P99, 1.2, 100*ms)}
		})
	}
	scaling := func(name string, deadline time.Duration) Row {
		return stream(name, Autoscaled, Stream{PerSecond: 200, To: 5 * minute, Deadline: deadline}, onlyFailures)
	}
	return []Row{
		blip("blip-50ms", 50*ms, 1000, 500*ms, 10*ms),
		blip("blip-100ms", 100*ms, 500, 2*sec, 300*ms),
		blip("blip-200ms", 200*ms, 200, 5*sec, sec),
		blip("blip-1s", 1100*ms, 500, 2*sec, 300*ms),
		blip("blip-200ms-no-deadline", 200*ms, 200, 0, sec),
		blip("blip-1s-no-deadline", 1100*ms, 500, 0, 300*ms),
		flap("flap-100ms-of-2s", 100*ms, 2*sec, 300, 2*sec),
		flap("flap-no-deadline", 100*ms, 2*sec, 300, 0),
		flap("flap-2s-of-5s", 2*sec, 5*sec, 50, 2*sec),
		scaling("scale-from-zero", 10*sec),
		scaling("scale-from-zero-60s", minute),
	}
}

// lookalikeRows have healthy calls beside refused ones that look the same.
func lookalikeRows() []Row {
	row := func(name string, p99 Figure, server func() Server, load func(*Run)) Row {
		return Row{
			Name: name, Interactive: p99.Factor > 1,
			Run: func(seed uint64, client Client) *Result {
				run := Start(seed, server(), client)
				load(run)
				return run.Wait()
			},
			Judge: func(r *Result) []Figure {
				healthy, p99 := r.class("healthy"), p99
				p99.Value = healthy.P99.Seconds()
				return []Figure{FailedShare("healthy failed", healthy), p99}
			},
		}
	}
	quick := latency("p99", 0, 1.2, 100*ms)
	shedding := func() Server {
		return Down(20*ms, func(now time.Duration, req Request) bool { return req.Class == "doomed" && now >= 10*sec })
	}
	healthy := func(perSecond float64, to, deadline time.Duration, shape Shape) Stream {
		return Stream{PerSecond: perSecond, From: 10 * sec, To: to, Deadline: deadline, Poisson: true, Shape: shape}
	}
	shed := func(name string, p99 Figure, low, important float64, deadline time.Duration) Row {
		return row(name, p99, shedding, func(run *Run) {
			run.Arrivals(Stream{PerSecond: low, To: 3 * minute, Deadline: deadline, Poisson: true, Shape: hidden("doomed", 0)})
			run.Arrivals(healthy(important, 3*minute, deadline, hidden("healthy", 0)))
		})
	}
	// Only calls with a cost meet the quota.
	tokens := func(service time.Duration, perSecond, burst float64) func() Server {
		return func() Server { return Guarded(service, Tokens(perSecond, burst)) }
	}
	return []Row{
		shed("shed-35-of-50", quick, 35, 15, 2*sec),
		shed("shed-50-of-55", quick, 50, 5, 2*sec),
		shed("shed-no-deadline", latency("p99", 0, 1, 2*sec), 50, 5, 0),
		shed("dead-shard", quick, 50, 50, 2*sec),
		row("dead-shard-fan-out", quick, shedding, func(run *Run) {
			run.Bursts(30, 5*sec, 2*minute, sec, class("doomed")).Arrivals(healthy(50, 2*minute, sec, class("healthy")))
		}),
		row("hot-channel", quick, tokens(80*ms, 1, 3), func(run *Run) {
			run.Bursts(40, minute, 10*minute, 0, hidden("hot", 1)).Arrivals(healthy(2, 10*minute, 3*sec, hidden("healthy", 0)))
		}),
		row("two-models", quick, tokens(sec, 2, 10), func(run *Run) {
			run.Pool(Pool{Workers: 32, To: 10 * minute, Think: 100 * ms, Shape: hidden("batch", 1)})
			run.Arrivals(healthy(2, 10*minute, 10*sec, hidden("healthy", 0)))
		}),
		row("big-and-small", latency("p99", 0, 1.2, 2*sec), tokens(sec, 5000, 300_000), func(run *Run) {
			run.Pool(Pool{Workers: 16, To: 10 * minute, Think: 100 * ms, Shape: hidden("big", 20_000)})
			run.Arrivals(healthy(2, 10*minute, 10*sec, hidden("healthy", 300)))
		}),
	}
}

func thriftRows() []Row {
	saves := func(share float64) func(*Result) []Figure {
		return func(r *Result) []Figure { return []Figure{allFailed(r), thrift(r, share)} }
	}
	sizes := []float64{200, 500, 1000, 2000, 6000}
	mixed := func(n int, req *Request) { hidden("", sizes[n%len(sizes)])(n, req) }
	return []Row{
		pool("in-flight-pool", func() Server { return AtOnce(10, 2*sec) }, Pool{Workers: 64, Jobs: 2000}, func(r *Result) []Figure {
			return append(saves(0.3)(r), latency("time", r.Took, 1.2, 0))
		}),
		pool("mixed-sizes", func() Server { return Guarded(sec, Tokens(1000, 60_000)) }, Pool{Workers: 40, Jobs: 600, Shape: mixed}, func(r *Result) []Figure {
			return []Figure{atMost("failed", float64(r.Select(nil).Failed), "%.0f", 0), thrift(r, 0.3)}
		}),
		pool("think-time", func() Server { return Limited(50*ms, FixedWindow(1200, minute, 0)) }, Pool{Workers: 100, To: 10 * minute, Think: 2 * sec}, saves(0.1)),
		pool("just-over-pool", bucket50, Pool{Workers: 12, To: 5 * minute}, saves(0.5)),
		stream("just-over-stream", bucket50, Stream{PerSecond: 55, To: 3 * minute}, saves(0.25)),
		pool("long-outage-pool", func() Server { return downBetween(200*ms, 5*sec, 10*minute) }, Pool{Workers: 32, To: 11 * minute}, func(r *Result) []Figure {
			return []Figure{FailedCount(r.Select(nil)), thrift(r, 0.15)}
		}),
		{
			Name: "cron",
			Run: func(seed uint64, client Client) *Result {
				return Start(seed, Limited(50*ms, Bucket(20, 50)), client).Bursts(500, minute, 10*minute, 0, class("cron")).
					Arrivals(Stream{PerSecond: 2, To: 10 * minute, Deadline: 3 * sec, Poisson: true, Shape: class("user")}).Wait()
			},
			Judge: func(r *Result) []Figure {
				return []Figure{FailedShare("cron failed", r.class("cron")), FailedShare("user failed", r.class("user")), thrift(r, 0.2)}
			},
		},
		{
			Name: "three-tiers",
			Run: func(seed uint64, client Client) *Result {
				return Start(seed, downBetween(20*ms, 10*sec, 70*sec), tiers(3, client)).
					Arrivals(Stream{PerSecond: 20, To: 2 * minute, Deadline: 30 * sec, Poisson: true}).Wait()
			},
			Judge: func(r *Result) []Figure {
				return []Figure{FailedCount(r.Select(nil)), {Name: "load", Value: r.Load(10*sec, 70*sec), Format: "%.3f", Factor: 0.1}}
			},
		},
	}
}

// tiers is a chain of services that each answer 503 if their own call fails. Only
// cancellation crosses a hop.
func tiers(n int, client Client) Client {
	return func(send Send) func(context.Context, Request) bool {
		for range n - 1 {
			call := client(send)
			send = func(ctx context.Context, req Request) (Reply, error) {
				hop, cancel := context.WithCancel(context.Background())
				defer cancel()
				defer context.AfterFunc(ctx, cancel)()
				if call(hop, req) {
					return Reply{Status: http.StatusOK}, nil
				}
				return Reply{Status: http.StatusServiceUnavailable}, ctx.Err()
			}
		}
		return client(send)
	}
}
