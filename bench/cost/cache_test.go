package cost_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/hashicorp/golang-lru/v2/expirable"
	"golang.org/x/sync/singleflight"

	"github.com/retry/retry/cache"
)

type cacheDoc struct{ name string }

// cacheContenders read through a cache of the given capacity, as a user would write it.
var cacheContenders = []struct {
	name string
	open func(ctx context.Context, capacity int) func(key string) *cacheDoc
}{
	{"retry", func(ctx context.Context, capacity int) func(string) *cacheDoc {
		get := cache.New[*cacheDoc](time.Hour, cache.MaxEntries(capacity)).Wrap(
			func(_ context.Context, key string) (*cacheDoc, error) { return &cacheDoc{key}, nil })
		return func(key string) *cacheDoc {
			doc, _ := get(ctx, key)
			return doc
		}
	}},
	{"retry-capturing-closure", func(ctx context.Context, capacity int) func(string) *cacheDoc {
		docs := cache.New[*cacheDoc](time.Hour, cache.MaxEntries(capacity))
		return func(key string) *cacheDoc {
			doc, _ := docs.Get(ctx, key, func(context.Context) (*cacheDoc, error) { return &cacheDoc{key}, nil })
			return doc
		}
	}},
	{"golang-lru", func(_ context.Context, capacity int) func(string) *cacheDoc {
		docs := expirable.NewLRU[string, *cacheDoc](capacity, nil, time.Hour)
		return func(key string) *cacheDoc {
			doc, ok := docs.Get(key)
			if !ok {
				doc = &cacheDoc{key}
				docs.Add(key, doc)
			}
			return doc
		}
	}},
	{"golang-lru-singleflight", func(_ context.Context, capacity int) func(string) *cacheDoc {
		return sharingLoads(capacity, func(loads *singleflight.Group, key string, load func() (any, error)) any {
			doc, _, _ := loads.Do(key, load)
			return doc
		})
	}},
	{"golang-lru-singleflight-cancellable", func(ctx context.Context, capacity int) func(string) *cacheDoc {
		return sharingLoads(capacity, func(loads *singleflight.Group, key string, load func() (any, error)) any {
			select {
			case result := <-loads.DoChan(key, load):
				return result.Val
			case <-ctx.Done():
				return nil
			}
		})
	}},
}

func sharingLoads(capacity int, share func(loads *singleflight.Group, key string, load func() (any, error)) any) func(string) *cacheDoc {
	var loads singleflight.Group
	docs := expirable.NewLRU[string, *cacheDoc](capacity, nil, time.Hour)
	return func(key string) *cacheDoc {
		doc, ok := docs.Get(key)
		if !ok {
			doc, _ = share(&loads, key, func() (any, error) {
				loaded := &cacheDoc{key}
				docs.Add(key, loaded)
				return loaded, nil
			}).(*cacheDoc)
		}
		return doc
	}
}

func cacheKeys(n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = "documents/docs.example.com/guide/" + strconv.Itoa(i)
	}
	return keys
}

func BenchmarkCacheHit(b *testing.B) {
	for _, n := range []int{1, 1000, 100_000} {
		keys := cacheKeys(n)
		for _, contender := range cacheContenders {
			b.Run(fmt.Sprintf("keys=%d/%s", n, contender.name), func(b *testing.B) {
				get := contender.open(b.Context(), n)
				// Equal keys, not the same strings, as when each comes from a request.
				for _, key := range cacheKeys(n) {
					get(key)
				}
				b.ReportAllocs()
				b.ResetTimer()
				b.RunParallel(func(pb *testing.PB) {
					for i := 0; pb.Next(); i = (i + 7919) % n {
						if get(keys[i]) == nil {
							b.Error("no document")
						}
					}
				})
			})
		}
	}
}

// BenchmarkCacheMiss has three peers. golang-lru alone shares no load. With
// singleflight it does, and the cancellable one also lets a caller leave, as ours does.
func BenchmarkCacheMiss(b *testing.B) {
	keys := cacheKeys(10_000)
	for _, contender := range cacheContenders {
		b.Run(contender.name, func(b *testing.B) {
			get := contender.open(b.Context(), len(keys)/10)
			b.ReportAllocs()
			for i := 0; b.Loop(); i++ {
				get(keys[i%len(keys)])
			}
		})
	}
}
