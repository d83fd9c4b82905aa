//go:build long

package realservers_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-retryablehttp"
	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/httptransport"
)

var (
	jobs    = flag.Int64("jobs", 1000, "jobs for each client of limit_req")
	workers = flag.Int("workers", 50, "workers for each client of limit_req")
	rate    = flag.Int("rate", 50, "requests a second that limit_req allows")
	peerFor = flag.Duration("peer-for", 33*time.Second, "when to stop the peer, which can need many minutes")
)

// race is one client's work against a limit of its own.
type race struct {
	base                    http.Transport
	refused, served, gaveUp atomic.Int64
	took                    time.Duration
}

func (r *race) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := r.base.RoundTrip(req)
	if err == nil && resp.StatusCode != http.StatusOK {
		r.refused.Add(1)
	}
	return resp, err
}

func (r *race) String() string {
	return fmt.Sprintf("%4d refusals, %4d jobs done and %d given up in %v", r.refused.Load(), r.served.Load(), r.gaveUp.Load(), r.took.Round(100*time.Millisecond))
}

// run makes a call for each byte that it can read from jobs.
func (r *race) run(ctx context.Context, limit time.Duration, client *http.Client, url string, workers int, jobs io.Reader) {
	ctx, cancel := context.WithCancel(ctx)
	defer time.AfterFunc(limit, cancel).Stop() // A deadline would change what the client does.
	defer r.base.CloseIdleConnections()
	r.base.MaxIdleConnsPerHost = workers
	var (
		next atomic.Int64
		mu   sync.Mutex
		pool sync.WaitGroup
	)
	take := func() bool {
		mu.Lock()
		defer mu.Unlock()
		n, _ := jobs.Read(make([]byte, 1))
		return n == 1 && ctx.Err() == nil
	}
	began := time.Now()
	for range workers {
		pool.Go(func() {
			for take() {
				if _, err := fetch(ctx, client, http.MethodGet, fmt.Sprint(url, "/documents/", next.Add(1))); err == nil {
					r.served.Add(1)
				} else if ctx.Err() == nil {
					r.gaveUp.Add(1)
				}
			}
		})
	}
	pool.Wait()
	r.took = time.Since(began)
}

// peerClient is go-retryablehttp with this library's attempts and waits.
func peerClient(base http.RoundTripper) *http.Client {
	peer := retryablehttp.NewClient()
	peer.HTTPClient, peer.Logger = &http.Client{Transport: base}, nil
	peer.RetryMax, peer.RetryWaitMin, peer.RetryWaitMax = 6, time.Second, 32*time.Second
	return peer.StandardClient()
}

func TestLimitReqRefusesUsLessOftenThanRetryablehttp(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(20 * time.Millisecond) }))
	defer upstream.Close()

	type contest struct {
		status, burst string
		ours, peers   race
	}
	var contests []*contest
	for _, status := range []string{"", "limit_req_status 429;"} {
		for _, burst := range []string{"", "burst=20 nodelay", "burst=20"} {
			contests = append(contests, &contest{status: status, burst: burst})
		}
	}
	address := freeAddress(t)
	var zones, locations strings.Builder
	for i, c := range contests {
		for _, who := range []string{"ours", "peers"} {
			zone := fmt.Sprint(who, i)
			fmt.Fprintf(&zones, "limit_req_zone $binary_remote_addr zone=%s:1m rate=%dr/s;\n", zone, *rate)
			fmt.Fprintf(&locations, "location /%s/ { limit_req zone=%[1]s %s; %s proxy_pass %s; }\n", zone, c.burst, c.status, upstream.URL)
		}
	}
	startNginx(t, address, fmt.Sprintf("%s server { listen %s; %s }", &zones, address, &locations))

	ideal := time.Duration(*jobs) * time.Second / time.Duration(*rate)
	var all sync.WaitGroup
	for i, c := range contests {
		ours := &http.Client{Transport: httptransport.New(&c.ours)}
		all.Go(func() {
			c.ours.run(t.Context(), ideal+longestWait, ours, fmt.Sprint("http://", address, "/ours", i), *workers, bytes.NewReader(make([]byte, *jobs)))
		})
		all.Go(func() {
			c.peers.run(t.Context(), *peerFor, peerClient(&c.peers), fmt.Sprint("http://", address, "/peers", i), *workers, bytes.NewReader(make([]byte, *jobs)))
		})
	}
	all.Wait()

	t.Logf("%d jobs, %d workers, %d a second: %v at best", *jobs, *workers, *rate, ideal)
	var ours, peers int64
	for _, c := range contests {
		name := fmt.Sprintf("limit_req %s; %s", c.burst, c.status)
		t.Logf("%s\n\tretry:         %v\n\tretryablehttp: %v", name, &c.ours, &c.peers)
		if c.status == "" {
			// 503s between successes are left to plain backoff, which gives up a job now and then.
			assert.GreaterOrEqual(t, c.ours.served.Load(), *jobs*99/100, name)
			continue
		}
		assert.Equal(t, *jobs, c.ours.served.Load(), name)
		ours, peers = ours+c.ours.refused.Load(), peers+c.peers.refused.Load()
	}
	t.Logf("with 429, %d refusals against %d", ours, peers)
	assert.LessOrEqual(t, 2*ours, peers)
}
