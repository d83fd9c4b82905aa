package networks_test

import (
	"context"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/retrytest"
)

func TestCallsOutlastTheChannelsOwnBackoff(t *testing.T) {
	for name, tc := range map[string]struct{ down, callAt time.Duration }{
		"down for 50 s":            {50 * time.Second, 0},
		"just after a long outage": {20 * time.Minute, 20*time.Minute + time.Second},
		"near the end of one":      {10 * time.Minute, 10*time.Minute - time.Second},
	} {
		for _, shape := range []struct{ channels, calls int }{{50, 1}, {2, 250}} {
			bubble(t, name, func(t *testing.T) {
				server := retrytest.NewGRPC(t)
				server.Stop()
				var calls sync.WaitGroup
				for range shape.channels {
					conn := dial(t, server, retry.Config{})
					conn.Connect()
					for range shape.calls {
						calls.Go(func() {
							time.Sleep(tc.callAt)
							assert.NoError(t, invoke(t.Context(), conn, retrytest.CreateMethod))
						})
					}
				}
				time.Sleep(tc.down)
				require.NoError(t, server.Restart())
				calls.Wait()
				assert.Equal(t, shape.channels*shape.calls, server.Count())
			})
		}
	}
}

func TestWaitForAChannelIsBounded(t *testing.T) {
	for name, tc := range map[string]struct {
		cfg            retry.Config
		deadline, most time.Duration
	}{
		"by default":     {retry.Config{}, time.Hour, 150 * time.Second},
		"by a deadline":  {retry.Config{}, 90 * time.Second, 90 * time.Second},
		"by MaxElapsed":  {retry.Config{MaxElapsed: 80 * time.Second}, time.Hour, 80 * time.Second},
		"if interactive": {retry.Interactive(), time.Hour, 400 * time.Millisecond},
		"with no retry":  {retry.Config{MaxAttempts: 1}, time.Hour, 0},
		"failing fast":   {retry.Config{Hold: quota.HoldFailFast}, time.Hour, 70 * time.Second},
	} {
		bubble(t, name, func(t *testing.T) {
			server := retrytest.NewGRPC(t)
			server.Stop()
			conn, start := dial(t, server, tc.cfg), time.Now()
			ctx, cancel := context.WithTimeout(t.Context(), tc.deadline)
			defer cancel()
			var calls sync.WaitGroup
			for range 40 {
				calls.Go(func() { assert.Equal(t, codes.Unavailable, status.Code(invoke(ctx, conn, retrytest.GetMethod))) })
			}
			calls.Wait()
			assert.LessOrEqual(t, time.Since(start), tc.most)
		})
	}
}

// flakyNames is a dialer whose name service can forget every name.
type flakyNames struct {
	server *retrytest.Server
	gone   atomic.Bool
}

func (n *flakyNames) dial(ctx context.Context, network, address string) (net.Conn, error) {
	if n.gone.Load() {
		return nil, &net.OpError{Op: "dial", Net: network, Err: &net.DNSError{Err: "no such host", Name: address, IsNotFound: true}}
	}
	return n.server.DialContext(ctx, network, n.server.Addr)
}

func TestNoSuchHostIsRetriedOnlyForANameThatJustWorked(t *testing.T) {
	for name, connect := range map[string]func(t *testing.T, names *flakyNames) (write func() error){
		"HTTP": func(t *testing.T, names *flakyNames) func() error {
			names.server = retrytest.NewHTTP(t)
			client := newClient(t, &http.Transport{DialContext: names.dial, DisableKeepAlives: true}, retry.Config{})
			return func() error { return send(t.Context(), client, http.MethodPost, names.server.URL) }
		},
		"a new key each time": func(t *testing.T, names *flakyNames) func() error {
			names.server = retrytest.NewHTTP(t)
			client := newClient(t, &http.Transport{DialContext: names.dial, DisableKeepAlives: true}, retry.Config{})
			return func() error {
				return send(retry.With(t.Context(), retry.Key(time.Now().String())), client, http.MethodPost, names.server.URL)
			}
		},
		"gRPC": func(t *testing.T, names *flakyNames) func() error {
			names.server = retrytest.NewGRPC(t)
			conn := dial(t, names.server, retry.Config{}, grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
				return names.dial(ctx, "tcp", address)
			}))
			return func() error { return invoke(t.Context(), conn, retrytest.CreateMethod) }
		},
	} {
		bubble(t, name, func(t *testing.T) {
			names := &flakyNames{}
			write := connect(t, names)
			forget := func() {
				names.gone.Store(true)
				names.server.DropConnections()
				time.Sleep(time.Second)
			}
			forget()
			assert.Equal(t, 1, stopped(t, write()).Attempts, "it has never worked")

			names.gone.Store(false)
			time.Sleep(time.Minute)
			require.NoError(t, write())
			forget()
			time.AfterFunc(10*time.Second, func() { names.gone.Store(false) })
			require.NoError(t, write())

			forget()
			assert.Equal(t, retry.AttemptsSpent, stopped(t, write()).Reason)
			time.Sleep(5 * time.Minute)
			assert.Equal(t, 1, stopped(t, write()).Attempts, "it is gone for good")
		})
	}
}
