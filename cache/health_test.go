package cache_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestAStoreThatHangsIsPassedOverForAWhile(t *testing.T) {
	for name, store := range map[string]*mapStore{"Get": {beforeGet: hang}, "Set": {beforeSet: hang}} {
		synctest.Test(t, func(t *testing.T) {
			c, began := over(store)(), time.Now()
			for range 100 {
				expect(t, "value", c, gives("value"))
			}
			assert.Equal(t, 3*time.Second, time.Since(began), name)

			store.beforeGet, store.beforeSet = nil, nil
			time.Sleep(5 * time.Second)
			expect(t, "kept", c, gives("kept"))
			expect(t, "kept", c, hangs)
		})
	}
}

func TestCallersInAHurryDoNotTakeTheStoreFromOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := over(&mapStore{beforeGet: func(ctx context.Context) error { return sleep(ctx, 5*time.Millisecond) }})()
		expect(t, "stored", c, gives("stored"))
		for range 10 {
			assert.Equal(t, answer{value: "loaded"}, get(within(t, 4*time.Millisecond), c, gives("loaded")))
		}
		expect(t, "stored", c, gives("loaded"))
	})
}

func TestAStoreThatIsBusyIsNotTakenToHang(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := new(mapStore)
		c := over(store)()
		expect(t, "stored", c, gives("stored"))
		connection := make(chan bool, 1)
		store.beforeGet = func(ctx context.Context) error {
			select {
			case connection <- true:
				defer func() { <-connection }()
				return sleep(ctx, 30*time.Millisecond)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		var burst sync.WaitGroup
		for key := range 100 {
			burst.Go(func() { _, _ = c.Get(t.Context(), strconv.Itoa(key), fails(errUnavailable)) })
		}
		burst.Wait()
		assert.Greater(t, c.Stats().StoreErrors, int64(50))
		expect(t, "stored", c, gives("loaded"))
	})
}
