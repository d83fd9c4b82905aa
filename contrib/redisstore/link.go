package redisstore

import (
	"context"
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// A burst queues for one of maxRequests turns rather than in the client's
	// pool, where the wait would look like an outage and lift the shared limit.
	// It queues for at most queueTimeouts times the timeout.
	maxRequests   = 32
	queueTimeouts = 4
	// connectSteps is the most round trips that go-redis may make, each with its
	// own timeout, to run a command on a new connection.
	connectSteps = 4
	// minWait keeps a call that is about to expire from bypassing a healthy Redis.
	minWait  = 10 * time.Millisecond
	maxPause = time.Second
	forever  = time.Duration(math.MaxInt64)
)

// link bounds the time that requests to Redis take, and refuses them while it is down.
type link struct {
	client redis.UniversalClient
	// selfTimed says that client gives up by itself after timeout.
	selfTimed bool
	// inCall says that a request's context is that of a whole call, which has more
	// to do afterwards, rather than one made for the request.
	inCall   bool
	timeout  time.Duration
	turns    chan struct{}
	deadline atomic.Pointer[sharedDeadline]

	// failing says that a request has failed since the last success.
	failing atomic.Bool
	mu      sync.Mutex
	// silentSince is when the earliest of those requests began.
	silentSince time.Time
	// outage is what requests get until probeAt, once Redis counts as down.
	outage  error
	probeAt time.Time
}

func newLink(client redis.UniversalClient, timeout time.Duration) *link {
	l := &link{client: client, timeout: timeout, turns: make(chan struct{}, maxRequests)}
	// By default go-redis ignores a context while it reads and writes. Negative
	// timeouts mean that the connection doesn't support deadlines.
	if c, ok := client.(*redis.Client); ok && c.Options().ReadTimeout >= 0 && c.Options().WriteTimeout >= 0 {
		l.client, l.selfTimed = c.WithTimeout(timeout), true
	}
	return l
}

// ask runs a request, which may outlive it and so must own all that it uses.
func ask[T any](ctx context.Context, l *link, request func(context.Context) (T, error)) (T, error) {
	var none T
	if err := ctx.Err(); err != nil {
		return none, err
	}
	start, err := l.takeTurn(ctx)
	if err != nil {
		return none, err
	}
	defer func() { <-l.turns }()

	var value T
	if spare := l.spareTime(ctx, start); l.inCall && l.selfTimed && spare >= connectSteps*l.timeout {
		value, err = request(&borrowedDeadline{l.deadlineFor(start), ctx})
	} else {
		value, err = abandonable(ctx, min(l.timeout, spare), request)
	}
	if err != nil {
		return none, l.failed(ctx, start, err)
	}
	l.succeeded()
	return value, nil
}

// spareTime is how long a call can wait for Redis and still do its own work.
func (l *link) spareTime(ctx context.Context, now time.Time) time.Duration {
	if deadline, ok := ctx.Deadline(); ok && l.inCall {
		return max(deadline.Sub(now)/2, minWait)
	}
	return forever
}

// sharedDeadline ends the dials and retries of the requests that start together.
// A timer for each would cost more than the rest of their work in this package.
type sharedDeadline struct {
	context.Context
	until time.Time
}

// deadlineFor is a little longer than the timeout, so that others can use it too.
func (l *link) deadlineFor(start time.Time) context.Context {
	d := l.deadline.Load()
	if d == nil || start.After(d.until) {
		until := start.Add(l.timeout / 16)
		ctx, cancel := context.WithDeadline(context.Background(), until.Add(l.timeout))
		context.AfterFunc(ctx, cancel)
		d = &sharedDeadline{ctx, until}
		l.deadline.Store(d)
	}
	return d.Context
}

// borrowedDeadline keeps the caller's values, which the client's hooks may want.
type borrowedDeadline struct {
	context.Context
	caller context.Context
}

func (c *borrowedDeadline) Value(key any) any { return c.caller.Value(key) }

// abandonable returns in time, and leaves the request to the client's own timeouts.
func abandonable[T any](ctx context.Context, wait time.Duration, request func(context.Context) (T, error)) (T, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := request(ctx)
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, ctx.Err()
	}
}

// takeTurn returns the time at which the request got its turn.
func (l *link) takeTurn(ctx context.Context) (time.Time, error) {
	now := time.Now()
	select {
	case l.turns <- struct{}{}:
	default:
		queued, cancel := context.WithTimeout(ctx, min(queueTimeouts*l.timeout, l.spareTime(ctx, now)))
		defer cancel()
		select {
		case l.turns <- struct{}{}:
			now = time.Now()
		case <-queued.Done():
			return now, l.failed(ctx, now, fmt.Errorf("%d earlier requests are unanswered: %w", maxRequests, queued.Err()))
		}
	}
	err := l.refusal(now)
	if err != nil {
		<-l.turns
	}
	return now, err
}

// refusal returns the error of an outage, except to the request that probes.
func (l *link) refusal(now time.Time) error {
	if !l.failing.Load() {
		return nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.outage == nil || now.Before(l.probeAt) {
		return l.outage
	}
	l.probeAt = now.Add(l.timeout + l.pause())
	return nil
}

func (l *link) pause() time.Duration { return min(4*l.timeout, maxPause) }

// failed declares an outage once nothing has succeeded for a whole timeout. One
// hurried caller is thus not enough to stop the sharing, but a run of them is.
func (l *link) failed(ctx context.Context, start time.Time, err error) error {
	if ctx.Err() != nil {
		return ctx.Err()
	}
	err = fmt.Errorf("redisstore: Redis is unavailable: %w", err)
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.failing.Swap(true) || start.Before(l.silentSince) {
		l.silentSince = start
	}
	if now.Sub(l.silentSince) >= l.timeout {
		l.outage, l.probeAt = err, now.Add(l.pause())
	}
	return err
}

func (l *link) succeeded() {
	if l.failing.Load() {
		l.mu.Lock()
		l.failing.Store(false)
		l.outage = nil
		l.mu.Unlock()
	}
}
