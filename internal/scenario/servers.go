package scenario

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"net/http"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// Latency is that of an ordinary call, give or take a quarter.
const Latency = 20 * time.Millisecond

// Limiter decides on a request that arrives at now. It returns how many more it
// would take, or -1 if it refuses, and the time until it next refills.
type Limiter func(now time.Duration) (remaining int, reset time.Duration)

// FixedWindow takes limit requests in each period. The first began phase ago.
func FixedWindow(limit int, period, phase time.Duration) Limiter {
	var current time.Duration
	used := 0
	return func(now time.Duration) (int, time.Duration) {
		now += phase
		if start := now.Truncate(period); start != current {
			current, used = start, 0
		}
		used = min(used+1, limit+1)
		return limit - used, current + period - now
	}
}

// SlidingWindow takes limit requests in any period.
func SlidingWindow(limit int, period time.Duration) Limiter {
	var taken []time.Duration
	return func(now time.Duration) (int, time.Duration) {
		for len(taken) > 0 && taken[0]+period <= now {
			taken = taken[1:]
		}
		if len(taken) == limit {
			return -1, taken[0] + period - now
		}
		taken = append(taken, now)
		return limit - len(taken), taken[0] + period - now
	}
}

// Bucket refills at a steady rate and holds up to burst.
func Bucket(perSecond, burst float64) Limiter {
	tokens, last := burst, time.Duration(0)
	return func(now time.Duration) (int, time.Duration) {
		tokens, last = min(burst, tokens+(now-last).Seconds()*perSecond), now
		if tokens < 1 {
			return -1, time.Duration((1 - tokens) / perSecond * float64(time.Second))
		}
		tokens--
		return int(tokens), time.Duration((burst - tokens) / perSecond * float64(time.Second))
	}
}

// Until lifts the limit at the given time.
func (l Limiter) Until(end time.Duration) Limiter {
	return func(now time.Duration) (int, time.Duration) {
		if now >= end {
			return math.MaxInt32, time.Second
		}
		return l(now)
	}
}

// Quota is a server behind a Limiter.
type Quota struct {
	Limiter Limiter
	// Success and Refusal are how long each takes. They default to Latency.
	Success, Refusal time.Duration
	// Status is that of a refusal. It defaults to 429.
	Status int
	// RetryAfter and RateLimit add those headers.
	RetryAfter, RateLimit bool
}

// Server returns the server, which decides on a request when it is halfway
// through the time that a refusal takes.
func (q Quota) Server() Server {
	var mu sync.Mutex
	return func(ctx context.Context, run *Run, _ Request) (Reply, error) {
		refusal := run.Around(cmp.Or(q.Refusal, Latency))
		if err := sleep(ctx, refusal/2); err != nil {
			return Reply{}, err
		}
		mu.Lock()
		remaining, reset := q.Limiter(run.Now())
		mu.Unlock()

		reply, took := Reply{Status: http.StatusOK, Header: http.Header{}}, refusal
		seconds := int(math.Ceil(reset.Seconds()))
		if q.RateLimit {
			reply.Header.Set("RateLimit", fmt.Sprintf(`"default";r=%d;t=%d`, max(remaining, 0), seconds))
		}
		switch {
		case remaining >= 0 && q.Success != q.Refusal:
			took = run.Around(cmp.Or(q.Success, Latency))
		case remaining < 0:
			reply.Status = cmp.Or(q.Status, http.StatusTooManyRequests)
			if q.RetryAfter {
				reply.Header.Set("Retry-After", strconv.Itoa(seconds))
			}
		}
		return reply, sleep(ctx, took-refusal/2)
	}
}

// Answering is a server that picks each status after the ordinary latency, and
// holds a successful long poll open for 10 minutes.
func Answering(status func(run *Run, req Request) int) Server {
	return func(ctx context.Context, run *Run, req Request) (Reply, error) {
		reply, took := Reply{Status: status(run, req)}, run.Around(Latency)
		if req.LongPoll && reply.Status == http.StatusOK {
			took = 10 * time.Minute
		}
		return reply, sleep(ctx, took)
	}
}

