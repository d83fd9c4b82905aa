//go:build long

package realservers_test

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/httptransport"
)

const (
	fleetSize    = 8
	fleetWorkers = 16
	// A test binary that has these set is one process of a fleet.
	memberURL, memberClient = "FLEET_MEMBER_URL", "FLEET_MEMBER_CLIENT"
)

var fleetJobs = flag.Int("fleet.jobs", 15_000, "jobs for each fleet")

func TestMain(m *testing.M) {
	url := os.Getenv(memberURL)
	if url == "" {
		os.Exit(m.Run())
	}
	var r race
	client := &http.Client{Transport: httptransport.New(&r)}
	if os.Getenv(memberClient) == "peer" {
		client = peerClient(&r)
	}
	r.run(context.Background(), 5*longestWait, client, url, fleetWorkers, os.Stdin)
	if err := json.NewEncoder(os.Stdout).Encode(member{r.refused.Load(), r.gaveUp.Load(), r.served.Load()}); err != nil {
		os.Exit(1)
	}
}

// member is what one process reports.
type member struct {
	Refused, GaveUp, Served int64
}

// fleet is processes that take jobs from one queue.
type fleet struct {
	total member
	least int64
	took  time.Duration
}

func (f *fleet) run(t *testing.T, client, url string) {
	queue, feed, err := os.Pipe()
	if !assert.NoError(t, err) { //nolint:testifylint // It is not the test's goroutine.
		return
	}
	defer func() { _ = queue.Close() }()
	var (
		all     sync.WaitGroup
		members [fleetSize]member
	)
	go func() {
		_, _ = feed.Write(make([]byte, *fleetJobs))
		_ = feed.Close()
	}()
	began := time.Now()
	for i := range members {
		all.Go(func() {
			cmd := exec.CommandContext(t.Context(), os.Args[0])
			cmd.Stdin, cmd.Env = queue, append(os.Environ(), memberURL+"="+url, memberClient+"="+client)
			if out, err := cmd.Output(); assert.NoError(t, err) {
				assert.NoError(t, json.Unmarshal(out, &members[i]))
			}
		})
	}
	all.Wait()
	*f = fleet{least: members[0].Served, took: time.Since(began)}
	for _, m := range members {
		f.total = member{f.total.Refused + m.Refused, f.total.GaveUp + m.GaveUp, f.total.Served + m.Served}
		f.least = min(f.least, m.Served)
	}
}

// poorest returns the least that a process was served, over an equal part.
func (f *fleet) poorest() float64 { return float64(f.least*fleetSize) / float64(f.total.Served) }

func (f *fleet) String() string {
	return fmt.Sprintf("%4d refusals and %d jobs given up in %v; the poorest had %.2f of an equal part",
		f.total.Refused, f.total.GaveUp, f.took.Round(100*time.Millisecond), f.poorest())
}

func TestProcessesShareALimitThatNobodyDeclared(t *testing.T) {
	t.Parallel()
	upstream := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(20 * time.Millisecond) }))
	defer upstream.Close()
	address := freeAddress(t)
	startNginx(t, address, fmt.Sprintf(`
		limit_req_zone $binary_remote_addr zone=ours:1m rate=%[1]dr/s;
		limit_req_zone $binary_remote_addr zone=peer:1m rate=%[1]dr/s;
		server {
			listen %[2]s;
			limit_req_status 429;
			location /ours/ { limit_req zone=ours burst=%[1]d nodelay; proxy_pass %[3]s; }
			location /peer/ { limit_req zone=peer burst=%[1]d nodelay; proxy_pass %[3]s; }
		}`, *rate, address, upstream.URL))

	var (
		ours, peers fleet
		both        sync.WaitGroup
	)
	both.Go(func() { ours.run(t, "ours", "http://"+address+"/ours") })
	both.Go(func() { peers.run(t, "peer", "http://"+address+"/peer") })
	both.Wait()
	t.Logf("%d processes of %d workers, %d jobs, %d a second\n\tretry:         %v\n\tretryablehttp: %v",
		fleetSize, fleetWorkers, *fleetJobs, *rate, &ours, &peers)
	assert.EqualValues(t, *fleetJobs, ours.total.Served)
	assert.LessOrEqual(t, 4*ours.total.Refused, peers.total.Refused)
	assert.LessOrEqual(t, ours.took, peers.took*11/10)
	assert.GreaterOrEqual(t, ours.poorest(), 0.5)
}
