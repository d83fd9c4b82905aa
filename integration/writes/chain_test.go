package writes_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/retrytest"
)

var chains = flag.Int("chains", 100, "how many random chains each property is tried on")

// fault is how a service fails a request.
type fault int

const (
	lost fault = iota
	stalled
	unavailable
	timedOut
	cutShort
	// Only a service that has not written may refuse with these.
	throttled
	invited
	faultCount
	none = faultCount
)

// service writes, calls the next service, and passes on its failure.
type service struct {
	server           *retrytest.Server
	requests, writes atomic.Int64
	// call reaches this service from the one above.
	call func(ctx context.Context) error
}

type chain struct {
	rand   *rand.Rand
	write  bool
	withDo bool
	cfg    retry.Config
	// fault decides on a request, before and after the service's write.
	fault    func(depth int, written bool) fault
	services []*service
}

func (c *chain) build(t *testing.T, tiers int) {
	c.services = make([]*service, tiers)
	for depth := tiers - 1; depth >= 0; depth-- {
		s := &service{}
		c.services[depth] = s
		serve := func(ctx context.Context) (fault, error) {
			s.requests.Add(1)
			if f := c.fault(depth, false); f != none {
				return f, nil
			}
			s.writes.Add(1)
			if depth+1 < tiers {
				if err := c.services[depth+1].call(ctx); err != nil {
					return none, err
				}
			}
			return c.fault(depth, true), nil
		}
		if r := newRetrier(t, c.cfg); c.rand.IntN(2) == 0 {
			c.overHTTP(t, s, r, serve)
		} else {
			c.overGRPC(t, s, r, serve)
		}
		if hop, hides := s.call, c.rand.IntN(2) == 0; c.withDo && c.rand.IntN(3) > 0 {
			s.call = func(ctx context.Context) error {
				return retry.Do(ctx, func(ctx context.Context) error {
					if hides {
						return hide(hop(ctx))
					}
					return hop(ctx)
				})
			}
		}
	}
}

// codeOf is the code that a service passes on. It takes what it can't read for an outage.
func codeOf(err error) codes.Code {
	if e, ok := errors.AsType[*retry.Error](err); ok && policy.Lookup(e.Code).Action != policy.Stop {
		return e.Code
	}
	return codes.Unavailable
}

func (c *chain) overHTTP(t *testing.T, s *service, r *retry.Retrier, serve func(context.Context) (fault, error)) {
	handler := httptransport.Handler(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		f, err := serve(req.Context())
		if err != nil || f == invited {
			w.Header().Set("Retry-After", "1")
		}
		switch {
		case err != nil:
			w.WriteHeader(policy.Lookup(codeOf(err)).HTTPStatus)
		case f == stalled:
			<-req.Context().Done()
		case f == cutShort:
			_, _ = w.Write([]byte("{"))
			_ = http.NewResponseController(w).Flush()
			fallthrough
		case f == lost:
			panic(http.ErrAbortHandler)
		case f != none:
			w.WriteHeader(map[fault]int{unavailable: 503, timedOut: 408, throttled: 429, invited: 503}[f])
		}
	}))
	opts := []retrytest.Option{retrytest.Handler(handler)}
	if c.rand.IntN(2) == 0 {
		opts = append(opts, retrytest.HTTP2())
	}
	s.server = retrytest.NewHTTP(t, opts...)
	// net/http repeats a read by itself when a reused connection is lost, which would add to the counts.
	base := s.server.Transport()
	base.DisableKeepAlives = !c.write
	client := &http.Client{Transport: httptransport.New(base, httptransport.WithRetrier(r))}
	verb := map[bool]string{false: "GET", true: "POST"}[c.write]
	s.call = func(ctx context.Context) error {
		_, err := send(ctx, client, verb, s.server.URL)
		return err
	}
}

