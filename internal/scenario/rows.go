package scenario

import (
	"net/http"
	"strconv"
	"time"

	"github.com/retry/retry/quota"
)

const (
	sec    = time.Second
	minute = time.Minute
	ms     = time.Millisecond
)

// Rows returns the scenarios with fixed bounds: quotas, then outages, then those in which sharing
// could do harm.
func Rows() []Row { return append(QuotaRows(), OutageRows()...) }

// QuotaRows returns those in which a pool of workers meets a quota.
func QuotaRows() []Row {
	window := func() Limiter { return FixedWindow(100, minute, 0) }
	declared := []quota.Limit{{Count: 100, Per: minute}}
	const windows = 19 * minute
	return []Row{
		quotaRow("window", nil, windows, 185, 1.10, func() Quota { return Quota{Limiter: window()} }),
		quotaRow("window-hinted", nil, windows, 185, 1.10, func() Quota { return Quota{Limiter: window(), RetryAfter: true} }),
		quotaRow("lifted", nil, 3*minute, 120, 1.10, func() Quota { return Quota{Limiter: window().Until(3 * minute)} }),
		quotaRow("slow-calls", nil, windows+10*sec, 300, 1.10, func() Quota { return Quota{Limiter: window(), Success: 5 * sec} }),
		quotaRow("bucket", nil, 39*sec, 150, 1.15, func() Quota { return Quota{Limiter: Bucket(50, 50)} }),
		quotaRow("declared-fixed", declared, windows, 0, 1.06, func() Quota { return Quota{Limiter: window()} }),
		quotaRow("declared-sliding", declared, windows, 0, 1.06, func() Quota { return Quota{Limiter: SlidingWindow(100, minute)} }),
	}
}

// OutageRows returns the rest.
func OutageRows() []Row {
	return []Row{
		outage{name: "restart", capacity: 400, to: 60 * sec, end: 150 * sec, load: 0.1, success: 99}.row(),
		outage{name: "many-users", capacity: 400, to: 60 * sec, end: 150 * sec, load: 0.1, success: 99, manyUsers: true}.row(),
		outage{name: "overload", capacity: 250, reduced: 50, to: 50 * sec, end: 200 * sec, load: 0.6, success: 90}.row(),
		deadHost(),

		flaky("flaky-503", http.StatusServiceUnavailable, 0.3),
		flaky("flaky-429", http.StatusTooManyRequests, 0.1),
		hot("hot-path", 200, 5, 0, func(_ int, req *Request) { req.Search, req.Doomed = true, true }),
		hot("hot-tenant", 200, 5, 0, func(_ int, req *Request) { req.Token, req.Doomed = "hot", true }),
		hot("hot-hidden", 10, 190, 10*sec, func(_ int, req *Request) { req.Doomed = true }),
		longPoll(),
	}
}

func quotaRow(name string, limits []quota.Limit, ideal time.Duration, refusals, slowdown float64, server func() Quota) Row {
	return Row{
		Name: name, Limits: limits,
		Run: func(seed uint64, client Client) *Result {
			return Start(seed, server().Server(), client).Workers(50, 2000).Wait()
		},
		Judge: func(r *Result) []Figure {
			return []Figure{
				atMost("429s", float64(r.Refusals()), "%.0f", refusals),
				atMost("time", float64(r.Took)/float64(ideal), "%.2f", slowdown),
				atMost("given up", float64(r.Select(nil).Failed), "%.0f", 0),
			}
		},
	}
}

func success(name string, s Summary, percent float64) Figure {
	return Figure{Name: name, Value: 100 * s.Success(), Format: "%.2f%%", Bound: percent, AtLeast: true}
}

func p99(s Summary, bound time.Duration) Figure {
	return atMost("p99", s.P99.Seconds(), "%.3f s", bound.Seconds())
}

// outage is 200 calls a second to a server whose capacity is reduced from 30 s on.
type outage struct {
	name              string
	capacity, reduced float64
	to, end           time.Duration
	manyUsers         bool
	load, success     float64
}

