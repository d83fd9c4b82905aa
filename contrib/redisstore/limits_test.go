package redisstore_test

import (
	"context"
	"math/rand/v2"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

// checkTakesAllOrNothing is what every kind of client must pass.
func checkTakesAllOrNothing(t *testing.T, store quota.Store) {
	t.Helper()
	calls := hourly("calls", 3, 1)
	require.Equal(t, []quota.Grant{{Used: 1}, {Used: 60}}, take(t, store, calls, hourly("tokens", 100, 60)))

	refused := take(t, store, calls, hourly("tokens", 100, 41))
	require.Equal(t, quota.Grant{Used: 1}, refused[0])
	require.EqualValues(t, 60, refused[1].Used)
	require.InDelta(t, time.Hour, refused[1].Wait, float64(time.Minute))

	require.Equal(t, []quota.Grant{{Used: 2}, {Used: 100}}, take(t, store, calls, hourly("tokens", 100, 40)))
	require.Equal(t, []quota.Grant{{Used: 3}, {Used: 100}}, take(t, store, calls, hourly("tokens", 100, 0)))
	require.Positive(t, take(t, store, calls)[0].Wait)
}

func TestTakesAllClaimsOrNone(t *testing.T) {
	checkTakesAllOrNothing(t, newLimits(t, connect(t, redistest.New(t)), "project"))
}

func TestRoomReturnsOnRedisClock(t *testing.T) {
	t.Parallel()
	store := newLimits(t, connect(t, redistest.New(t)), "project")
	claim := quota.Claim{Name: "calls", Count: 1, Cost: 1, Window: 200 * time.Millisecond}
	var granted time.Time
	// On a busy machine a window may pass between two requests, so it asks until one is refused.
	for start := time.Now(); ; {
		asked := time.Now()
		if wait := take(t, store, claim)[0].Wait; wait > 0 {
			time.Sleep(wait + time.Millisecond)
			break
		}
		granted = asked
		require.Less(t, time.Since(start), eventually, "no request was refused")
	}
	require.Equal(t, []quota.Grant{{Used: 1}}, take(t, store, claim))
	require.GreaterOrEqual(t, time.Since(granted), claim.Window)
}

// ledger is the exact history of a limit.
type ledger struct {
	at    []time.Duration
	costs []int64
}

func (l *ledger) since(from time.Duration) (sum int64) {
	for i := len(l.at) - 1; i >= 0 && l.at[i] > from; i-- {
		sum += l.costs[i]
	}
	return sum
}

func TestNoWindowIsExceededAndNoWaitIsNeedless(t *testing.T) {
	t.Parallel()
	client := connect(t, redistest.New(t))
	setClock := steppedClock(t, client)
	store := newLimits(t, client, "project")
	rng := rand.New(rand.NewPCG(1, 2))
	claims := []quota.Claim{
		{Name: "calls", Count: 12, Window: time.Minute},
		{Name: "tokens", Count: 1 << 52, Window: 7 * time.Minute},
	}
	var (
		ledgers          [2]ledger
		now              time.Duration
		granted, refused int
	)
	for range 1500 {
		claims[0].Cost, claims[1].Cost = 1, rng.Int64N(claims[1].Count>>[]int{0, 5, 5, 5, 5, 5, 40, 52}[rng.IntN(8)])
		setClock(now)
		grants := take(t, store, claims...)
		wait := max(grants[0].Wait, grants[1].Wait)
		for i, c := range claims {
			l, slot := &ledgers[i], c.Window/1024+time.Microsecond
			if wait == 0 {
				l.at, l.costs = append(l.at, now), append(l.costs, c.Cost)
				require.LessOrEqual(t, l.since(now-c.Window), c.Count)
			}
			require.GreaterOrEqual(t, grants[i].Used, l.since(now-c.Window))
			require.LessOrEqual(t, grants[i].Used, l.since(now-c.Window-slot))
			if w := grants[i].Wait; w > 0 {
				require.LessOrEqual(t, l.since(now+w-c.Window)+c.Cost, c.Count, "the wait is too short")
				require.Greater(t, l.since(now+w-c.Window-slot)+c.Cost, c.Count, "the wait is too long")
			}
		}
		if wait == 0 {
			granted++
		} else {
			refused++
		}
		steps := []time.Duration{0, 20 * time.Millisecond, 20 * time.Millisecond, time.Second, 9 * time.Second, wait / 3, wait}
		if rng.IntN(100) == 0 {
			now += time.Duration(rng.IntN(500)) * time.Second
		}
		now += steps[rng.IntN(len(steps))].Truncate(time.Microsecond)
	}
	require.Greater(t, min(granted, refused), 200)
}

func TestMemoryIsBoundedWhateverTheCount(t *testing.T) {
	t.Parallel()
	client := connect(t, redistest.New(t))
	setClock := steppedClock(t, client)
	store := newLimits(t, client, "project")
	for i := range 2500 {
		setClock(time.Duration(i) * 1800 * time.Millisecond)
		require.Zero(t, take(t, store, hourly("calls", 1e9, 1))[0].Wait)
	}
	require.LessOrEqual(t, client.LLen(t.Context(), onlyKey(t, client)).Val(), int64(1026))
}

func TestClockSetBack(t *testing.T) {
	client := connect(t, redistest.New(t))
	setClock := steppedClock(t, client)
	store := newLimits(t, client, "project")
	take(t, store, hourly("calls", 1, 1))

	setClock(-time.Minute)
	require.GreaterOrEqual(t, take(t, store, hourly("calls", 1, 1))[0].Wait, 61*time.Minute, "a little frees nothing")
	setClock(-24 * time.Hour)
	require.Zero(t, take(t, store, hourly("calls", 1, 1))[0].Wait, "a lot does not block for a day")
}

func TestBurstLargerThanThePoolIsDecidedByRedis(t *testing.T) {
	client := closing(t, redis.NewClient(&redis.Options{Addr: redistest.New(t).Addr, PoolSize: 2}))
	stores := []quota.Store{newLimits(t, client, "project"), newLimits(t, client, "project")}
	var (
		granted atomic.Int64
		wg      sync.WaitGroup
	)
	for i := range 600 {
		wg.Go(func() {
			grants, err := stores[i%2].Take(t.Context(), []quota.Claim{hourly("calls", 250, 1)})
			if assert.NoError(t, err) && grants[0].Wait == 0 {
				granted.Add(1)
			}
		})
	}
	wg.Wait()
	require.EqualValues(t, 250, granted.Load())
}

func TestOneRoundTripForEachDecision(t *testing.T) {
	client := connect(t, redistest.New(t))
	var sent []string
	client.AddHook(hook(func(ctx context.Context, cmd redis.Cmder, next redis.ProcessHook) error {
		sent = append(sent, cmd.Name())
		return next(ctx, cmd)
	}))
	store := newLimits(t, client, "project")
	for range 3 {
		take(t, store, hourly("a", 9, 1), hourly("b", 9, 1))
	}
	require.Equal(t, []string{"eval", "evalsha", "evalsha"}, sent)

	require.NoError(t, client.ScriptFlush(t.Context()).Err())
	require.Equal(t, []quota.Grant{{Used: 4}}, take(t, store, hourly("a", 9, 1)))
}

func TestRequestThatTheClientRepeatsIsChargedOnce(t *testing.T) {
	server := redistest.New(t)
	other := newLimits(t, connect(t, server), "project")
	var lose atomic.Bool
	store := newLimits(t, closing(t, redis.NewClient(&redis.Options{
		Addr:     server.Addr,
		Protocol: 2,
		Dialer: func(ctx context.Context, network, addr string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, addr)
			return lossyConn{conn, func() bool {
				if !lose.Swap(false) {
					return false
				}
				take(t, other, hourly("tokens", 100, 10))
				return true
			}}, err
		},
	})), "project")
	take(t, store, hourly("tokens", 100, 10))

	lose.Store(true)
	require.Equal(t, []quota.Grant{{Used: 80}}, take(t, store, hourly("tokens", 100, 60)))
	require.False(t, lose.Load())
}

