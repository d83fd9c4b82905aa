package counter_test

import (
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/internal/counter"
)

func TestConcurrentAddsAreAllCounted(t *testing.T) {
	var c counter.Striped
	var adders sync.WaitGroup
	for range 100 {
		adders.Go(func() {
			for range 1000 {
				c.Add(3)
				c.Add(-1)
			}
		})
	}
	adders.Wait()
	assert.EqualValues(t, 200_000, c.Load())
}

func TestAddDoesNotAllocate(t *testing.T) {
	var c counter.Striped
	assert.Zero(t, testing.AllocsPerRun(100, func() { c.Add(1) }))
}
