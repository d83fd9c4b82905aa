package cache_test

import (
	"context"
	"encoding/json"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/clock"
)

// article's name is part of the keys in the test data.
type article struct {
	Title string
	Tags  []string
}

// versionOne holds records that an earlier release wrote at one instant. Running
// fleets share such records, so the file must never be written again.
type versionOne struct {
	*testing.T
	store *mapStore
	clock *clock.Fake
}

func openVersionOne[V any](v versionOne, store cache.Store, opts ...cache.Option) *cache.Cache[V] {
	return cache.New[V](time.Hour, append(opts,
		cache.WithStore(store, "docs/v1"), cache.WithClock(v.clock), cache.RememberNotFound(time.Hour))...)
}

// readVersionOne returns what the records hold for key, and checks that a load
// of that today writes the same bytes under the same name.
func readVersionOne[V any](v versionOne, key string, opts ...cache.Option) (V, error) {
	key = cache.Key("user", key)
	value, err := openVersionOne[V](v, v.store, opts...).Get(v.Context(), key, func(context.Context) (zero V, _ error) {
		return zero, errUnavailable
	})
	today := new(mapStore)
	_, _ = openVersionOne[V](v, today, opts...).Get(v.Context(), key, func(context.Context) (V, error) { return value, err })
	assert.Len(v, today.entries, 1, key)
	for name, entry := range today.entries {
		assert.Equal(v, v.store.entries[name].value, entry.value, key)
	}
	return value, err
}

func expectVersionOne[V any](v versionOne, key string, want V, opts ...cache.Option) {
	got, err := readVersionOne[V](v, key, opts...)
	require.NoError(v, err, key)
	assert.Equal(v, want, got, key)
}

func TestRecordsOfVersionOneAreReadAndWrittenByteForByte(t *testing.T) {
	data, err := os.ReadFile("testdata/records-v1.json")
	require.NoError(t, err)
	var records map[string][]byte
	require.NoError(t, json.Unmarshal(data, &records))
	v := versionOne{t, new(mapStore), new(clock.Fake)}
	for name, record := range records {
		require.NoError(t, v.store.Set(t.Context(), name, record, time.Hour))
	}

	expectVersionOne(v, "string", "é\xff")
	expectVersionOne(v, "bytes", []byte{0, 255})
	expectVersionOne(v, "json", &article{"Buckets", []string{"a", "b"}})
	expectVersionOne(v, "nil", (*article)(nil))
	expectVersionOne(v, "custom", 42, cache.WithCodec(
		func(n int) ([]byte, error) { return []byte(strconv.Itoa(n)), nil },
		func(data []byte) (int, error) { return strconv.Atoi(string(data)) }))
	message, err := readVersionOne[*wrapperspb.StringValue](v, "proto")
	require.NoError(t, err)
	assert.True(t, proto.Equal(wrapperspb.String("hello"), message))
	_, err = readVersionOne[string](v, "not found")
	assert.Equal(t, codes.NotFound, status.Code(err))

	// A drop's marker is a miss, and no error. So is a record past its lifetime.
	c := openVersionOne[string](v, v.store)
	for _, key := range []string{"dropped", "string"} {
		got, err := c.Get(t.Context(), cache.Key("user", key), gives("loaded"))
		require.NoError(t, err)
		assert.Equal(t, "loaded", got)
		v.clock.Advance(time.Hour)
	}
	assert.Zero(t, c.Stats().StoreErrors)
	assert.Len(t, v.store.entries, len(records), "the loads replaced records, so their keys were there")
}
