package soak_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/backoff"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

var (
	calls = flag.Int("calls", 20_000, "how many calls the soak makes; much below the default, some faults never occur")
	seed  = flag.Uint64("seed", 1, "the seed of the calls and the faults")
)

const (
	inFlight   = 24
	perSecond  = 600
	hedgeAfter = 40 * time.Millisecond
	// hungAfter is far beyond all the attempts and waits that the policy allows a call.
	hungAfter = 10 * time.Minute
	// The heap is measured after each round.
	rounds     = 10
	heapLeeway = 1 << 20
)

type soak struct {
	t       *testing.T
	ledger  []entry
	wire    wire
	retrier *retry.Retrier
	servers [hostCount]*server
	clients [hostCount]client
	made    [hostCount]atomic.Int64

	mu    sync.Mutex
	tally map[string]int // of events and outcomes
}

func (s *soak) count(what string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally[what]++
}

func TestMixedFaultsLoseNothingAndRepeatNoWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &soak{t: t, ledger: make([]entry, *calls), tally: map[string]int{}}
		s.wire.ledger = s.ledger
		var err error
		s.retrier, err = retry.New(retry.Config{
			Backoff:        backoff.Exponential{Initial: 50 * time.Millisecond, Max: 2 * time.Second},
			AttemptTimeout: 200 * time.Millisecond,
			HedgeAfter:     hedgeAfter,
			Limits:         []quota.Limit{{Count: perSecond, Per: time.Second, InFlight: inFlight}},
			OnEvent:        func(_ context.Context, e retry.Event) { s.count(string(e.Kind)) },
		})
		require.NoError(t, err)
		var network retrytest.Network
		for h := range hostCount {
			s.servers[h] = startServer(t, h, s.ledger, &network)
			defer s.servers[h].close()
			var hangUp func()
			s.clients[h], hangUp = dial(t, s.servers[h], s.retrier, &s.wire)
			defer hangUp()
		}

		began := time.Now()
		heaps := s.run()
		t.Logf("seed %d, %d calls in %v of virtual time: %v", *seed, *calls, time.Since(began).Round(time.Second), s.tally)
		t.Logf("live heap after each round, in KiB: %v", heaps)
		require.False(t, t.Failed())

		// The context, the connections and the Retrier are all still alive here.
		synctest.Wait()
		assert.Empty(t, libraryGoroutines())
		assert.Zero(t, s.wire.open.Load(), "bodies and streams left open")
		assert.LessOrEqual(t, heaps[rounds-1], heaps[3]+heapLeeway>>10, "the heap grew")
		s.checkLedger()
		s.checkUsage()
		s.checkCoverage()
	}) // This fails if any goroutine at all outlives the servers.
}

// run makes the calls, and returns the heap in KiB after each round of them.
func (s *soak) run() (heaps []uint64) {
	storms, calm := context.WithCancel(s.t.Context())
	var weather sync.WaitGroup
	defer weather.Wait()
	defer calm()
	weather.Go(func() { s.makeWeather(storms) })

	for round := 0; round < rounds && !s.t.Failed(); round++ {
		var next atomic.Int64
		next.Store(int64(*calls * round / rounds))
		var pool sync.WaitGroup
		// A crowd queues at the limits, and a few leave room for hedges.
		for range []int{4 * inFlight, inFlight / 2}[round%2] {
			pool.Go(func() {
				for id := int(next.Add(1)) - 1; id < *calls*(round+1)/rounds && !s.t.Failed(); id = int(next.Add(1)) - 1 {
					s.makeCall(planCall(id))
				}
			})
		}
		pool.Wait()
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties the pools.
		runtime.ReadMemStats(&stats)
		heaps = append(heaps, stats.HeapAlloc>>10)
	}
	return heaps
}

// makeWeather brings each kind of failure to each host in turn.
func (s *soak) makeWeather(ctx context.Context) {
	kinds := []fault{unavailable, throttled, offline, throttledWithWait}
	r := draws(0, 1<<15)
	for i := 0; ctx.Err() == nil; i++ {
		sleep(ctx, time.Duration(r.IntN(8000))*time.Millisecond)
		server := s.servers[i%len(s.servers)]
		server.setWeather(kinds[i%len(kinds)])
		sleep(ctx, time.Duration(r.IntN(3000))*time.Millisecond)
		server.setWeather(none)
	}
}

func (s *soak) makeCall(c call) {
	// Unless the caller is to leave, the context outlives the call, and so would
	// anything that the call leaves attached to it.
	ctx := context.WithValue(s.t.Context(), callKey{}, c)
	switch c.class {
	case markedWrite:
		ctx = retry.With(ctx, retry.Idempotent())
	case onceWrite:
		ctx = retry.With(ctx, retry.AtMostOnce())
	}
	if c.timeLimit > 0 {
		var cancel context.CancelFunc
		if c.deadline {
			ctx, cancel = context.WithTimeout(ctx, c.timeLimit)
		} else {
			ctx, cancel = context.WithCancel(ctx)
			defer time.AfterFunc(c.timeLimit, cancel).Stop()
		}
		defer cancel()
	}
	defer time.AfterFunc(hungAfter, func() { panic(fmt.Sprintf("%+v hung:\n%v", c, libraryGoroutines())) }).Stop()

	began := time.Now()
	s.made[c.host].Add(1)
	got, err := s.clients[c.host](ctx, c)
	s.ledger[c.id].ended.Add(1)
	took := time.Since(began)
	if c.timeLimit > 0 && took > c.timeLimit {
		s.t.Errorf("%+v returned only after %v: %v", c, took, err)
	}
	outcome, justified := s.judge(c, got, err, took == c.timeLimit)
	s.count("ended:" + outcome)
	if !justified {
		s.t.Errorf("%+v ended as %s after %v, with %q and the error: %v", c, outcome, took, got, err)
	}
}

