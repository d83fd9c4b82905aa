package batch_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/batch"
	"github.com/retry/retry/policy"
)

func TestOneBadKeyIsFoundInFewRequests(t *testing.T) {
	for size, budget := range map[int]int{1: 1, 2: 3, 20: 9, 500: 14} {
		for _, err := range []error{errNotFound, errInvalid} {
			synctest.Test(t, func(t *testing.T) {
				for bad := 0; bad < size; bad += 1 + size/40 {
					a := rejecting(err, bad)
					expectMany(t, batch.New(size, a.fetch), size, err, bad)
					assert.LessOrEqual(t, len(a.seen()), budget, "key %d of %d", bad, size)
				}
			})
		}
	}
}

func TestAnyShareOfBadKeysIsSortedOutAtBoundedCost(t *testing.T) {
	for _, err := range []error{errNotFound, errInvalid} {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(1, 2))
			for i := range 200 {
				bad := random.Perm(20)[:1+i%20]
				a := rejecting(err, bad...)
				b := batch.New(20, a.fetch)
				expect(t.Context(), t, b, 100)
				expectMany(t, b, 20, err, bad...)
				assert.LessOrEqual(t, len(a.seen()), 36, bad)
			}
		})
	}
}

func TestNotFoundIsNeverPresumed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for present := range 20 {
			bad := slices.Delete(upTo(20), present, present+1)
			expectMany(t, batch.New(20, rejecting(errNotFound, bad...).fetch), 20, errNotFound, bad...)
		}
	})
}

// keyError names the key at fault.
type keyError struct {
	key  int
	code codes.Code
}

func (e keyError) Error() string              { return fmt.Sprint("bad key ", e.key) }
func (e keyError) GRPCStatus() *status.Status { return status.New(e.code, e.Error()) }

func naming(code codes.Code, bad ...int) *api {
	return &api{check: func(_ context.Context, keys []int) error {
		if i := slices.IndexFunc(keys, func(key int) bool { return slices.Contains(bad, key) }); i >= 0 {
			return keyError{keys[i], code}
		}
		return nil
	}}
}

func TestEachBadKeyGetsItsOwnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := batch.New(20, naming(codes.InvalidArgument, upTo(19)...).fetch).GetMany(t.Context(), upTo(20))
		for key := range 19 {
			assert.Equal(t, keyError{key, codes.InvalidArgument}, results[key].Err)
		}
		assert.Equal(t, result{Value: "19"}, results[19])
	})
}

func TestAKeyReadFromTheErrorNeedsNoSearch(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := naming(codes.NotFound, 7)
		expectMany(t, batch.New(20, a.fetch, batch.Culprit(func(err error) (int, bool) {
			e, ok := errors.AsType[keyError](err)
			return e.key, ok
		})), 20, keyError{7, codes.NotFound}, 7)
		assert.Len(t, a.seen(), 2)
	})
}

func TestAnUnhelpfulCulpritFallsBackToTheSearch(t *testing.T) {
	for key, ok := range map[int]bool{0: false, 99: true} {
		synctest.Test(t, func(t *testing.T) {
			culprit := batch.Culprit(func(error) (int, bool) { return key, ok })
			expectMany(t, batch.New(20, rejecting(errNotFound, 7).fetch, culprit), 20, errNotFound, 7)
		})
	}
}

func TestAFaultOfTheWholeRequestCostsFiveRequestsABatch(t *testing.T) {
	for _, size := range []int{20, 500} {
		for workedBefore, once := range map[bool]int{false: 16, true: 0} {
			synctest.Test(t, func(t *testing.T) {
				a := rejecting(errInvalid, upTo(2*size)...)
				b := batch.New(size, a.fetch)
				if workedBefore {
					expect(t.Context(), t, b, -1)
					*a = api{check: func(context.Context, []int) error { return errInvalid }}
				}
				for round := 1; round <= 3; round++ {
					expectMany(t, b, 2*size, errInvalid, upTo(2*size)...)
					assert.Len(t, a.seen(), once+round*2*5)
				}
			})
		}
	}
}

func TestALoneValidKeyIsFoundBeforeAnyFetchHasSucceeded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A partition forgets what it fetched when its callers have left.
		a := new(api)
		b := batch.New(20, a.fetch, batch.Partition(func(context.Context) string { return "" }))
		for valid := range 20 {
			bad := slices.Delete(upTo(20), valid, valid+1)
			expectMany(t, batch.New(20, rejecting(errInvalid, bad...).fetch), 20, errInvalid, bad...)
			a.check = rejecting(errInvalid, bad...).check
			expectMany(t, b, 20, errInvalid, bad...)
		}
	})
}

func TestOtherFailuresNeverSplitABatchAndAreNotKept(t *testing.T) {
	for code := codes.Canceled; code <= codes.Unauthenticated; code++ {
		if code == codes.NotFound || code == codes.InvalidArgument {
			continue
		}
		synctest.Test(t, func(t *testing.T) {
			err := status.Error(code, "")
			a := rejecting(err, 7)
			b := batch.New(20, a.fetch)
			expectMany(t, b, 20, err, upTo(20)...)
			assert.Len(t, a.seen(), 1)
			expect(t.Context(), t, b, 1)
		})
	}
}

func TestAnOutageEndsTheSearch(t *testing.T) {
	for _, first := range []error{errNotFound, errInvalid} {
		synctest.Test(t, func(t *testing.T) {
			down := status.Error(codes.Unavailable, "")
			a := &api{check: func(_ context.Context, keys []int) error {
				if len(keys) == 20 {
					return first
				}
				return down
			}}
			expectMany(t, batch.New(20, a.fetch), 20, down, upTo(20)...)
			assert.Len(t, a.seen(), 2)
		})
	}
}

func TestABatchTooLargeForTheServerBlamesNoKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := &api{check: func(_ context.Context, keys []int) error {
			if len(keys) > 6 {
				return errInvalid
			}
			return nil
		}}
		expectMany(t, batch.New(20, a.fetch), 20, nil)
	})
}

func TestHonoursTheUsersClassifier(t *testing.T) {
	r, err := retry.New(retry.Config{Classify: func(f policy.Failure) policy.Failure {
		if errors.Is(f.Err, fs.ErrNotExist) {
			f.Code = codes.NotFound
		}
		return f
	}})
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		expectMany(t, batch.New(20, rejecting(fs.ErrNotExist, 7).fetch, batch.WithRetrier(r)), 20, fs.ErrNotExist, 7)
	})
}
