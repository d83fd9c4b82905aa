package batch_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/batch"
)

func digits(keys []int) []string {
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = strconv.Itoa(key % 1000)
	}
	return values
}

func addPrefix(keys []int) {
	for i := range keys {
		keys[i] += 1000
	}
}

func TestAFetchThatChangesItsKeysNeverMixesUpValues(t *testing.T) {
	const batches, fails = 10, -1
	for name, tc := range map[string]struct {
		// The answer is in the order that the keys have between these two.
		before, after func([]int)
		requests      int
	}{
		"sorts":              {slices.Sort[[]int], nil, 2 * batches},
		"sorts afterwards":   {nil, slices.Sort[[]int], 2 * batches},
		"rewrites":           {addPrefix, nil, batches + 1},
		"clears":             {nil, func(keys []int) { clear(keys) }, batches},
		"reverses":           {slices.Reverse[[]int], nil, fails},
		"rewrites, reverses": {func(keys []int) { addPrefix(keys); slices.Reverse(keys) }, nil, fails},
		"rewrites and sorts": {func(keys []int) { addPrefix(keys); slices.Sort(keys) }, nil, fails},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				random, requests := rand.New(rand.NewPCG(1, 2)), 0
				b := batch.New(20, func(_ context.Context, keys []int) ([]string, error) {
					requests++
					if tc.before != nil {
						tc.before(keys)
					}
					if tc.after != nil {
						defer tc.after(keys)
					}
					return digits(keys), nil
				})
				for range batches {
					keys := random.Perm(20)
					for i, got := range b.GetMany(t.Context(), keys) {
						if tc.requests == fails {
							require.ErrorContains(t, got.Err, "reordered its keys")
						} else {
							require.Equal(t, result{Value: strconv.Itoa(keys[i])}, got)
						}
					}
				}
				if tc.requests != fails {
					assert.Equal(t, tc.requests, requests)
				}
			})
		})
	}
}

func TestAFetchThatHidesWhereItsKeysWentStillGivesEachItsOwnValue(t *testing.T) {
	for name, tc := range map[string]struct {
		keys  []int
		fetch func([]int) []string
	}{
		"normalizes two keys to one, and sorts": {[]int{2, 1001, 1}, func(keys []int) []string {
			for i := range keys {
				keys[i] %= 1000
			}
			slices.Sort(keys)
			return digits(keys)
		}},
		"sorts, and filters in place": {[]int{3, 2, 1}, func(keys []int) []string {
			slices.Sort(keys)
			values := digits(keys)
			_ = slices.DeleteFunc(keys, func(key int) bool { return key == 1 || key == 2 })
			return values
		}},
		"rewrites and reverses a pair": {[]int{1, 2}, func(keys []int) []string {
			addPrefix(keys)
			slices.Reverse(keys)
			return digits(keys)
		}},
	} {
		synctest.Test(t, func(t *testing.T) {
			b := batch.New(20, func(_ context.Context, keys []int) ([]string, error) { return tc.fetch(keys), nil })
			for i, got := range b.GetMany(t.Context(), tc.keys) {
				assert.Equal(t, result{Value: digits(tc.keys)[i]}, got, name)
			}
		})
	}
}
