package scenario

import (
	"math"
	"sync/atomic"
	"time"
)

// Shape may alter the nth request of a load.
type Shape func(n int, req *Request)

func (s Shape) request(n int) Request {
	req := Request{Document: n}
	if s != nil {
		s(n, &req)
	}
	return req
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

// Pool is workers that each make one call after another, and drop one that fails.
type Pool struct {
	Workers int
	// They stop after Jobs calls in all or at To, whichever is not 0.
	Jobs int
	To   time.Duration
	// Think is the mean pause between a worker's calls.
	Think    time.Duration
	Deadline time.Duration
	Shape    Shape
}

// Pool adds a pool of workers, which start within 50 ms.
func (r *Run) Pool(p Pool) *Run {
	var taken atomic.Int64
	for range p.Workers {
		luck := r.fork()
		r.load.Go(func() {
			time.Sleep(time.Duration(luck.Float64() * float64(50*time.Millisecond)))
			for n := int(taken.Add(1)); (p.Jobs == 0 || n <= p.Jobs) && (p.To == 0 || r.Now() < p.To); n = int(taken.Add(1)) {
				r.do(p.Shape.request(n-1), p.Deadline)
				time.Sleep(max(luck.exponential(p.Think), time.Millisecond))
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
	// Poisson makes the arrivals independent. Otherwise they are nearly even.
	Poisson bool
	Shape   Shape
}

// Arrivals adds a stream of calls.
func (r *Run) Arrivals(s Stream) *Run {
	gap := r.Around
	if s.Poisson {
		gap = r.fork().exponential
	}
	r.load.Go(func() {
		time.Sleep(s.From)
		for n := 0; r.Now() < s.To; n++ {
			req := s.Shape.request(n)
			r.load.Go(func() { r.do(req, s.Deadline) })
			time.Sleep(gap(time.Duration(float64(time.Second) / s.PerSecond)))
		}
	})
	return r
}

// Bursts starts size calls, 100 µs apart, in each period.
func (r *Run) Bursts(size int, period, to, deadline time.Duration, shape Shape) *Run {
	const perSecond = 10_000
	for at := time.Duration(0); at < to; at += period {
		r.Arrivals(Stream{PerSecond: perSecond, From: at, To: at + time.Duration(size)*time.Second/perSecond, Deadline: deadline, Shape: shape})
	}
	return r
}

func (r *Run) exponential(mean time.Duration) time.Duration {
	return time.Duration(-math.Log(1-r.Float64()) * float64(mean))
}
