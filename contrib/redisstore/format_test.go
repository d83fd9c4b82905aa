package redisstore_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/clock"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

// The files in testdata/v1 come from the first release, commit 5f9ff21, and must never
// change. take.lua is its script. keys.json is what Redis held after that release's
// code had run writeLimits and writeEntries.
type snapshot struct {
	Lists   map[string][]string
	Strings map[string][]byte
}

func readV1(t *testing.T, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", "v1", name))
	require.NoError(t, err)
	return data
}

func restoreV1(t *testing.T) (*redis.Client, snapshot) {
	client := connect(t, redistest.New(t))
	var s snapshot
	require.NoError(t, json.Unmarshal(readV1(t, "keys.json"), &s))
	for key, list := range s.Lists {
		require.NoError(t, client.RPush(t.Context(), key, list).Err())
	}
	for key, value := range s.Strings {
		require.NoError(t, client.Set(t.Context(), key, value, time.Hour).Err())
	}
	return client, s
}

// limited returns a Retrier with a named limit and one that goes by its default name.
func limited(t *testing.T, client *redis.Client) *retry.Retrier {
	r, err := retry.New(retry.Config{
		Limits:     []quota.Limit{{Count: 5, Per: 24 * time.Hour}, {Name: "tokens: in", Count: 100, Per: time.Hour, Weighted: true}},
		LimitStore: newLimits(t, client, "my project"),
	})
	require.NoError(t, err)
	return r
}

func spend(t *testing.T, r *retry.Retrier, cost int64) error {
	return r.Do(t.Context(), func(context.Context) error { return nil }, retry.Cost(cost))
}

func writeLimits(t *testing.T, client *redis.Client) {
	setClock, r := steppedClock(t, client), limited(t, client)
	for i := range 3 {
		setClock(time.Duration(i) * 10 * time.Minute)
		require.NoError(t, spend(t, r, 30))
	}
}

func TestLimitsOfTheFirstReleaseAreRead(t *testing.T) {
	client, _ := restoreV1(t)
	setClock, r := steppedClock(t, client), limited(t, client)
	setClock(30 * time.Minute)
	require.Error(t, spend(t, r, 11), "90 of 100 tokens are spent")
	require.NoError(t, spend(t, r, 10))
	setClock(61 * time.Minute)
	require.Error(t, spend(t, r, 31), "only the first 30 tokens are back")
	require.NoError(t, spend(t, r, 30))
	require.Error(t, spend(t, r, 0), "all 5 calls are spent")
}

func TestLimitsAreWrittenAsTheFirstReleaseWroteThem(t *testing.T) {
	_, want := restoreV1(t)
	client := connect(t, redistest.New(t))
	writeLimits(t, client)
	withoutIDs := func(list []string) []string {
		require.NotEmpty(t, list)
		open := list[len(list)-1]
		return append(list[:len(list)-1], open[:64], open[192:])
	}
	require.Len(t, want.Lists, 2)
	for key, list := range want.Lists {
		require.Equal(t, withoutIDs(list), withoutIDs(client.LRange(t.Context(), key, 0, -1).Val()), key)
	}
}

func TestOldAndNewProcessesShareALimit(t *testing.T) {
	const count, key = 20, "retry:v1:limit:{project}:calls:3600000000"
	server := redistest.New(t)
	oldClient, newClient := connect(t, server), connect(t, server)
	setClock, _ := steppedClock(t, oldClient), steppedClock(t, newClient)
	script, store, asked := string(readV1(t, "take.lua")), newLimits(t, newClient, "project"), 0
	oldTake := func() quota.Grant {
		asked++
		reply, err := oldClient.Eval(t.Context(), script, []string{key}, fmt.Sprintf("%08d", asked), count-1, 1, time.Hour.Microseconds()).Int64Slice()
		require.NoError(t, err)
		return quota.Grant{Wait: time.Duration(reply[0]) * time.Microsecond, Used: reply[1]}
	}
	newTake := func() quota.Grant { return take(t, store, hourly("calls", count, 1))[0] }

	for window := range 3 {
		for i := range count {
			setClock(time.Duration(window)*61*time.Minute + time.Duration(i)*2*time.Second)
			require.Equal(t, quota.Grant{Used: int64(i + 1)}, []func() quota.Grant{newTake, oldTake}[(window+i)%2]())
		}
		refusal := oldTake()
		require.Positive(t, refusal.Wait)
		require.Equal(t, refusal, newTake())
	}

	// The old script also reads a count that the new one has put back.
	require.NoError(t, newClient.Del(t.Context(), key).Err())
	require.Equal(t, newTake(), oldTake())
	require.Positive(t, oldTake().Wait)
}

func cacheOf[V any](t *testing.T, client *redis.Client) *cache.Cache[V] {
	return cache.New[V](time.Hour, cache.WithStore(newCache(t, client, "my service"), "pages"), cache.StoreTimeout(time.Minute),
		cache.RememberNotFound(time.Hour), cache.WithClock(new(clock.Fake)),
		cache.OnStoreError(func(err error) { t.Error(err) }))
}

func getEntry[V any](t *testing.T, client *redis.Client, key string, value V, err error) (V, error) {
	return cacheOf[V](t, client).Get(t.Context(), key, func(context.Context) (V, error) { return value, err })
}

func writeEntries(t *testing.T, client *redis.Client) {
	_, _ = getEntry(t, client, cache.Key("text", "Bearer token"), "héllo", nil)
	_, _ = getEntry(t, client, "bytes", []byte{0, 255}, nil)
	_, _ = getEntry[[]byte](t, client, "nil", nil, nil)
	_, _ = getEntry(t, client, "json", map[string]int{"a": 1}, nil)
	_, _ = getEntry(t, client, "proto", wrapperspb.String("text"), nil)
	_, _ = getEntry(t, client, "missing", "", status.Error(codes.NotFound, "no such page"))
	require.NoError(t, cacheOf[string](t, client).Drop(t.Context(), "dropped"))
}

func storedEntry[V any](t *testing.T, client *redis.Client, key string) V {
	var none V
	value, err := getEntry(t, client, key, none, errors.New("it was loaded"))
	require.NoError(t, err, key)
	return value
}

func TestCacheEntriesOfTheFirstReleaseAreRead(t *testing.T) {
	client, _ := restoreV1(t)
	require.Equal(t, "héllo", storedEntry[string](t, client, cache.Key("text", "Bearer token")))
	require.Equal(t, []byte{0, 255}, storedEntry[[]byte](t, client, "bytes"))
	require.Nil(t, storedEntry[[]byte](t, client, "nil"))
	require.Equal(t, map[string]int{"a": 1}, storedEntry[map[string]int](t, client, "json"))
	require.Equal(t, "text", storedEntry[*wrapperspb.StringValue](t, client, "proto").GetValue())
	_, err := getEntry(t, client, "missing", "loaded", nil)
	require.Equal(t, codes.NotFound, status.Code(err))
	value, err := getEntry(t, client, "dropped", "loaded", nil)
	require.NoError(t, err)
	require.Equal(t, "loaded", value)
}

func TestCacheEntriesAreWrittenAsTheFirstReleaseWroteThem(t *testing.T) {
	_, want := restoreV1(t)
	client := connect(t, redistest.New(t))
	writeEntries(t, client)
	require.Len(t, want.Strings, 7)
	for key, record := range want.Strings {
		got, err := client.Get(t.Context(), key).Bytes()
		require.NoError(t, err, key)
		if isMarker := record[5] == 0; isMarker { // Its payload, and so its checksum, is random.
			record, got = record[5:14], got[5:14]
		}
		require.Equal(t, record, got, key)
	}
}
