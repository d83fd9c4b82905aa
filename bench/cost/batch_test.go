package cost_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/graph-gophers/dataloader/v7"

	"github.com/retry/retry/batch"
)

const batchSize = 20

func batchOurs() *batch.Batcher[int, int] {
	return batch.New(batchSize, func(_ context.Context, keys []int) ([]int, error) {
		values := make([]int, len(keys))
		for i, key := range keys {
			values[i] = -key
		}
		return values, nil
	})
}

// batchPeer waits as long as ours does. It forgets keys after each batch, so
// that it too drops duplicates without caching, or else it never looks for them.
func batchPeer(deduplicate bool) *dataloader.Loader[int, int] {
	keys := dataloader.WithCache[int, int](&dataloader.NoCache[int, int]{})
	if deduplicate {
		keys = dataloader.WithClearCacheOnBatch[int, int]()
	}
	return dataloader.NewBatchedLoader(func(_ context.Context, keys []int) []*dataloader.Result[int] {
		values := make([]dataloader.Result[int], len(keys))
		results := make([]*dataloader.Result[int], len(keys))
		for i, key := range keys {
			values[i].Data, results[i] = -key, &values[i]
		}
		return results
	}, dataloader.WithBatchCapacity[int, int](batchSize), dataloader.WithWait[int, int](time.Millisecond), keys)
}

func BenchmarkBatchedGet(b *testing.B) {
	peer := func(l *dataloader.Loader[int, int]) func(context.Context, int) (int, error) {
		return func(ctx context.Context, key int) (int, error) { return l.Load(ctx, key)() }
	}
	ours := batchOurs()
	for _, workers := range []int{100, 2000} {
		for _, contender := range []struct {
			name string
			get  func(context.Context, int) (int, error)
		}{
			{"retry", batchOurs().Get},
			// The peer's callers ignore their context, so this is like for like.
			{"retry-uncancellable", func(_ context.Context, key int) (int, error) { return ours.Get(context.Background(), key) }},
			{"dataloader", peer(batchPeer(true))},
			{"dataloader-with-duplicates", peer(batchPeer(false))},
		} {
			b.Run(fmt.Sprintf("workers=%d/%s", workers, contender.name), func(b *testing.B) {
				b.ReportAllocs()
				var wg sync.WaitGroup
				var taken atomic.Int64
				for range workers {
					wg.Go(func() {
						// Each caller can be cancelled, as in a server.
						ctx, cancel := context.WithCancel(context.Background())
						defer cancel()
						for key := int(taken.Add(1)); key <= b.N; key = int(taken.Add(1)) {
							if value, err := contender.get(ctx, key); err != nil || value != -key {
								b.Errorf("key %d gave %d, %v", key, value, err)
							}
						}
					})
				}
				wg.Wait()
			})
		}
	}
}

func BenchmarkBatchedGetMany(b *testing.B) {
	for _, n := range []int{100, 10_000} {
		keys := make([]int, n)
		for i := range keys {
			keys[i] = i
		}
		b.Run(fmt.Sprintf("keys=%d/retry", n), func(b *testing.B) {
			b.ReportAllocs()
			for ours := batchOurs(); b.Loop(); {
				if results := ours.GetMany(b.Context(), keys); results[n-1].Value != 1-n {
					b.Fatal("wrong value")
				}
			}
		})
		b.Run(fmt.Sprintf("keys=%d/dataloader", n), func(b *testing.B) {
			b.ReportAllocs()
			for peer := batchPeer(true); b.Loop(); {
				if values, _ := peer.LoadMany(b.Context(), keys)(); values[n-1] != 1-n {
					b.Fatal("wrong value")
				}
			}
		})
	}
}
