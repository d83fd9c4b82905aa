package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/api/developerknowledge/v1"
	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/examples/docsync/standin"
	"github.com/retry/retry/retrytest"
)

// startStandIn serves in memory, and takes 15 to 25 ms for each request.
func startStandIn(t *testing.T) (*standin.Service, server) {
	service := new(standin.Service)
	var arrivals atomic.Int64
	local := retrytest.NewHTTP(t, retrytest.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(15*time.Millisecond + time.Duration(arrivals.Add(1)*7919%10_000)*time.Microsecond)
		service.ServeHTTP(w, r)
	})))
	return service, server{local.URL, "key", local.Transport()}
}

// workload has 5 reads in a row of each of 2,000 documents, 20 of them missing.
func workload(random *rand.Rand) (reads []string) {
	for _, n := range random.Perm(2000) {
		kind := "guide"
		if n < 20 {
			kind = "missing"
		}
		for range 5 {
			reads = append(reads, fmt.Sprintf("documents/docs.example.com/%s/%d", kind, n))
		}
	}
	return reads
}

// seeds is how many workloads to try in each order.
var seeds uint64 = 1

func TestTenThousandReadsFitInAFewMinutesOfQuota(t *testing.T) {
	for order, budget := range map[string]int{"shuffled": 260, "adjacent": 340} {
		for seed := range seeds {
			t.Run(fmt.Sprintf("%s/seed=%d", order, seed), func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					random := rand.New(rand.NewPCG(seed, 1))
					reads := workload(random)
					if order == "shuffled" {
						random.Shuffle(len(reads), func(i, j int) { reads[i], reads[j] = reads[j], reads[i] })
					}
					service, s := startStandIn(t)
					c, err := newClient(t.Context(), s, defaultMask)
					require.NoError(t, err)

					began := time.Now()
					var next atomic.Int64
					var workers sync.WaitGroup
					for range 50 {
						workers.Go(func() {
							for i := next.Add(1); int(i) <= len(reads); i = next.Add(1) {
								checkRead(t, c, reads[i-1])
							}
						})
					}
					workers.Wait()

					counts := service.Counts()
					t.Logf("%+v in %v", counts, time.Since(began))
					assert.LessOrEqual(t, counts.Requests, budget)
					assert.EqualValues(t, counts.Requests, c.requests())
					assert.Zero(t, counts.Throttled)
					assert.InDelta(t, 0.12, 1-float64(counts.SentBytes)/float64(counts.UnmaskedBytes), 0.005, "the share of bytes that the mask saves")
					assert.EqualValues(t, 2000, c.cache.Stats().Loads)
				})
			})
		}
	}
}

// oneEntry is a store with room for one value.
type oneEntry struct{ value []byte }

func (s *oneEntry) Get(context.Context, string) ([]byte, bool, error) {
	return bytes.Clone(s.value), s.value != nil, nil
}

func (s *oneEntry) Set(_ context.Context, _ string, value []byte, _ time.Duration) error {
	s.value = bytes.Clone(value)
	return nil
}

func TestTheCacheStoresGooglesDocumentsAndReadsItsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const name = "documents/a.dev/x"
		_, s := startStandIn(t)
		service, err := developerknowledge.NewService(t.Context(),
			option.WithEndpoint(s.url), option.WithHTTPClient(&http.Client{Transport: s}))
		require.NoError(t, err)
		fetch := func(ctx context.Context, name string) (*document, error) {
			return service.Documents.Get(name).Context(ctx).Do()
		}
		documents := cache.New[*document](time.Hour, cache.WithStore(new(oneEntry), "docs"), cache.ServeStale(time.Hour))
		want, err := documents.Wrap(fetch)(t.Context(), name)
		require.NoError(t, err)
		want.ServerResponse = googleapi.ServerResponse{}

		time.Sleep(time.Hour)
		for err == nil { // Spend the quota.
			_, err = fetch(t.Context(), name)
		}
		got, err := documents.Wrap(fetch)(t.Context(), name)
		require.NoError(t, err)
		assert.Equal(t, want, got)
		assert.EqualValues(t, 1, documents.Stats().Stale)
	})
}

func checkRead(t *testing.T, c *client, name string) {
	doc, err := c.get(t.Context(), name)
	if strings.Contains(name, "missing") {
		assert.Equal(t, codes.NotFound, c.retrier.Classify(err).Code, name)
		assert.ErrorAs(t, err, new(*googleapi.Error))
	} else if assert.NoError(t, err, name) {
		assert.Equal(t, standin.Content(name), doc.Content)
	}
}
