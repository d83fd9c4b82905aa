package cache_test

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/cache/cachetest"
)

func TestTheTestsOwnStoreConforms(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		require.NoError(t, cachetest.TestStore(t.Context(), new(mapStore), time.Sleep))
	})
}

func TestNamespacesCredentialsMasksAndTypesKeepEntriesApart(t *testing.T) {
	store := new(mapStore)
	for round := range 2 {
		for _, namespace := range []string{"docs", "drafts"} {
			c := cache.New[string](time.Hour, cache.WithStore(store, namespace))
			for _, token := range []string{"SECRET-1", "SECRET-2"} {
				for _, mask := range []string{"title", "content"} {
					want := namespace + token[len("SECRET"):] + mask
					got, err := c.Get(t.Context(), cache.Key(token, mask, "doc"), gives(want+strconv.Itoa(round)))
					require.NoError(t, err)
					assert.Equal(t, want+"0", got)
				}
			}
		}
	}
	_, err := cache.New[[]byte](time.Hour, cache.WithStore(store, "docs"), cache.RememberNotFound(time.Hour)).Get(
		t.Context(), cache.Key("SECRET-1", "title", "doc"),
		func(context.Context) ([]byte, error) {
			return nil, status.Error(codes.NotFound, "GET /doc?key=SECRET-1")
		})
	require.Error(t, err)

	assert.Len(t, store.entries, 9)
	for key, entry := range store.entries {
		assert.Regexp(t, `^(docs|drafts):[0-9a-f]{64}$`, key)
		assert.NotContains(t, string(entry.value), "SECRET")
	}
}

// roundTrip loads value in one cache, and returns what another finds in their store.
func roundTrip[V any](t *testing.T, value V, opts ...cache.Option) (V, error) {
	opts = append(opts, cache.WithStore(new(mapStore), "test"))
	_, err := cache.New[V](time.Hour, opts...).Get(t.Context(), "key", func(context.Context) (V, error) { return value, nil })
	require.NoError(t, err)
	return cache.New[V](time.Hour, opts...).Get(t.Context(), "key", func(context.Context) (zero V, _ error) {
		return zero, errors.New("not stored")
	})
}

func assertSurvives[V any](t *testing.T, want V, opts ...cache.Option) {
	t.Helper()
	got, err := roundTrip(t, want, opts...)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func assertRefused[V any](t *testing.T, value V) {
	t.Helper()
	var reported error
	_, err := roundTrip(t, value, cache.OnStoreError(func(err error) { reported = err }))
	require.EqualError(t, err, "not stored")
	require.ErrorContains(t, reported, "encode a value")
}

func TestValuesComeBackExactly(t *testing.T) {
	type page struct {
		Title   string
		Views   int64
		Rank    *int
		Tags    []string
		Extra   map[string]any
		Updated time.Time
	}
	assertSurvives(t, "\xff\x00 not UTF-8")
	assertSurvives(t, "")
	assertSurvives(t, []byte{0, 255})
	assertSurvives(t, []byte{})
	assertSurvives(t, []byte(nil))
	assertSurvives(t, json.RawMessage(`{ "a": "<b>" }`))
	assertSurvives(t, (*page)(nil))
	assertSurvives(t, &page{"é<>", math.MaxInt64, new(0), []string{}, map[string]any{"a": []any{1.5, nil}}, time.Unix(1, 2).UTC()})

	now := time.Now()
	gotTime, err := roundTrip(t, now)
	require.NoError(t, err)
	assert.True(t, now.Equal(gotTime))

	message, err := structpb.NewValue(map[string]any{"a": []any{1, "b"}})
	require.NoError(t, err)
	message.ProtoReflect().SetUnknown([]byte{0xf8, 0x01, 0x01})
	gotMessage, err := roundTrip(t, message)
	require.NoError(t, err)
	assert.True(t, proto.Equal(message, gotMessage))

	list := []*wrapperspb.StringValue{wrapperspb.String("a")}
	proto.Size(list[0]) // This fills in unexported fields.
	gotList, err := roundTrip(t, list)
	require.NoError(t, err)
	assert.Equal(t, "a", gotList[0].GetValue())
}

// ring refers to itself once it is decoded.
type ring struct{ next *ring }

func (r *ring) UnmarshalJSON([]byte) error {
	r.next = r
	return nil
}

func TestAValueThatJSONWouldChangeIsNotStored(t *testing.T) {
	assertRefused(t, struct{ private int }{1})
	assertRefused(t, struct {
		Hidden string `json:"-"`
	}{"x"})
	assertRefused(t, []string{"\xff"})
	assertRefused(t, map[string]any{"id": int64(math.MaxInt64)})
	assertRefused(t, math.NaN())
	assertRefused(t, new(struct{ sync.Mutex }))
	loop := new(ring)
	loop.next = loop
	assertRefused(t, loop)
}

func TestACodecStoresWhatJSONCannot(t *testing.T) {
	type id struct{ n int }
	assertSurvives(t, id{7}, cache.WithCodec(
		func(v id) ([]byte, error) { return []byte(strconv.Itoa(v.n)), nil },
		func(data []byte) (id, error) {
			n, err := strconv.Atoi(string(data))
			return id{n}, err
		}))
}

func TestAnUnreadableEntryIsAMissAndIsReplaced(t *testing.T) {
	store := new(mapStore)
	c := over(store)()
	expect(t, "old", c, gives("old"))
	for key, entry := range store.entries {
		whole := entry.value
		for i := range whole {
			flipped := slices.Clone(whole)
			flipped[i] ^= 2
			for _, entry.value = range [][]byte{whole[:i], flipped} {
				store.entries[key] = entry
				expect(t, "new", c, gives("new"))
				expect(t, "new", c, gives("newer"))
			}
		}
		assert.EqualValues(t, 2*len(whole), c.Stats().StoreErrors)
	}
}

func TestEachReaderAppliesItsOwnLifetime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(mapStore)
		expect(t, "old", over(store)(), gives("old"))
		time.Sleep(time.Minute)
		expect(t, "old", over(store)(), gives("new"))
		expect(t, "new", cache.New[string](time.Minute, cache.WithStore(store, "test")), gives("new"))
	})
}

