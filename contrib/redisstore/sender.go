package redisstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"
)

// maxPending bounds the requests given to the client. The rest of a burst waits here, because the
// client's pool has a timeout and is shared with the rest of the program.
const maxPending = 32

// sender runs one kind of request through a breaker. A caller waits until it has
// its answer, its context ends or Redis is down.
type sender struct {
	breaker
	client redis.UniversalClient
	// selfTimed says that client gives up on a read or write soon after the breaker would.
	selfTimed bool
}

// newSender takes one of the store's keys, and a harmless command on it for diagnose to send. Redis
// must answer that command whenever it would answer the sender's requests.
func newSender(client redis.UniversalClient, timeout time.Duration, key string, check ...any) *sender {
	s := &sender{client: client, breaker: breaker{
		timeout: timeout,
		turns:   make(chan struct{}, maxPending),
		pending: map[*request]struct{}{},
		diagnose: func(ctx context.Context) (bool, error) {
			return diagnose(ctx, client, timeout/ticksPerTimeout, key, check)
		},
	}}
	// By default go-redis ignores the context while it reads and writes, so only its own timeouts can end a
	// request that we gave up on. Negative timeouts mean that the user has ruled them out.
	if c, ok := client.(*redis.Client); ok && c.Options().ReadTimeout >= 0 && c.Options().WriteTimeout >= 0 {
		s.client, s.selfTimed = c.WithTimeout(timeout+timeout/4), true
		s.client.AddHook(onHello(s.connected))
	}
	return s
}

// waiter says how a caller waits, besides until its context ends.
type waiter struct {
	// giveUp, if set, ends the wait with the error that it delivers.
	giveUp <-chan error
	// inline runs the command on the caller's goroutine. That is quicker, but the caller then can't
	// leave during a read.
	inline bool
}

// send runs command, which may outlive send and so must own all that it uses. If the caller leaves,
// the request goes on, because its outcome tells later callers whether Redis is down.
func send[T any](ctx context.Context, s *sender, w waiter, command func(context.Context) (T, error)) (T, error) {
	var none, value T
	if err := cmp.Or(ctx.Err(), s.openError()); err != nil {
		return none, err
	}
	select {
	case s.turns <- struct{}{}:
	case err := <-w.giveUp:
		return none, err
	case <-ctx.Done():
		return none, ctx.Err()
	}
	// The command and the breaker race to cancel detached. The winner's cause is the outcome.
	detached, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	r := &request{cancel: cancel}
	if err := s.admit(r); err != nil {
		return none, err
	}
	run := func() {
		s.run(detached, r, func() (err error) {
			value, err = command(detached)
			return err
		})
	}
	if w.inline {
		if ctx.Done() != nil {
			defer context.AfterFunc(ctx, func() { cancel(ctx.Err()) })()
		}
		run()
	} else {
		go run()
		select {
		case <-detached.Done():
		case err := <-w.giveUp:
			return none, err
		case <-ctx.Done():
			return none, ctx.Err()
		}
	}
	if err := context.Cause(detached); !errors.Is(err, errAnswered) {
		return none, err
	}
	return value, nil
}

var (
	errAnswered = errors.New("answered")
	errExited   = errors.New("the client ended its goroutine")
)

// run ends r however command ends. A panic in one of the client's hooks becomes an
// error, as there may be no caller left to recover it.
func (s *sender) run(ctx context.Context, r *request, command func() error) {
	err := errExited
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("the client panicked: %v", p)
		}
		s.finish(r, err)
		if err != nil {
			r.cancel(unavailable(err))
		} else {
			r.cancel(errAnswered)
		}
	}()
	for err = command(); inconclusive(err) && ctx.Err() == nil; err = command() {
		time.Sleep(s.tickLength())
	}
}

// inconclusive reports whether err is a timeout or a full pool. Either may be this process's own
// fault, so the request is sent again until the breaker decides that Redis is down.
func inconclusive(err error) bool {
	if e, ok := errors.AsType[net.Error](err); ok && e.Timeout() {
		return true
	}
	return errors.Is(err, redis.ErrPoolTimeout) || errors.Is(err, redis.ErrPoolExhausted)
}
