package redisstore_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/quota"
)

const workerVariable = "REDISSTORE_TEST_WORKER"

// TestMain lets the test binary serve as a worker process.
func TestMain(m *testing.M) {
	logging.Disable()
	if spec := os.Getenv(workerVariable); spec != "" {
		if err := work(spec); err != nil {
			log.Fatal(err)
		}
		return
	}
	if spec := os.Getenv(burstVariable); spec != "" {
		if err := burstOnCue(spec); err != nil {
			log.Fatal(err)
		}
		return
	}
	// The parallel tests mostly wait, so more of them than there are CPUs can run at once.
	if err := flag.Set("test.parallel", "16"); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

// job is what a worker is given.
type job struct {
	Redis, API string
	Limits     []quota.Limit
	// Timeout is the stores', or 0 for their default.
	Timeout time.Duration
}

// order asks a worker to get Paths in turn. One with no Paths makes calls until the next order.
type order struct {
	Paths []string
}

// report answers an order.
type report struct {
	Calls   int
	Slowest time.Duration
	Errors  []string
	// Latest is the last event about the limits' store, under this order or an earlier one.
	Latest retry.EventKind
}

// document is the right body for a path, whose last element is its size.
func document(path string) []byte {
	var name, size int
	_, _ = fmt.Sscanf(path, "/documents/%d/%d", &name, &size)
	body := make([]byte, size)
	_, _ = rand.NewChaCha8(sha256.Sum256([]byte(path))).Read(body)
	return body
}

type worker struct {
	api    string
	client *http.Client
	pages  *cache.Cache[[]byte]
	report report
}

func newWorker(j job) (*worker, error) {
	client := redis.NewClient(&redis.Options{Addr: j.Redis, ReadTimeout: clientTimeout})
	limits, limitsErr := redisstore.NewLimits(client, "project", redisstore.WithTimeout(j.Timeout))
	store, storeErr := redisstore.NewCache(client, "project", redisstore.WithTimeout(j.Timeout))
	w := &worker{api: j.API, pages: cache.New[[]byte](time.Hour, cache.WithStore(store, "pages"), cache.StoreTimeout(max(j.Timeout, time.Second)))}
	r, err := retry.New(retry.Config{Limits: j.Limits, LimitStore: limits, OnEvent: func(_ context.Context, e retry.Event) {
		if e.Kind == retry.EventStoreDown || e.Kind == retry.EventStoreUp {
			w.report.Latest = e.Kind
		}
	}})
	w.client = &http.Client{Transport: httptransport.New(nil, httptransport.WithRetrier(r))}
	return w, errors.Join(limitsErr, storeErr, err)
}

func (w *worker) fetch(ctx context.Context, path string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, w.api+path, nil)
	if err != nil {
		return nil, err
	}
	resp, err := w.client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close() //nolint:errcheck // It has been read.
	if err := httptransport.CheckResponse(resp); err != nil {
		return nil, err
	}
	return io.ReadAll(resp.Body)
}

func (w *worker) get(path string) {
	start := time.Now()
	body, err := w.pages.Get(context.Background(), path, func(ctx context.Context) ([]byte, error) { return w.fetch(ctx, path) })
	w.report.Calls++
	w.report.Slowest = max(w.report.Slowest, time.Since(start))
	if err == nil && !bytes.Equal(body, document(path)) {
		err = errors.New("wrong bytes for " + path)
	}
	if err != nil {
		w.report.Errors = append(w.report.Errors, err.Error())
	}
}

func work(spec string) error {
	var j job
	if err := json.Unmarshal([]byte(spec), &j); err != nil {
		return err
	}
	w, err := newWorker(j)
	if err != nil {
		return err
	}
	orders := make(chan order, 1)
	go func() {
		for in := json.NewDecoder(os.Stdin); ; {
			var o order
			if in.Decode(&o) != nil {
				os.Exit(0) // The test is over.
			}
			orders <- o
		}
	}()
	for {
		o := <-orders
		w.report = report{Latest: w.report.Latest}
		for _, path := range o.Paths {
			w.get(path)
		}
		for o.Paths == nil && len(orders) == 0 {
			w.get(fmt.Sprintf("/documents/%d/100", rand.Int()))
			time.Sleep(2 * time.Millisecond)
		}
		if err := json.NewEncoder(os.Stdout).Encode(w.report); err != nil {
			return err
		}
	}
}

// process is the test's end of a worker.
type process struct {
	*os.Process
	orders  *json.Encoder
	reports *json.Decoder
}

type fleet []process

// startProcess runs the test binary again, with spec in an environment variable.
func startProcess(t *testing.T, variable string, spec any) process {
	text, err := json.Marshal(spec)
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), os.Args[0])
	cmd.Env, cmd.Stderr = append(os.Environ(), variable+"="+string(text), "GORACE=halt_on_error=1"), os.Stderr
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	require.NoError(t, errors.Join(inErr, outErr, cmd.Start()))
	t.Cleanup(func() { _ = cmd.Wait() })
	return process{cmd.Process, json.NewEncoder(in), json.NewDecoder(out)}
}

// startFleet returns eight workers that are ready for orders.
func startFleet(t *testing.T, j job) fleet {
	f := make(fleet, 8)
	for i := range f {
		f[i] = startProcess(t, workerVariable, j)
	}
	f.get(t, []string{}...)
	return f
}

func (f fleet) send(t *testing.T, o order) {
	for _, p := range f {
		require.NoError(t, p.orders.Encode(o))
	}
}

// collect returns the reports on the oldest order, in which no call may have failed.
func (f fleet) collect(t *testing.T) []report {
	t.Helper()
	reports := make([]report, len(f))
	for i, p := range f {
		require.NoError(t, p.reports.Decode(&reports[i]))
		require.Empty(t, reports[i].Errors)
	}
	return reports
}

func (f fleet) get(t *testing.T, paths ...string) []report {
	t.Helper()
	f.send(t, order{Paths: paths})
	return f.collect(t)
}

// callDuring keeps every worker making calls while change runs.
func (f fleet) callDuring(t *testing.T, change func()) []report {
	t.Helper()
	f.send(t, order{})
	change()
	reports := f.get(t, []string{}...)
	f.collect(t)
	return reports
}
