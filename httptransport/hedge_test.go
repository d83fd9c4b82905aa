package httptransport_test

import (
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

const hedgeAfter = 20 * time.Millisecond

// hedgedLoad makes calls from ten workers and returns their sorted latencies.
func hedgedLoad(t *testing.T, server *retrytest.Server, calls int) []time.Duration {
	t.Helper()
	const workers = 10
	plain := server.Transport()
	plain.MaxIdleConnsPerHost = 2 * workers
	base, open := countOpen(plain)
	client := newClient(t, base, retry.Config{HedgeAfter: hedgeAfter})
	latencies := make([]time.Duration, calls)
	var running sync.WaitGroup
	for share := range slices.Chunk(latencies, calls/workers) {
		running.Go(func() {
			for i := range share {
				start := time.Now()
				resp, err := client.Get(server.URL)
				if err != nil {
					t.Error(err)
					return
				}
				body, err := io.ReadAll(resp.Body)
				if err = errors.Join(err, resp.Body.Close()); err != nil || string(body) != "ok" {
					t.Errorf("read %q: %v", body, err)
				}
				share[i] = time.Since(start)
			}
		})
	}
	running.Wait()
	require.Zero(t, open.Load())
	slices.Sort(latencies)
	return latencies
}

func TestHedgingCutsTheTail(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		const calls = 10_000
		random := rand.New(rand.NewPCG(1, 2))
		server := serve(retrytest.ScriptFunc(func(int, retrytest.Request) step {
			if random.IntN(100) == 0 {
				return step{Delay: time.Second}
			}
			return step{Delay: 10 * time.Millisecond}
		}))
		tail := hedgedLoad(t, server, calls)[calls*999/1000]
		t.Logf("p99.9 %v, %d requests for %d calls", tail, server.Count(), calls)
		require.LessOrEqual(t, tail, 30*time.Millisecond)
		require.LessOrEqual(t, server.Count(), calls*101/100)
	})
}

func TestHedgingAddsLittleWhenEveryCallIsSlow(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		const calls = 1000
		server := serve(step{Delay: time.Second})
		hedgedLoad(t, server, calls)
		t.Logf("%d requests for %d calls", server.Count(), calls)
		require.LessOrEqual(t, server.Count(), calls*1085/1000)
	})
}

func TestHedgedAttemptsRace(t *testing.T) {
	late := func(ms int, status int, body string) step {
		return step{Delay: time.Duration(ms) * time.Millisecond, Status: status, Body: body}
	}
	for name, c := range map[string]struct {
		script retrytest.Script
		want   string
		ms     int
	}{
		"the hedge wins":      {retrytest.Script{{Stall: true}, late(5, 200, "hedge")}, "hedge", 25},
		"the first wins":      {retrytest.Script{late(30, 200, "first"), {Stall: true}}, "first", 30},
		"a tie":               {retrytest.Script{late(30, 200, "either"), late(10, 200, "either")}, "either", 30},
		"the hedge fails":     {retrytest.Script{late(90, 200, "first"), {Status: 503, Body: "endless", Stall: true}}, "first", 90},
		"a final answer wins": {retrytest.Script{{Stall: true}, late(5, 404, "missing")}, "missing", 25},
		"both fail":           {retrytest.Script{late(30, 503, "busy"), late(20, 429, exhausted(retryInfo("5s"))), {Body: "retry"}}, "retry", 5040},
	} {
		t.Run(name, func(t *testing.T) {
			overBoth(t, func(t *testing.T, serve serveFunc) {
				server := serve(c.script)
				plain, open := countOpen(server.Transport())
				signing := baseFunc(func(req *http.Request) (*http.Response, error) {
					req.Header.Set("Signature", "x") // against the rules, but common
					return plain.RoundTrip(req)
				})
				resp := do(t, newClient(t, signing, retry.Config{HedgeAfter: hedgeAfter}), post(t, server.URL, retry.Idempotent()))
				require.Equal(t, c.want, text(t, resp))
				require.Equal(t, time.Duration(c.ms)*time.Millisecond, time.Since(bubbleStart))
				require.Zero(t, open.Load())
				require.Len(t, server.Requests(), len(c.script))
				for _, got := range server.Requests() {
					require.Equal(t, "order", string(got.Body))
				}
			})
		})
	}
}

func TestHedgeWithoutABodyLeavesTheFirstAttemptToFinish(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Delay: time.Second})
		req := post(t, server.URL, retry.Idempotent())
		req.GetBody = func() (io.ReadCloser, error) { return nil, errors.New("the file is gone") }
		require.NoError(t, outcome(newClient(t, server.Transport(), retry.Config{HedgeAfter: hedgeAfter}), req))
		require.Equal(t, 1, server.Count())
	})
}

func TestWritesAndOneShotBodiesAreNeverHedged(t *testing.T) {
	overBoth(t, func(t *testing.T, serve serveFunc) {
		server := serve(step{Delay: time.Second})
		client := newClient(t, server.Transport(), retry.Config{HedgeAfter: hedgeAfter})
		require.NoError(t, outcome(client, post(t, server.URL)))
		require.NoError(t, outcome(client, newRequest(t.Context(), t, http.MethodPut, server.URL, &source{Reader: strings.NewReader("data")})))
		require.Equal(t, 2, server.Count())
	})
}