func (o outage) row() Row {
	const from = 30 * sec
	capacity := func(now time.Duration) float64 {
		if from <= now && now < o.to {
			return o.reduced
		}
		return o.capacity
	}
	calls := Stream{PerSecond: 200, To: o.end, Deadline: minute}
	if o.manyUsers {
		calls.Shape = func(n int, req *Request) { req.Token = strconv.Itoa(n) }
	}
	return Row{
		Name: o.name,
		Run: func(seed uint64, client Client) *Result {
			return Start(seed, Queueing(sec, capacity), client).Arrivals(calls).Wait()
		},
		Judge: func(r *Result) []Figure {
			after := r.Select(func(c Call) bool { return c.Start >= o.to+10*sec })
			return []Figure{
				atMost("load", r.Load(from, o.to), "%.3f", o.load),
				success("succeed", r.Select(nil), o.success),
				success("afterwards", after, 99.9),
				p99(after, 2*sec),
			}
		},
	}
}

func deadHost() Row {
	return Row{
		Name: "dead-host",
		Run: func(seed uint64, client Client) *Result {
			server := Answering(func(*Run, Request) int { return http.StatusServiceUnavailable })
			return Start(seed, server, client).Arrivals(Stream{PerSecond: 20, To: 5 * minute}).Wait()
		},
		Judge: func(r *Result) []Figure {
			return []Figure{
				atMost("load", float64(len(r.Requests))/float64(len(r.Calls)), "%.3f", 0.1),
				atMost("longest", r.Select(nil).Longest.Seconds(), "%.0f s", 120),
			}
		},
	}
}

// Failing returns a server that answers with the status when fails says so.
func Failing(status int, fails func(run *Run, req Request) bool) Server {
	return Answering(func(run *Run, req Request) int {
		if fails(run, req) {
			return status
		}
		return http.StatusOK
	})
}

func flaky(name string, status int, share float64) Row {
	return Row{
		Name: name,
		Run: func(seed uint64, client Client) *Result {
			server := Failing(status, func(run *Run, _ Request) bool { return run.Float64() < share })
			return Start(seed, server, client).Arrivals(Stream{PerSecond: 200, To: minute, Deadline: 2 * minute}).Wait()
		},
		Judge: func(r *Result) []Figure {
			all := r.Select(nil)
			return []Figure{success("succeed", all, 99.8), atMost("first attempt delayed", all.MaxDelay.Seconds(), "%.3f s", 0)}
		},
	}
}

// hot has doomed calls from the start and healthy ones from 10 s on, which are
// judged after a grace period.
func hot(name string, doomed, healthy float64, grace time.Duration, doom Shape) Row {
	const begin, end = 10 * sec, 80 * sec
	return Row{
		Name: name,
		Run: func(seed uint64, client Client) *Result {
			server := Failing(http.StatusTooManyRequests, func(_ *Run, req Request) bool { return req.Doomed })
			return Start(seed, server, client).
				Arrivals(Stream{PerSecond: doomed, To: end, Deadline: minute, Shape: doom}).
				Arrivals(Stream{PerSecond: healthy, From: begin, To: end, Deadline: minute}).Wait()
		},
		Judge: func(r *Result) []Figure {
			s := r.Select(func(c Call) bool { return !c.Doomed && c.Start >= begin+grace })
			return []Figure{success("healthy", s, 100), p99(s, 50*time.Millisecond)}
		},
	}
}

func longPoll() Row {
	const outage = 5 * sec
	return Row{
		Name: "long-poll",
		Run: func(seed uint64, client Client) *Result {
			server := Failing(http.StatusServiceUnavailable, func(run *Run, _ Request) bool { return run.Now() < outage })
			polls := Stream{PerSecond: 20, To: minute, Shape: func(_ int, req *Request) { req.LongPoll = true }}
			return Start(seed, server, client).Arrivals(polls).
				Arrivals(Stream{PerSecond: 100, From: outage, To: minute, Deadline: minute}).Wait()
		},
		Judge: func(r *Result) []Figure {
			return []Figure{
				success("quick", r.Select(func(c Call) bool { return !c.LongPoll }), 100),
				p99(r.Select(func(c Call) bool { return !c.LongPoll && c.Start >= outage+10*sec }), 50*time.Millisecond),
			}
		},
	}
}
