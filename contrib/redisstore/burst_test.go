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
	// burstTime is when a burst's calls that still wait are cancelled. It is many
	// times the store's timeout, and far less than the limit's window.
	burstTime = 4 * time.Second
	oneWay    = 2500 * time.Microsecond
)

// burst is a number of calls at once, with the defaults of the client and the store.
type burst struct {
	Redis    string
	Limit    quota.Limit
	Calls    int
	Deadline time.Duration
}

type burstResult struct{ Sent, Outages int64 }

func (b burst) run() (burstResult, error) {
	client := redis.NewClient(&redis.Options{Addr: b.Redis})
	defer client.Close() //nolint:errcheck // The burst is over.
	var sent, outages atomic.Int64
	store, storeErr := redisstore.NewLimits(client, "project")
	r, err := retry.New(retry.Config{Limits: []quota.Limit{b.Limit}, LimitStore: store, OnEvent: func(_ context.Context, e retry.Event) {
		if e.Kind == retry.EventStoreDown {
			outages.Add(1)
		}
	}})
	if err := errors.Join(storeErr, err); err != nil {
		return burstResult{}, err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var calls sync.WaitGroup
	for range b.Calls {
		calls.Go(func() {
			ctx, cancel := context.WithTimeout(ctx, b.Deadline)
			defer cancel()
			_ = r.Do(ctx, func(context.Context) error { sent.Add(1); return nil })
		})
	}
	defer time.AfterFunc(burstTime, stop).Stop()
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
		if result, err = b.run(); err == nil {
			err = out.Encode(result)
		}
	}
	return err
}

// startBursts starts b in n processes together.
func startBursts(t *testing.T, n int, b burst) fleet {
	f := make(fleet, n)
	for i := range f {
		f[i] = startProcess(t, burstVariable, b)
	}
	f.sumBursts(t)
	f.send(t, order{})
	return f
}

func (f fleet) sumBursts(t *testing.T) (sum burstResult) {
	for _, p := range f {
		var r burstResult
		require.NoError(t, p.reports.Decode(&r))
		sum = burstResult{sum.Sent + r.Sent, sum.Outages + r.Outages}
	}
	return sum
}

var tenThousandAMinute = quota.Limit{Name: "calls", Count: 10_000, Per: time.Minute}

func TestFourProcessesInABurstKeepToOneLimit(t *testing.T) {
	for _, deadline := range []time.Duration{200 * time.Millisecond, time.Minute} {
		t.Run(deadline.String(), func(t *testing.T) {
			addr := distant(t, redistest.NewReal(t), oneWay)
			got := startBursts(t, 4, burst{addr, tenThousandAMinute, 10_000, deadline}).sumBursts(t)
			t.Logf("%d of 40,000 calls were sent", got.Sent)
			require.LessOrEqual(t, got.Sent, tenThousandAMinute.Count)
			require.Zero(t, got.Outages)
			if deadline > burstTime {
				require.Positive(t, got.Sent)
			}
		})
	}
}

// spentRedis returns a server on which others have used up tenThousandAMinute.
func spentRedis(t *testing.T) *redistest.Server {
	server := redistest.NewReal(t)
	weighted := tenThousandAMinute
	weighted.Weighted = true
	r, err := retry.New(retry.Config{Limits: []quota.Limit{weighted}, LimitStore: newLimits(t, connect(t, server), "project")})
	require.NoError(t, err)
	require.NoError(t, r.Do(t.Context(), func(context.Context) error { return nil }, retry.Cost(10_000)))
	return server
}

func TestBurstSendsNothingPastASpentLimit(t *testing.T) {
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
			addr := distant(t, spentRedis(t), c.oneWay)
			require.Zero(t, startBursts(t, 1, burst{addr, tenThousandAMinute, c.calls, c.deadline}).sumBursts(t))
		})
	}
}