// judge names a call's outcome, and reports whether the ledger and the plan bear it out.
func (s *soak) judge(c call, got string, err error, left bool) (outcome string, justified bool) {
	e := &s.ledger[c.id]
	stopped, ours := errors.AsType[*retry.Error](err)
	switch {
	case err == nil:
		return "ok", got == answer(c.id) && e.ran.Load() > 0
	case !strings.HasPrefix(answer(c.id), got):
		return "garbled", false
	case left:
		return "left", true
	case !ours:
		return "cut", errors.Is(err, errCut)
	}
	switch stopped.Reason {
	case retry.NotRetryable:
		justified = e.rejected.Load() && stopped.Code == codes.NotFound
	case retry.Unsafe:
		justified = !c.class.repeatable() && e.sent.Load() > 0
	case retry.AttemptsSpent:
		justified = e.sent.Load() >= 7
	case retry.OutOfTime, retry.Limited:
		justified = c.timeLimit > 0 && c.deadline
	case retry.Held:
		justified = true
	}
	return string(stopped.Reason), justified
}

func (s *soak) checkLedger() {
	var writes, retried int
	for id := range s.ledger {
		c, e := planCall(id), &s.ledger[id]
		sent, arrived, ran := e.sent.Load(), e.arrived.Load(), e.ran.Load()
		harmed := !c.class.repeatable() && (ran > 1 || arrived > sent) || c.class == onceWrite && arrived > 1
		if harmed || e.ended.Load() != 1 {
			s.t.Fatalf("%+v: sent %d, arrived %d, ran %d, ended %d", c, sent, arrived, ran, e.ended.Load())
		}
		if !c.class.repeatable() {
			writes++
			if sent > 1 {
				retried++
			}
		}
	}
	s.t.Logf("none of %d writes ran twice; %d were retried", writes, retried)
	assert.Positive(s.t, retried)
}

func (s *soak) checkUsage() {
	t, usage := s.t, s.retrier.Usage()
	require.Len(t, usage.Targets, int(hostCount))
	byName := map[string]quota.TargetUsage{}
	for _, u := range usage.Targets {
		byName[u.Name] = u
	}
	for h, server := range s.servers {
		name := server.host.String()
		u := byName[name]
		refusals := server.faults[throttled].Load() + server.faults[throttledWithWait].Load() + server.faults[passedOn].Load()
		t.Logf("%s: %d calls, %d attempts, %d of the server's %d quota refusals counted", name, u.Calls, u.Attempts, u.Failures[codes.ResourceExhausted], refusals)
		assert.Equal(t, s.made[h].Load(), u.Calls, name)
		assert.Equal(t, s.wire.sent[h], u.Attempts, name)
		// A refusal goes unheard if its connection is lost or its caller has left.
		assert.LessOrEqual(t, u.Failures[codes.ResourceExhausted], refusals, name)
		assert.Greater(t, u.Failures[codes.ResourceExhausted], refusals*8/10, name)
		assert.Zero(t, u.Waiting, name)
		assert.Zero(t, server.running.Load(), "%s still works for a caller that has gone", name)
	}
	require.Len(t, usage.Limits, 1)
	assert.Zero(t, usage.Limits[0].InFlight)
	// Both limits were reached and neither was passed.
	assert.Equal(t, inFlight, s.wire.peak)
	assert.LessOrEqual(t, s.wire.busiestPerSecond, perSecond)
	assert.Greater(t, s.wire.busiestPerSecond, perSecond*9/10)

	time.Sleep(hungAfter)
	for _, u := range s.retrier.Usage().Targets {
		assert.Zero(t, u.Holds, u.Name)
	}
	assert.Equal(t, s.tally[string(retry.EventHoldStart)], s.tally[string(retry.EventHoldEnd)])
}

// checkCoverage fails a soak that was too gentle to show anything, or so harsh
// that giving up on everything would pass.
func (s *soak) checkCoverage() {
	for _, what := range []string{"hedge", "waited", "hold_start", "ended:left", "ended:unsafe", "ended:cut"} {
		assert.Positive(s.t, s.tally[what], what)
	}
	for _, server := range s.servers {
		for f := range faultCount {
			assert.Positive(s.t, server.faults[f].Load(), "fault %d on %v", f, server.host)
		}
	}
	assert.Greater(s.t, s.tally["ended:ok"], *calls*8/10)
	assert.Less(s.t, s.tally["ended:held"], *calls/50)
}

// libraryGoroutines returns the stacks that are in the library or were started by it.
func libraryGoroutines() (stacks []string) {
	const module = "github.com/retry/retry"
	buf := make([]byte, 8<<20)
	scaffolding := strings.NewReplacer(module+"/integration", "", module+"/retrytest", "")
	for stack := range strings.SplitSeq(string(buf[:runtime.Stack(buf, true)]), "\n\n") {
		if strings.Contains(scaffolding.Replace(stack), module) {
			stacks = append(stacks, stack)
		}
	}
	return stacks
}
