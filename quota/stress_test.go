package quota_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

var configs = flag.Uint64("configs", 150, "how many random configurations to stress")

const boom = "a hook panicked"

// chaos is one random configuration: two Retriers with limits, and calls that
// nest, hedge, fail, are cancelled and meet hooks that panic.
type chaos struct {
	mu     sync.Mutex
	random *rand.Rand

	retriers [2]*retry.Retrier
	// panics, failures and cancels are each the chance of one.
	panics, failures, cancels float64
	calm                      atomic.Bool
	running                   atomic.Int64
}

var (
	chaosMethods = []string{"a", "b", "c"}
	chaosKeys    = []string{"", "", "x", "y"}
	chaosErrors  = []error{errUnavailable, status.Error(codes.ResourceExhausted, "slow down"), status.Error(codes.DeadlineExceeded, "slow")}
)

func (c *chaos) intN(n int) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.random.IntN(n)
}

func (c *chaos) chance(p float64) bool { return float64(c.intN(1000)) < 1000*p }

func (c *chaos) upTo(d time.Duration) time.Duration { return d * time.Duration(c.intN(100)) / 100 }

func oneOf[T any](c *chaos, values ...T) T { return values[c.intN(len(values))] }

func (c *chaos) mayPanic() {
	if !c.calm.Load() && c.chance(c.panics) {
		panic(boom)
	}
}

func (c *chaos) config() retry.Config {
	cfg := retry.Config{
		MaxAttempts: 1 + c.intN(4), Hold: oneOf(c, quota.HoldWait, quota.HoldWait, quota.HoldFailFast, quota.HoldOff),
		HedgeAfter: oneOf(c, 0, 50*time.Millisecond), MaxWaiters: oneOf(c, 0, 0, 5), MaxElapsed: oneOf(c, 0, 0, 30*sec),
		Rand:    func() float64 { return float64(c.intN(1000)) / 1000 },
		OnEvent: func(context.Context, retry.Event) { c.mayPanic() },
	}
	for i := range c.intN(4) {
		limit := quota.Limit{Name: fmt.Sprint(i), Key: oneOf(c, chaosKeys...)}
		if c.chance(0.5) {
			limit.Methods = []string{oneOf(c, chaosMethods...)}
		}
		kind := c.intN(3)
		if kind != 0 {
			limit.Count, limit.Per, limit.Weighted = int64(3+c.intN(10)), oneOf(c, sec/2, 5*sec), c.chance(0.4)
		}
		if kind != 1 {
			limit.InFlight = 1 + c.intN(3)
		}
		cfg.Limits = append(cfg.Limits, limit)
	}
	if c.chance(0.3) {
		cfg.LimitStore = storeFunc(func(claims []quota.Claim) ([]quota.Grant, error) {
			time.Sleep(c.upTo(20 * time.Millisecond))
			if c.mayPanic(); c.chance(0.1) {
				return nil, assert.AnError
			}
			grants := make([]quota.Grant, len(claims))
			grants[0].Wait = oneOf(c, 0, 0, 0, sec)
			return grants, nil
		})
	}
	return cfg
}

// call makes a call with up to depth more nested in it. Calls go from the first
// Retrier's into the second's and never back, as layers of a program do.
func (c *chaos) call(ctx context.Context, layer, depth int) (err error) {
	defer func() {
		if p := recover(); p != nil && p != boom {
			panic(p)
		} else if p != nil {
			err = errUnavailable
		}
	}()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if c.chance(c.cancels) {
		defer time.AfterFunc(c.upTo(5*sec), cancel).Stop()
	}
	work := func(ctx context.Context) (bool, error) {
		c.running.Add(1)
		defer c.running.Add(-1)
		time.Sleep(c.upTo(100 * time.Millisecond))
		var nested sync.WaitGroup
		for range min(depth, 1) * c.intN(3) {
			nested.Go(func() { _ = c.call(ctx, max(layer, c.intN(3)/2), depth-1) })
		}
		if nested.Wait(); c.chance(c.failures) {
			return false, oneOf(c, chaosErrors...)
		}
		return true, nil
	}
	opts := []retry.Option{
		retry.Using(c.retriers[layer]), retry.Method(oneOf(c, chaosMethods...)), retry.Key(oneOf(c, chaosKeys...)), retry.Cost(int64(c.intN(4))),
	}
	if c.chance(0.5) {
		_, err = retry.DoHedged(ctx, work, opts...)
	} else {
		_, err = retry.DoValue(ctx, work, opts...)
	}
	return err
}

// synctest fails the test if a call hangs or a goroutine is left.
func TestRandomConfigurationsEndEveryCallAndKeepNothing(t *testing.T) {
	for seed := range *configs {
		inBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			c := &chaos{random: rand.New(rand.NewPCG(seed, 3))}
			c.panics, c.failures, c.cancels = oneOf(c, 0, 0, 0.05), oneOf(c, 0, 0.2, 0.95), oneOf(c, 0, 0, 0.3)
			for i := range c.retriers {
				c.retriers[i] = newRetrier(t, c.config())
			}
			depth := c.intN(3)
			together(4+c.intN(16), func(int) {
				time.Sleep(c.upTo(sec))
				_ = c.call(t.Context(), 0, depth)
			})
			c.calm.Store(true)
			time.Sleep(time.Hour) // The losers of hedges may still be running.

			assert.Zero(t, c.running.Load())
			for _, r := range c.retriers {
				assertIdle(t, r)
			}
		})
	}
}

