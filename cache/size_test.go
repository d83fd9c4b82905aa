package cache_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/retry/retry/cache"
)

// cacheWhileChanging is loadWhileChanging in memory and over a store.
func cacheWhileChanging[V any](t *testing.T, value V, change func(n int)) {
	t.Helper()
	loadWhileChanging(t, value, change, cache.New[V](time.Hour, cache.WithStore(new(mapStore), "test")))
}

// loadWhileChanging loads value under many keys, into a default cache and any others,
// while another goroutine keeps changing it. The race detector does the rest.
func loadWhileChanging[V any](t *testing.T, value V, change func(n int), others ...*cache.Cache[V]) {
	t.Helper()
	var stop atomic.Bool
	var changer sync.WaitGroup
	defer changer.Wait()
	defer stop.Store(true)
	changer.Go(func() {
		for n := 0; !stop.Load(); n++ {
			change(n % 100)
			runtime.Gosched()
		}
	})
	inMemory := cache.New[V](time.Hour)
	for _, c := range append(others, inMemory) {
		for key := range 100 {
			_, err := c.Get(t.Context(), strconv.Itoa(key), func(context.Context) (V, error) {
				runtime.Gosched()
				return value, nil
			})
			require.NoError(t, err)
		}
	}
	assert.EqualValues(t, 100, inMemory.Stats().Entries)
}

// contents is what the live values in these tests guard.
type contents struct {
	Names map[int]string
	List  []string
	log   []string
	text  string
}

func newContents() contents { return contents{Names: map[int]string{}} }

func (c *contents) changer(lock, unlock func()) func(int) {
	return func(n int) {
		lock()
		defer unlock()
		c.text = strconv.Itoa(n)
		delete(c.Names, n)
		c.Names[n], c.List, c.log = c.text, append(c.List[:n], c.text), append(c.log[:n], c.text)
	}
}

func TestAValueThatChangesUnderItsOwnLockIsNotRead(t *testing.T) {
	t.Run("client", func(t *testing.T) {
		server := httptest.NewServer(http.NotFoundHandler())
		defer server.Close()
		type api struct{ Client *http.Client }
		cacheWhileChanging(t, &api{server.Client()}, func(int) {
			if response, err := server.Client().Get(server.URL); assert.NoError(t, err) {
				assert.NoError(t, response.Body.Close())
			}
		})
	})
	t.Run("mutex", func(t *testing.T) {
		v := &struct {
			mu sync.RWMutex
			contents
		}{contents: newContents()}
		cacheWhileChanging(t, v, v.changer(v.mu.Lock, v.mu.Unlock))
		cacheWhileChanging(t, map[string]any{"in an interface": []any{v}}, v.changer(v.mu.Lock, v.mu.Unlock))
	})
	t.Run("its owner's mutex", func(t *testing.T) {
		type owner struct{ mu sync.Mutex }
		v := struct {
			owner *owner
			Data  *contents
		}{new(owner), new(newContents())}
		cacheWhileChanging(t, v, v.Data.changer(v.owner.mu.Lock, v.owner.mu.Unlock))
	})
	t.Run("locker", func(t *testing.T) {
		v := &struct {
			Data contents
			L    sync.Locker
		}{newContents(), new(sync.Mutex)}
		cacheWhileChanging(t, v, v.Data.changer(v.L.Lock, v.L.Unlock))
	})
	t.Run("channel", func(t *testing.T) {
		v := &struct {
			Data contents
			turn chan bool
		}{newContents(), make(chan bool, 1)}
		cacheWhileChanging(t, v, v.Data.changer(func() { v.turn <- true }, func() { <-v.turn }))
	})
	t.Run("atomic", func(t *testing.T) {
		v := &struct{ Uses atomic.Int64 }{}
		cacheWhileChanging(t, v, func(int) { v.Uses.Add(1) })
	})
}

// countingTransport's lock is elsewhere.
type countingTransport struct {
	http.RoundTripper
	Seen *contents
}