func TestAFailingStoreNeverFailsACall(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"error": func(context.Context) error { return errors.New("refused") },
		"panic": func(context.Context) error { panic("bug") },
		"hang":  hang,
	} {
		for step, store := range map[string]*mapStore{"Get": {beforeGet: fault}, "Set": {beforeSet: fault}} {
			t.Run(name+" in "+step, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					c := over(store)()
					expect(t, "value", c, gives("value"))
					assert.Equal(t, answer{value: "value"}, get(within(t, 100*time.Millisecond), c, givesAfter(20*time.Millisecond, "value")))
					time.Sleep(time.Second)
					synctest.Wait()
					assert.EqualValues(t, 2, c.Stats().StoreErrors)
					assert.Equal(t, step == "Set", c.Drop(t.Context(), "key") != nil)
				})
			})
		}
	}
}

func TestALoadInAnotherProcessDoesNotUndoADrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		open := over(new(mapStore))
		for range 2 { // The second load starts from the first drop's marker.
			loading := start(t.Context(), open(), givesAfter(time.Second, "old"))
			require.NoError(t, open().Drop(t.Context(), "key"))
			assert.Equal(t, answer{value: "old"}, <-loading)
		}
		expect(t, "new", open(), gives("new"))
	})
}

// slowOnce delays only its first call.
func slowOnce(d time.Duration) func(context.Context) error {
	first := make(chan time.Duration, 1)
	first <- d
	close(first)
	return func(ctx context.Context) error { return sleep(ctx, <-first) }
}

func TestASlowWriteDoesNotUndoADrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := over(&mapStore{beforeSet: slowOnce(500 * time.Millisecond)})()
		writing := start(t.Context(), c, gives("old"))
		require.NoError(t, c.Drop(t.Context(), "key"))
		<-writing
		expect(t, "new", c, gives("new"))
	})
}

func TestASlowReadDoesNotUndoADrop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(mapStore)
		c := over(store)()
		expect(t, "old", c, gives("old"))
		store.beforeSet, store.afterGet = slowOnce(100*time.Millisecond), slowOnce(500*time.Millisecond)
		dropped := make(chan error)
		go func() { dropped <- c.Drop(t.Context(), "key") }()
		synctest.Wait()
		reading := start(t.Context(), c, gives("new"))
		require.NoError(t, <-dropped)
		expect(t, "new", c, gives("new"))
		<-reading
	})
}