func assertIdle(t *testing.T, r *retry.Retrier) {
	t.Helper()
	u := r.Usage()
	for _, target := range u.Targets {
		assert.Zero(t, target.Waiting+target.Holds, "%+v", target)
	}
	for _, limit := range u.Limits {
		assert.Zero(t, int64(limit.InFlight)+limit.Used, "%+v", limit)
	}
}

func TestNestedCallsDoNotDeadlock(t *testing.T) {
	within := func(t *testing.T, r *retry.Retrier, method string, inner func(context.Context) error) {
		assert.NoError(t, r.Do(t.Context(), func(ctx context.Context) error {
			time.Sleep(sec)
			return inner(ctx)
		}, retry.Method(method)))
	}
	inBubble(t, "on a limit with a count and a cap", func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{Count: 1, Per: 10 * sec, InFlight: 1}}})
		together(2, func(int) { within(t, r, "job", func(ctx context.Context) error { return r.Do(ctx, succeed) }) })
	})
	inBubble(t, "on each other's caps", func(t *testing.T) {
		r := newRetrier(t, retry.Config{Limits: []quota.Limit{{InFlight: 2, Methods: []string{"a"}}, {InFlight: 2, Methods: []string{"b"}}}})
		together(8, func(i int) {
			within(t, r, chaosMethods[i%2], func(ctx context.Context) error { return r.Do(ctx, succeed, retry.Method(chaosMethods[1-i%2])) })
		})
	})
	inBubble(t, "through another Retrier's cap", func(t *testing.T) {
		capped := retry.Config{Limits: []quota.Limit{{InFlight: 1}}}
		r, other := newRetrier(t, capped), newRetrier(t, capped)
		within(t, r, "job", func(ctx context.Context) error {
			return other.Do(ctx, func(ctx context.Context) error { return r.Do(ctx, succeed) })
		})
	})
}

// brokenClock and brokenRequest panic when told to.
type (
	brokenClock struct {
		clock.Real
		mayPanic func()
	}
	brokenRequest struct{ mayPanic func() }
)

func (c brokenClock) Since(t time.Time) time.Duration { c.mayPanic(); return time.Since(t) }

func (c brokenClock) NewTimer(d time.Duration) clock.Timer { c.mayPanic(); return c.Real.NewTimer(d) }

func (brokenRequest) Effect(string) policy.Effect { return policy.Read }

func (r brokenRequest) Credential(context.Context) string { r.mayPanic(); return "token" }

func TestPanickingClockOrCredentialLosesNothing(t *testing.T) {
	for seed := range uint64(20) {
		inBubble(t, fmt.Sprint(seed), func(t *testing.T) {
			c := &chaos{random: rand.New(rand.NewPCG(seed, 4)), panics: 0.02}
			cfg := c.config()
			cfg.Clock, cfg.MaxAttempts = brokenClock{mayPanic: c.mayPanic}, 7
			cfg.Limits = append(cfg.Limits, quota.Limit{Count: 50, Per: sec, InFlight: 5})
			r, up := newRetrier(t, cfg), time.Now().Add(10*sec)
			call := func() (err error) {
				var call retry.Call
				call.Begin(t.Context(), r, &retry.Target{Host: "api", Method: "a", Request: brokenRequest{c.mayPanic}})
				defer call.End()
				for err == nil {
					if _, err = call.Next(); err != nil {
						break
					}
					if time.Sleep(10 * time.Millisecond); time.Now().After(up) {
						call.Succeed()
						break
					}
					err = call.Fail(policy.FromError(chaosErrors[seed%2]))
				}
				return err
			}
			together(200, func(i int) {
				defer func() { assert.Contains(t, []any{nil, boom}, recover()) }()
				time.Sleep(time.Duration(i) * 70 * time.Millisecond)
				_ = call()
			})
			c.calm.Store(true)
			time.Sleep(time.Hour)

			assertIdle(t, r)
			assert.NoError(t, call())
		})
	}
}

// hastyStore gives up at the caller's deadline, as a connection with that deadline does.
type hastyStore struct{}

func (hastyStore) Take(context.Context, []quota.Claim) ([]quota.Grant, error) {
	time.Sleep(sec)
	return nil, assert.AnError
}

// lateTimer is a context whose deadline passes a moment before it ends.
type lateTimer struct{ context.Context }

func (c lateTimer) Deadline() (time.Time, bool) {
	deadline, ok := c.Context.Deadline()
	return deadline.Add(-time.Millisecond), ok
}

func TestCallPastItsDeadlineIsNotSentOnAStoreError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := newRetrier(t, retry.Config{
			Limits: []quota.Limit{{Count: 10, Per: time.Minute}}, LimitStore: hastyStore{},
			OnEvent: func(_ context.Context, e retry.Event) { assert.NotEqual(t, retry.EventStoreDown, e.Kind) },
		})
		ctx, cancel := context.WithTimeout(t.Context(), sec+time.Millisecond)
		defer cancel()
		assert.Zero(t, asError(t, r.Do(lateTimer{ctx}, succeed)).Attempts)
	})
}
