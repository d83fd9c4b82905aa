package redisstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

const (
	burstVariable = "REDISSTORE_TEST_BURST"
	// burstTime after a burst's first call ends, those that still wait are
	// cancelled. It is many times the store's timeout.
	burstTime = 4 * time.Second
	oneWay    = 2500 * time.Microsecond
)

// burst is a number of calls at once under tenThousandAnHour, with the client's defaults.
type burst struct {
	Redis    string
	Calls    int
	Deadline time.Duration
	// Timeout is the store's, or 0 for its default.
	Timeout time.Duration
}

type burstResult struct{ Sent, Outages int64 }

func (b burst) run(dial dialer) (burstResult, error) {
	client := redis.NewClient(&redis.Options{Addr: b.Redis, Dialer: dial})
	defer client.Close() //nolint:errcheck // The burst is over.
	var sent, outages atomic.Int64
	store, storeErr := redisstore.NewLimits(client, "project", redisstore.WithTimeout(b.Timeout))
	r, err := retry.New(retry.Config{Limits: []quota.Limit{tenThousandAnHour}, LimitStore: store, OnEvent: func(_ context.Context, e retry.Event) {
		if e.Kind == retry.EventStoreDown {
			outages.Add(1)
		}
	}})
	if err := errors.Join(storeErr, err); err != nil {
		return burstResult{}, err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	stopLater := sync.OnceFunc(func() { time.AfterFunc(burstTime, stop) })
	var calls sync.WaitGroup
	for range b.Calls {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, b.Deadline)
			defer cancel()
			_ = r.Do(ctx, func(context.Context) error { sent.Add(1); return nil })
			stopLater()
		})
	}
	calls.Wait()
	return burstResult{sent.Load(), outages.Load()}, nil
}

// burstOnCue says that it is ready, and then runs the burst for each order.
func burstOnCue(spec string) error {
	var b burst
	in, out := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	err := errors.Join(json.Unmarshal([]byte(spec), &b), out.Encode(burstResult{}))
	for err == nil && in.Decode(new(order)) == nil {
		var result burstResult
		if result, err = b.run(nil); err == nil {
			err = out.Encode(result)
		}
	}
	return err
}

var tenThousandAnHour = quota.Limit{Name: "calls", Count: 10_000, Per: time.Hour}

// spentRedis returns a server on which others have used up tenThousandAnHour.
func spentRedis(t *testing.T) *redistest.Server {
	server := redistest.NewReal(t)
	weighted := tenThousandAnHour
	weighted.Weighted = true
	r, err := retry.New(retry.Config{Limits: []quota.Limit{weighted}, LimitStore: newLimits(t, connect(t, server), "project")})
	require.NoError(t, err)
	require.NoError(t, r.Do(t.Context(), func(context.Context) error { return nil }, retry.Cost(10_000)))
	return server
}

func TestBurstSendsNothingPastASpentLimit(t *testing.T) {
	server := spentRedis(t)
	for name, c := range map[string]struct {
		calls            int
		oneWay, deadline time.Duration
	}{
		"long deadlines":                    {10_000, oneWay, time.Minute},
		"short deadlines":                   {10_000, oneWay, 200 * time.Millisecond},
		"deadlines under a round trip":      {100, 20 * time.Millisecond, 30 * time.Millisecond},
		"connecting takes over the timeout": {10, 35 * time.Millisecond, 30 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			inVirtualTime(t, func(t *testing.T) {
				got, err := burst{Redis: server.Addr, Calls: c.calls, Deadline: c.deadline}.run(dialFrom(2 * c.oneWay))
				require.NoError(t, err)
				require.Zero(t, got)
			})
		})
	}
}
