// Package scenario simulates servers under quotas and outages, and loads that
// call them through a retrying client. The tests and the comparison with other
// libraries share it. Everything here must run inside a testing/synctest bubble.
package scenario

import (
	"context"
	"math/rand/v2"
	"net/http"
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
	// The rest is known to the server only, as a body would be. Class is for
	// telling calls apart in the result, and Process is set by the Run.
	Doomed, LongPoll bool
	Cost             float64
	Class            string
	Process          int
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

// Run is one process in a simulation in progress.
type Run struct {
	*simulation
	process int
	call    func(ctx context.Context, req Request) bool

	randMu sync.Mutex
	rand   *rand.Rand
}

// simulation is what the processes of a Run share.
type simulation struct {
	seed      uint64
	start     time.Time
	server    Server
	processes int
	load      sync.WaitGroup

	mu     sync.Mutex
	result Result
}

// Server answers a request, taking as long as it likes.
type Server func(ctx context.Context, run *Run, req Request) (Reply, error)

type callKey struct{}

// Start connects a client to a server. Add load, then call Wait.
func Start(seed uint64, server Server, client Client) *Run {
	return (&simulation{seed: seed, start: time.Now(), server: server}).Process(client)
}

// Process connects another client to the server. It shares nothing with the others.
func (s *simulation) Process(client Client) *Run {
	run := s.luck(uint64(s.processes)) //nolint:gosec // It is not negative.
	run.process, run.call = s.processes, client(s.send)
	s.processes++
	return run
}

func (s *simulation) luck(stream uint64) *Run {
	return &Run{simulation: s, rand: rand.New(rand.NewPCG(s.seed, stream))}
}

// fork returns a source of luck that the order of goroutines can't disturb.
func (r *Run) fork() *Run { return r.luck(uint64(r.Float64() * (1 << 53))) }

func (s *simulation) send(ctx context.Context, req Request) (Reply, error) {
	at := s.Now()
	s.mu.Lock()
	if call, ok := ctx.Value(callKey{}).(*Call); ok && call.Delay < 0 {
		call.Delay = at - call.Start
	}
	s.mu.Unlock()
	// Requests of one instant must get the same luck in whatever order they run.
	own := uint64(req.Process)<<52 ^ uint64(req.Document)<<32 ^ uint64(at) //nolint:gosec // Any bits will do.
	reply, err := s.server(ctx, s.luck(own), req)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.result.Requests = append(s.result.Requests, Attempt{at, reply.Status, req.Process})
	return reply, err
}

// Now returns the time since the start.
func (s *simulation) Now() time.Duration { return time.Since(s.start) }

// Float64 draws from [0, 1).
func (r *Run) Float64() float64 {
	r.randMu.Lock()
	defer r.randMu.Unlock()
	return r.rand.Float64()
}

// Around draws a duration within a quarter of d.
func (r *Run) Around(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.75 + r.Float64()/2))
}

func (r *Run) do(req Request, deadline time.Duration) bool {
	req.Process = r.process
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

// Wait returns the result once every call has ended.
func (r *Run) Wait() *Result {
	r.load.Wait()
	r.result.Took = r.Now()
	return &r.result
}
