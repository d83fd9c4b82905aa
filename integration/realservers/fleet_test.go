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
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/httptransport"
)

const (
	fleetSize    = 8
	fleetWorkers = 16
	// A test binary that has these set is one process of a fleet.
	memberURL, memberClient = "FLEET_MEMBER_URL", "FLEET_MEMBER_CLIENT"
)

var fleetJobs = flag.Int64("fleet.jobs", 560, "jobs for each process of a fleet")

func TestMain(m *testing.M) {
	url := os.Getenv(memberURL)
	if url == "" {
		os.Exit(m.Run())
	}
	flag.Parse()
	var r race
	client := &http.Client{Transport: httptransport.New(&r)}
	if os.Getenv(memberClient) == "peer" {
		client = peerClient(&r)
	}
	r.run(context.Background(), 5*patience, client, url, fleetWorkers, *fleetJobs)
	if err := json.NewEncoder(os.Stdout).Encode(member{r.refused.Load(), r.gaveUp.Load(), r.servedAt}); err != nil {
		os.Exit(1)
	}
}

// member is what one process reports.
type member struct {
	Refused, GaveUp int64
	ServedAt        []time.Time
}

type fleet struct {
	members         [fleetSize]member
	refused, gaveUp int64
	took            time.Duration
}

func (f *fleet) run(t *testing.T, client, url string) {
	began := time.Now()
	var all sync.WaitGroup
	for i := range f.members {
		all.Go(func() {
			cmd := exec.CommandContext(t.Context(), os.Args[0], fmt.Sprint("-fleet.jobs=", *fleetJobs))
			cmd.Env = append(os.Environ(), memberURL+"="+url, memberClient+"="+client)
			if out, err := cmd.Output(); assert.NoError(t, err) {
				assert.NoError(t, json.Unmarshal(out, &f.members[i]))
			}
		})
	}
	all.Wait()
	f.took = time.Since(began)
	for _, m := range f.members {
		f.refused, f.gaveUp = f.refused+m.Refused, f.gaveUp+m.GaveUp
	}
}

// poorest returns the least that a process had been served when the first one
// finished, over an equal part.
func (f *fleet) poorest() float64 {
	var ends []time.Time
	for _, m := range f.members {
		ends = append(ends, m.ServedAt[len(m.ServedAt)-1])
	}
	end, least, total := slices.MinFunc(ends, time.Time.Compare), int(*fleetJobs), 0
	for _, m := range f.members {
		served, _ := slices.BinarySearchFunc(m.ServedAt, end, time.Time.Compare)
		least, total = min(least, served), total+served
	}
	return float64(least*fleetSize) / float64(total)
}

func (f *fleet) String() string {
	return fmt.Sprintf("%4d refusals and %d jobs given up in %v; the poorest had %.2f of an equal part",
		f.refused, f.gaveUp, f.took.Round(100*time.Millisecond), f.poorest())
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
	require.False(t, t.Failed())

	t.Logf("%d processes of %d workers, %d jobs each, %d a second\n\tretry:         %v\n\tretryablehttp: %v",
		fleetSize, fleetWorkers, *fleetJobs, *rate, &ours, &peers)
	assert.Zero(t, ours.gaveUp)
	assert.LessOrEqual(t, 4*ours.refused, peers.refused)
	assert.LessOrEqual(t, ours.took, peers.took*11/10)
	assert.GreaterOrEqual(t, ours.poorest(), 0.5)
}