func TestAValueThatChangesUnderAnOuterLockIsNotRead(t *testing.T) {
	var mu sync.Mutex
	v, list := new(newContents()), make([]string, 100)
	change := v.changer(mu.Lock, mu.Unlock)
	loadWhileChanging(t, v, change)
	loadWhileChanging(t, v.Names, change)
	loadWhileChanging[any](t, struct{ Names any }{v.Names}, change)
	loadWhileChanging(t, &http.Client{Transport: countingTransport{Seen: v}}, change)
	loadWhileChanging(t, list, func(n int) { list[n] = strconv.Itoa(n) })

	message := &structpb.Struct{Fields: map[string]*structpb.Value{}}
	loadWhileChanging(t, message, func(n int) { message.Fields[strconv.Itoa(n)] = structpb.NewNullValue() })
}

func TestAValueThatRefersToItselfIsReturnedButNotStored(t *testing.T) {
	type node struct{ Left, Right *node }
	loop := new(node)
	loop.Left, loop.Right = loop, loop
	c := cache.New[*node](time.Hour, cache.WithStore(new(mapStore), "test"))
	got, err := c.Get(t.Context(), "key", func(context.Context) (*node, error) { return loop, nil })
	require.NoError(t, err)
	assert.Same(t, loop, got)
	assert.EqualValues(t, 1, c.Stats().StoreErrors)
}

// sizeOf returns the bytes that a default cache counts for value, which it must keep.
func sizeOf[V any](t *testing.T, value V, opts ...cache.Option) int64 {
	t.Helper()
	c := cache.New[V](time.Hour, opts...)
	_, err := c.Get(t.Context(), "key", func(context.Context) (V, error) { return value, nil })
	require.NoError(t, err)
	require.EqualValues(t, 1, c.Stats().Entries)
	return c.Stats().Bytes
}

func TestEachByteOfAValueCountsOnce(t *testing.T) {
	const size = 1 << 20
	buffer, text := make([]byte, size), strings.Repeat("x", size)
	var chunks, capped [][]byte
	var tails []string
	for i := 0; i < size; i += size / 128 {
		end := i + size/128
		chunks, capped, tails = append(chunks, buffer[i:end]), append(capped, buffer[i:end:end]), append(tails, text[i:])
	}
	type withLock struct {
		Mu   *sync.Mutex
		Body []byte
	}
	type withClient struct {
		Client *http.Client
		Body   []byte
	}
	for name, got := range map[string]int64{
		"slices of one buffer": sizeOf(t, [128][]byte(chunks)),
		"capped slices":        sizeOf(t, [128][]byte(capped)),
		"parts of one string":  sizeOf(t, [128]string(tails)),
		"one string repeated":  sizeOf(t, [128]string(slices.Repeat([]string{text}, 128))),
		"in an interface":      sizeOf[any](t, struct{ body any }{text}),
		"behind a pointer":     sizeOf(t, (*[size]byte)(buffer)),
		"copied with its lock": sizeOf(t, withLock{new(sync.Mutex), buffer}),
		"beside a client":      sizeOf(t, withClient{http.DefaultClient, buffer}),
	} {
		assert.GreaterOrEqual(t, got, int64(size), name)
		assert.Less(t, got, int64(size*4/3), name)
	}
	assert.Less(t, sizeOf(t, chunks), int64(size), "a slice's elements are not read")
}

func TestWithSizeCountsAProtocolBuffer(t *testing.T) {
	c := cache.New[*structpb.Value](time.Hour, cache.WithSize(func(m *structpb.Value) int64 { return int64(proto.Size(m)) }))
	_, err := c.Get(t.Context(), "key", func(context.Context) (*structpb.Value, error) {
		return structpb.NewStringValue(strings.Repeat("x", 1<<20)), nil
	})
	require.NoError(t, err)
	assert.InDelta(t, 1<<20, c.Stats().Bytes, 1000)
}

func TestAKeyOrValueCutFromALargeStringDoesNotKeepIt(t *testing.T) {
	before := liveHeap()
	c := cache.New[string](time.Hour)
	for i := range 20 {
		page := strconv.Itoa(i) + strings.Repeat("x", 1<<20)
		_, err := c.Get(t.Context(), page[:200], gives(page[:10]))
		require.NoError(t, err)
	}
	assert.Less(t, liveHeap()-before, int64(4<<20))
	assert.EqualValues(t, 20, c.Stats().Entries)
}
