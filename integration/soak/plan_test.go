package soak_test

import (
	"math/rand/v2"
	"sync/atomic"
	"time"
)

// host is a target. Each serves one kind of call.
type host int

const (
	funcHost host = iota
	http1Host
	http2Host
	unaryHost
	streamHost
	hostCount
)

func (h host) String() string {
	return [...]string{"func.test", "http1.test", "http2.test", "unary.test", "stream.test"}[h]
}

// class is what a call's user is promised.
type class int

const (
	read        class = iota
	markedWrite       // idempotent by the user's word
	write             // runs at most once
	onceWrite         // arrives at most once
)

func (c class) repeatable() bool { return c <= markedWrite }

// call is what the seed makes of one id.
type call struct {
	id    int
	host  host
	class class
	// shape picks the kind of stream, of request body or of function.
	shape  int
	tenant int
	// The caller leaves after timeLimit, if that is set: by deadline or by cancelling.
	timeLimit time.Duration
	deadline  bool
}

func draws(id, n int) *rand.Rand {
	return rand.New(rand.NewPCG(*seed, uint64(id)<<16|uint64(n)))
}

func planCall(id int) call {
	r := draws(id, 0)
	c := call{id: id, host: host(r.IntN(int(hostCount))), shape: r.IntN(3), tenant: r.IntN(2), deadline: r.IntN(2) == 0}
	c.class = [...]class{read, read, read, read, markedWrite, write, write, onceWrite}[r.IntN(8)]
	if c.host == funcHost && c.class == write {
		c.class = onceWrite // A function is repeatable unless marked so.
	}
	if r.IntN(8) == 0 {
		// Whole milliseconds, so that callers often leave just as something else happens.
		c.timeLimit = time.Duration(1+r.IntN(2<<r.IntN(11))) * time.Millisecond
	}
	return c
}

// fault is what a server does with one attempt.
type fault int

const (
	// These turn the attempt away before it runs.
	unavailable fault = iota
	throttled
	throttledWithWait
	rejected
	// The rest run it first.
	none
	slow           // long enough to be hedged
	stalled        // beyond any attempt timeout
	gatewayTimeout // 504 or DEADLINE_EXCEEDED
	failedAfter    // a bare 503 or UNAVAILABLE
	requestTimeout // 408, as Twirp sends for its handler's deadline
	passedOn       // another service's rate limit
	dropped        // the connection is closed
	reset          // only the stream is, where the protocol can
	broken         // the connection is closed partway through the answer
	faultCount
	// offline refuses connections. It is weather, and never an attempt's fault.
	offline = faultCount
)

var perMille = [faultCount]int{
	unavailable: 25, throttled: 15, throttledWithWait: 5, rejected: 5,
	slow: 20, stalled: 6, gatewayTimeout: 8, failedAfter: 8, requestTimeout: 4, passedOn: 8, dropped: 4, reset: 6, broken: 4,
}

func (f fault) runs() bool { return f >= none }

// planAttempt returns the fault of a call's nth arrival, and the server's latency.
func planAttempt(id, n int) (fault, time.Duration) {
	r := draws(id, n)
	latency, draw := time.Duration(1+r.IntN(10))*time.Millisecond, r.IntN(1000)
	for f, share := range perMille {
		if draw -= share; draw < 0 {
			return fault(f), latency
		}
	}
	return none, latency
}

// entry is the servers' record of one call, and sent what left the client.
type entry struct {
	sent, arrived, ran, ended atomic.Int32
	rejected                  atomic.Bool
}
