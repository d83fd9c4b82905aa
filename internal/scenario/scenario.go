// Package scenario simulates servers under quotas and outages, and loads that
// call them through a retrying client. The tests and the comparison with other
// libraries share it. Everything here must run inside a testing/synctest bubble.
package scenario

import (
	"context"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"
)

// Request is one call as the server sees it.
type Request struct {
	// Document is the number in /v1/documents/<n>. Search selects
	// /v1/documents:search instead.
	Document int
	Search   bool
	Token    string
	// Doomed and LongPoll are known to the server only, as a body would be.
	Doomed, LongPoll bool
}

// Reply is the server's answer.
type Reply struct {
	Status int
	Header http.Header
}

// Send delivers one attempt. It fails only if the attempt timed out or ctx ended.
type Send func(ctx context.Context, req Request) (Reply, error)

// Client wraps a Send in retries. The result reports whether a call succeeded.
type Client func(send Send) func(ctx context.Context, req Request) bool

// Result is what happened in one run.
type Result struct {
	Calls    []Call
	Requests []Attempt
	// Took is the time until the last call ended.
	Took time.Duration
}

// Call is one call through the client.
type Call struct {
	Request
	Start, Took time.Duration
	// Delay is the time until its first attempt, or all of Took if it made none.
	Delay time.Duration
	OK    bool
}

// Attempt is one request that reached the server. Status is 0 if it timed out.
type Attempt struct {
	At     time.Duration
	Status int
}

// Refusals counts the requests that failed.
func (r *Result) Refusals() (n int) {
	for _, a := range r.Requests {
		if a.Status != http.StatusOK {
			n++
		}
	}
	return n
}

// Load is the requests sent in a period over the calls made in it.
func (r *Result) Load(from, to time.Duration) float64 {
	sent := 0
	for _, a := range r.Requests {
		if from <= a.At && a.At < to {
			sent++
		}
	}
	return float64(sent) / float64(r.Select(func(c Call) bool { return from <= c.Start && c.Start < to }).Count)
}

// Summary describes some calls.
type Summary struct {
	Count, Failed          int
	P99, Longest, MaxDelay time.Duration
}

// Success is the share that succeeded.
func (s Summary) Success() float64 { return 1 - float64(s.Failed)/float64(s.Count) }

// Select summarizes the calls that keep accepts, or all if it is nil.
func (r *Result) Select(keep func(Call) bool) (s Summary) {
	var took []time.Duration
	for _, c := range r.Calls {
		if keep != nil && !keep(c) {
			continue
		}
		took = append(took, c.Took)
		s.MaxDelay = max(s.MaxDelay, c.Delay)
		if !c.OK {
			s.Failed++
		}
	}
	if s.Count = len(took); s.Count > 0 {
		slices.Sort(took)
		s.P99, s.Longest = took[s.Count*99/100], took[s.Count-1]
	}
	return s
}

// Run is a simulation in progress.
type Run struct {
	start time.Time
	call  func(ctx context.Context, req Request) bool
	load  sync.WaitGroup

	mu     sync.Mutex
	rand   *rand.Rand
	result Result
}

// Server answers a request, taking as long as it likes.
type Server func(ctx context.Context, run *Run, req Request) (Reply, error)

type callKey struct{}

// Start connects a client to a server. Add load, then call Wait.
func Start(seed uint64, server Server, client Client) *Run {
	run := &Run{start: time.Now(), rand: rand.New(rand.NewPCG(seed, 0))}
	run.call = client(func(ctx context.Context, req Request) (Reply, error) {
		at := run.Now()
		run.mu.Lock()
		if call, ok := ctx.Value(callKey{}).(*Call); ok && call.Delay < 0 {
			call.Delay = at - call.Start
		}
		run.mu.Unlock()
		// Requests of one instant must get the same luck in whatever order they run.
		own := uint64(req.Document)<<32 ^ uint64(at) //nolint:gosec // Any bits will do.
		reply, err := server(ctx, &Run{start: run.start, rand: rand.New(rand.NewPCG(seed, own))}, req)
		run.mu.Lock()
		defer run.mu.Unlock()
		run.result.Requests = append(run.result.Requests, Attempt{at, reply.Status})
		return reply, err
	})
	return run
}

// Now returns the time since the start.
func (r *Run) Now() time.Duration { return time.Since(r.start) }

// Float64 draws from [0, 1).
func (r *Run) Float64() float64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rand.Float64()
}

// Around draws a duration within a quarter of d.
func (r *Run) Around(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.75 + r.Float64()/2))
}

func (r *Run) do(req Request, deadline time.Duration) bool {
	call := &Call{Request: req, Start: r.Now(), Delay: -1}
	ctx := context.WithValue(context.Background(), callKey{}, call)
	if deadline > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, deadline)
		defer cancel()
	}
	call.OK = r.call(ctx, req)
	if call.Took = r.Now() - call.Start; call.Delay < 0 {
		call.Delay = call.Took
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.result.Calls = append(r.result.Calls, *call)
	return call.OK
}

// Workers finishes jobs with a pool of workers, submitting a failed job again.
func (r *Run) Workers(workers, jobs int) *Run {
	queue := make(chan int, jobs)
	for n := range jobs {
		queue <- n
	}
	close(queue)
	for range workers {
		r.load.Go(func() {
			for n := range queue {
				for !r.do(Request{Document: n}, 0) {
					time.Sleep(time.Millisecond) // A client that fails at once must let time pass.
				}
			}
		})
	}
	return r
}

// Stream is calls that arrive at random at a steady rate, whatever became of
// earlier ones.
type Stream struct {
	PerSecond float64
	From, To  time.Duration
	Deadline  time.Duration
	// Shape may alter the nth request.
	Shape func(n int, req *Request)
}

// Arrivals adds a stream of calls.
func (r *Run) Arrivals(s Stream) *Run {
	r.load.Go(func() {
		time.Sleep(s.From)
		for n := 0; r.Now() < s.To; n++ {
			req := Request{Document: n}
			if s.Shape != nil {
				s.Shape(n, &req)
			}
			r.load.Go(func() { r.do(req, s.Deadline) })
			time.Sleep(r.Around(time.Duration(float64(time.Second) / s.PerSecond)))
		}
	})
	return r
}

// Wait returns the result once every call has ended.
func (r *Run) Wait() *Result {
	r.load.Wait()
	r.result.Took = r.Now()
	return &r.result
}