// Queueing is a server that works first in, first out, even for callers that
// have left, at the rate that capacity gives. At 0 it answers 503. Its clients
// time out after the given time.
func Queueing(timeout time.Duration, capacity func(now time.Duration) float64) Server {
	var (
		mu     sync.Mutex
		freeAt time.Duration
	)
	return func(ctx context.Context, run *Run, _ Request) (Reply, error) {
		now, took := run.Now(), run.Around(Latency)
		if capacity(now) == 0 {
			return Reply{Status: http.StatusServiceUnavailable}, sleep(ctx, took)
		}
		mu.Lock()
		freeAt = max(freeAt, now)
		took += freeAt - now
		freeAt += time.Duration(float64(time.Second) / max(capacity(freeAt), 1))
		mu.Unlock()
		if err := sleep(ctx, min(took, timeout)); err != nil {
			return Reply{}, err
		}
		if took > timeout {
			return Reply{}, os.ErrDeadlineExceeded
		}
		return Reply{Status: http.StatusOK}, nil
	}
}

// Guarded is a server 5 ms away. It works on a request for half to one and a half
// times the service time, unless refuse returns a reply with a status. refuse is
// called for one request at a time.
func Guarded(service time.Duration, refuse func(run *Run, req Request) Reply) Server {
	var mu sync.Mutex
	return func(ctx context.Context, run *Run, req Request) (Reply, error) {
		const hop = 5 * time.Millisecond
		if err := sleep(ctx, run.Around(hop)); err != nil {
			return Reply{}, err
		}
		mu.Lock()
		reply, took := refuse(run, req), run.Around(hop)
		mu.Unlock()
		if reply.Status == 0 {
			reply.Status, took = http.StatusOK, took+time.Duration((0.5+run.Float64())*float64(service))
		}
		return reply, sleep(ctx, took)
	}
}

// Down is a Guarded server that answers 503 when down says so.
func Down(service time.Duration, down func(now time.Duration, req Request) bool) Server {
	return Guarded(service, func(run *Run, req Request) Reply {
		if down(run.Now(), req) {
			return Reply{Status: http.StatusServiceUnavailable}
		}
		return Reply{}
	})
}

// Limited is a Guarded server that answers 429, with no stated wait, past a Limiter.
func Limited(service time.Duration, limiter Limiter) Server {
	return Guarded(service, func(run *Run, _ Request) Reply {
		if remaining, _ := limiter(run.Now()); remaining < 0 {
			return Reply{Status: http.StatusTooManyRequests}
		}
		return Reply{}
	})
}

// Tokens returns a guard that takes each request's Cost from a bucket, and states its waits.
func Tokens(perSecond, burst float64) func(*Run, Request) Reply {
	tokens, last := burst, time.Duration(0)
	return func(run *Run, req Request) Reply {
		tokens, last = min(burst, tokens+(run.Now()-last).Seconds()*perSecond), run.Now()
		if short := req.Cost - tokens; short > 0 {
			wait := strconv.Itoa(int(math.Ceil(short / perSecond)))
			return Reply{Status: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {wait}}}
		}
		tokens -= req.Cost
		return Reply{}
	}
}

// AtOnce is a server that answers 429 beyond so many requests in flight.
func AtOnce(places int, service time.Duration) Server {
	var flying atomic.Int64
	return func(ctx context.Context, run *Run, req Request) (Reply, error) {
		var admitted int64
		defer func() { flying.Add(-admitted) }()
		return Guarded(service, func(*Run, Request) Reply {
			if flying.Add(1) > int64(places) {
				flying.Add(-1)
				return Reply{Status: http.StatusTooManyRequests}
			}
			admitted = 1
			return Reply{}
		})(ctx, run, req)
	}
}

// Autoscaled is a server whose replicas take 20 requests a second each. It starts
// with none. Every 15 s it orders enough for the requests that it saw, refused or
// not, to use 70% of them, and those take 10 s to start.
func Autoscaled() Server {
	const interval, startup, perReplica = 15 * time.Second, 10 * time.Second, 20
	var (
		seen             []float64 // by interval
		ordered          int       // intervals whose replicas have started
		replicas, tokens float64
		last             time.Duration
	)
	return Down(50*time.Millisecond, func(now time.Duration, _ Request) bool {
		for len(seen) <= int(now/interval) {
			seen = append(seen, 0)
		}
		seen[now/interval]++
		for ; time.Duration(ordered+1)*interval+startup <= now; ordered++ {
			replicas = max(replicas, math.Ceil(seen[ordered]/interval.Seconds()/perReplica/0.7))
		}
		rate := perReplica * replicas
		if tokens, last = min(tokens+rate*(now-last).Seconds(), rate/2), now; tokens < 1 {
			return true
		}
		tokens--
		return false
	})
}

func sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