func (c *chain) overGRPC(t *testing.T, s *service, r *retry.Retrier, serve func(context.Context) (fault, error)) {
	rewords := c.rand.IntN(2) == 0
	s.server = serveGRPC(t, func(ctx context.Context) error {
		f, err := serve(ctx)
		switch {
		case err != nil && !rewords && status.Code(err) == codeOf(err):
			return fmt.Errorf("below: %w", err)
		case err != nil:
			return status.Error(codeOf(err), "below")
		case f == lost:
			s.server.DropConnections()
		case f == stalled:
			<-ctx.Done()
		case f == cutShort:
			_ = grpc.SendHeader(ctx, nil)
			return status.Error(codes.ResourceExhausted, "after the header")
		case f == invited:
			_ = grpc.SetTrailer(ctx, metadata.Pairs("grpc-retry-pushback-ms", "1000"))
		case f == throttled:
			return status.Error(codes.ResourceExhausted, "slow down")
		case f == timedOut:
			return status.Error(codes.DeadlineExceeded, "too slow")
		case f == none:
			return nil
		}
		return status.Error(codes.Unavailable, "down")
	})
	conn, method := dial(t, s.server, grpcinterceptor.WithRetrier(r)), map[bool]string{false: readMethod, true: writeMethod}[c.write]
	s.call = func(ctx context.Context) error { return invoke(ctx, conn, method) }
}

// eachChain calls test with a chain to build, of one to four services.
func eachChain(t *testing.T, test func(t *testing.T, c *chain, tiers int)) {
	for seed := range uint64(*chains) {
		bubble(t, fmt.Sprint("seed ", seed), func(t *testing.T) {
			c := &chain{rand: rand.New(rand.NewPCG(seed, 0)), withDo: seed%2 == 0}
			test(t, c, 1+c.rand.IntN(4))
		})
	}
}

func TestNoWriteInAChainRunsTwice(t *testing.T) {
	var retried, failed int
	eachChain(t, func(t *testing.T, c *chain, tiers int) {
		var mu sync.Mutex
		c.write, c.cfg.AttemptTimeout = true, 5*time.Second
		c.fault = func(_ int, written bool) fault {
			mu.Lock()
			defer mu.Unlock()
			switch {
			case written && c.rand.IntN(4) == 0:
				return fault(c.rand.IntN(int(throttled)))
			case !written && c.rand.IntN(3) == 0:
				return throttled + fault(c.rand.IntN(2))
			case !written && c.rand.IntN(8) == 0:
				return fault(c.rand.IntN(int(throttled)))
			}
			return none
		}
		c.build(t, tiers)
		if down := c.services[c.rand.IntN(tiers)].server; c.rand.IntN(4) == 0 {
			down.Stop()
			time.AfterFunc(time.Duration(c.rand.IntN(5000))*time.Millisecond, func() { _ = down.Restart() })
		}
		err := c.services[0].call(t.Context())
		time.Sleep(time.Hour) // Handlers may outlive their callers.

		for depth, s := range c.services {
			require.LessOrEqual(t, s.writes.Load(), int64(1), "service %d", depth)
			require.True(t, err != nil || s.writes.Load() == 1, "service %d", depth)
			if s.writes.Load() == 1 && s.requests.Load() > 1 {
				retried++
			}
		}
		if err != nil {
			failed++
			require.True(t, c.services[0].writes.Load() == 0 || !errors.As(err, new(*retry.Error)) || stopped(t, err).Fate == policy.FateUnknown, err)
		}
	})
	require.Greater(t, retried, *chains/10, "writes that ran after a refusal")
	require.Greater(t, failed, *chains/10)
}

// failBottom has the last service fail every request, in any way that is worth a
// retry, until the time has passed. The others only pass its failures on.
func (c *chain) failBottom(tiers int, lasts time.Duration) {
	began, draw := time.Now(), rand.New(rand.NewPCG(c.rand.Uint64(), 0))
	c.fault = func(depth int, _ bool) fault {
		if depth < tiers-1 || time.Since(began) >= lasts {
			return none
		}
		return []fault{lost, unavailable, timedOut, throttled, invited}[draw.IntN(5)]
	}
}

func TestRetriesAddUpThroughAChain(t *testing.T) {
	eachChain(t, func(t *testing.T, c *chain, tiers int) {
		c.failBottom(tiers, 1000*time.Hour)
		c.build(t, tiers)
		require.Error(t, c.services[0].call(t.Context()))
		require.LessOrEqual(t, c.services[tiers-1].requests.Load(), int64(1+6*tiers))
	})
}

func TestReadOutlastsAnOutageAtTheBottom(t *testing.T) {
	eachChain(t, func(t *testing.T, c *chain, tiers int) {
		// Each tier's own retries last over a minute.
		c.failBottom(tiers, time.Duration(c.rand.IntN(60*tiers))*time.Second)
		c.build(t, tiers)
		require.NoError(t, c.services[0].call(t.Context()))
	})
}
