package gate

import (
	"fmt"
	"hash/maphash"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unique"

	"github.com/retry/retry/internal/counter"
	"github.com/retry/retry/internal/hold"
	"github.com/retry/retry/internal/limit"
	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/quota"
)

const (
	// maxName is longer than any host name with its port.
	maxName       = 272
	sweepInterval = 10 * time.Second
)

// target is a host or a key. While it is healthy it is only counters.
type target struct {
	// name is interned, which copies it out of a long URL. It also lets an adapter
	// that interns its host match it by address.
	name     string
	interned unique.Handle[string]
	holds    hold.Set
	stated   limit.Stated
	// debt is how far the retry budget is below full, in thousandths of a token.
	debt atomic.Int64
	// reach says whether the target has answered; see reached.
	reach atomic.Int64
	// sweptCalls is the count of calls at the last sweep.
	sweptCalls int64
	// forgotten says that a sweep has dropped the target, though slow calls may still have it.
	forgotten atomic.Bool

	calls    counter.Striped
	unsent   atomic.Int64 // calls that ended with no attempt
	retries  atomic.Int64
	waited   atomic.Int64 // in microseconds, as many callers' waits would overflow a Duration
	waiting  wait.Gauge
	failures [quota.CodeCount]atomic.Int64
	// hedgeDebt is how far the allowance for hedges is below where it starts.
	hedgeDebt atomic.Int64
}

// active reports whether the target has failed lately or is near a stated limit.
func (t *target) active() bool { return t.holds.Active() || t.stated.Active() }

// absorb keeps the totals of a target that is being forgotten.
func (t *target) absorb(gone *target) {
	t.calls.Add(gone.calls.Load())
	t.unsent.Add(gone.unsent.Load())
	t.retries.Add(gone.retries.Load())
	t.waited.Add(gone.waited.Load())
	for code := range t.failures {
		t.failures[code].Add(gone.failures[code].Load())
	}
}

// targets finds a target by name, and keeps at most so many.
type targets struct {
	// unnamed is the target of functions without a key, and others that of all
	// calls past the bound.
	unnamed, others *target
	// first is the first target, so that a client of one host needs no map look-up. See
	// BenchmarkFindTarget.
	first  atomic.Pointer[target]
	byName sync.Map // of string to *target
	count  atomic.Int64
	most   atomic.Int64
	make   func(name unique.Handle[string]) *target
	seed   maphash.Seed

	// mu guards adding and removing targets.
	mu      sync.Mutex
	sweepAt atomic.Int64
}

func (ts *targets) init(newTarget func(name unique.Handle[string]) *target) {
	ts.make, ts.seed = newTarget, maphash.MakeSeed()
	ts.unnamed, ts.others = newTarget(unique.Make("")), newTarget(unique.Make(quota.OtherTargets))
}

func (ts *targets) get(name string) *target {
	if name == "" {
		return ts.unnamed
	}
	if t := ts.first.Load(); t != nil && t.name == name {
		return t
	}
	return ts.find(name)
}

func (ts *targets) find(name string) *target {
	if len(name) > maxName {
		name = fmt.Sprintf("%s...%016x", strings.ToValidUTF8(name[:maxName-20], ""), maphash.String(ts.seed, name))
	}
	full := ts.count.Load() >= ts.most.Load() // Read first, as this name may be about to take the last place.
	if t, ok := ts.byName.Load(name); ok {
		return t.(*target)
	}
	if full {
		return ts.others
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	if t, ok := ts.byName.Load(name); ok {
		return t.(*target)
	}
	if ts.count.Load() >= ts.most.Load() {
		return ts.others
	}
	t := ts.make(unique.Make(name))
	ts.byName.Store(t.name, t)
	ts.count.Add(1)
	ts.first.CompareAndSwap(nil, t)
	return t
}

// all yields every target but others.
func (ts *targets) all(yield func(*target) bool) {
	if yield(ts.unnamed) {
		ts.byName.Range(func(_, t any) bool { return yield(t.(*target)) })
	}
}

// sweep drops the holds and stated limits that are over and, if there is no room
// for more targets, those that had no call since the sweep before. Only calls to
// active targets run it, so it needs no timer and a healthy call never pays for it.
func (ts *targets) sweep(now wait.Instant) {
	if at := ts.sweepAt.Load(); int64(now) < at || !ts.sweepAt.CompareAndSwap(at, int64(now+sweepInterval)) {
		return
	}
	for t := range ts.all {
		if t.active() {
			t.stated.Sweep(now)
			t.holds.Sweep(now)
		}
	}
	ts.mu.Lock()
	defer ts.mu.Unlock()
	full := ts.count.Load() >= ts.most.Load()
	for t := range ts.all {
		calls := t.calls.Load()
		idle := calls == t.sweptCalls && !t.active() && t.waiting.Empty()
		if t.sweptCalls = calls; full && idle && t != ts.unnamed {
			t.forgotten.Store(true)
			ts.first.CompareAndSwap(t, nil)
			ts.byName.Delete(t.name)
			ts.count.Add(-1)
			ts.others.absorb(t)
		}
	}
}