func TestLimitKeyIsVersionedAndExpires(t *testing.T) {
	client := connect(t, redistest.New(t))
	take(t, newLimits(t, client, "my project"), hourly("a:b", 1, 1))
	key := onlyKey(t, client)
	require.Equal(t, "retry:v1:limit:{my+project}:a%3Ab:3600000000", key)
	require.InDelta(t, time.Hour+30*time.Second, client.PTTL(t.Context(), key).Val(), float64(30*time.Second))
}

func TestOnlyTheSameNamespaceNameAndWindowShare(t *testing.T) {
	client := connect(t, redistest.New(t))
	for _, c := range []struct {
		namespace, name string
		window          time.Duration
	}{
		{"a", "b", time.Hour},
		{"a", "b", time.Minute},
		{"c", "b", time.Hour},
		{"a", "b}:c", time.Hour},
		{"a}:b", "c", time.Hour},
		{"a", "", time.Hour},
		{"a", "\r\n\x00\xff", time.Hour},
	} {
		claim := quota.Claim{Name: c.name, Count: 1, Cost: 1, Window: c.window}
		require.Zero(t, take(t, newLimits(t, client, c.namespace), claim)[0].Wait, "%q", c)
		require.Positive(t, take(t, newLimits(t, client, c.namespace), claim)[0].Wait, "%q", c)
	}
}

func TestChangedCountKeepsTheHistory(t *testing.T) {
	store := newLimits(t, connect(t, redistest.New(t)), "project")
	take(t, store, hourly("tokens", 100, 80))
	require.Positive(t, take(t, store, hourly("tokens", 50, 1))[0].Wait)
	require.Equal(t, []quota.Grant{{Used: 200}}, take(t, store, hourly("tokens", 200, 120)))
}

func TestBadInputIsNamed(t *testing.T) {
	client := connect(t, redistest.New(t))
	_, err := redisstore.NewLimits(nil, "project")
	require.ErrorContains(t, err, "client")
	_, err = redisstore.NewLimits((*redis.Client)(nil), "project")
	require.ErrorContains(t, err, "client")
	_, err = redisstore.NewLimits(client, "")
	require.ErrorContains(t, err, "namespace")
	_, err = redisstore.NewLimits(client, "project", redisstore.WithTimeout(-1))
	require.ErrorContains(t, err, "timeout")

	for _, claim := range []quota.Claim{hourly("x", 1, 2), hourly("x", 1, -1), hourly("x", 1<<53, 1), {Name: "x", Count: 1}} {
		_, err = newLimits(t, client, "project").Take(t.Context(), []quota.Claim{claim})
		require.ErrorContains(t, err, `limit "x"`)
	}
}

func TestNilOptionDoesNothing(t *testing.T) {
	client := connect(t, redistest.New(t))
	checkTakesAllOrNothing(t, newLimits(t, client, "project", nil))
	require.Equal(t, "text", getOr(t, pagesIn(newCache(t, client, "project", nil)), "doc", "text"))
}
