package mcpretry_test

import (
	"context"
	"flag"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
	"github.com/retry/retry/contrib/mcpretry"
	"github.com/retry/retry/quota"
)

var seeds = flag.Int("seeds", 15, "how many random sessions to run")

// Each seed picks a transport, a policy, faults, deadlines and a time for Close.
// synctest fails a run in which anything hangs.
func TestRandomSessionsEndAndLeaveNothing(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { randomSession(t, uint64(seed)) })
		})
	}
}

func randomSession(t *testing.T, seed uint64) {
	draw, serverDraw := rand.New(rand.NewPCG(seed, 1)), rand.New(rand.NewPCG(seed, 2))
	// Whole seconds make timeouts, replies and Close coincide.
	seconds := func(r *rand.Rand, n int) time.Duration { return time.Duration(r.IntN(n)) * time.Second }
	s, before := newServer(t, allModes[draw.IntN(len(allModes))]), ourGoroutines()
	var writes sync.Map
	s.behave = func(ctx context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if _, again := writes.LoadOrStore(string(req.Params.Arguments), true); again && req.Params.Name == "write" {
			t.Errorf("write %s ran twice", req.Params.Arguments)
		}
		s.mu.Lock()
		lasts := seconds(serverDraw, 6)
		s.mu.Unlock()
		s.hang(ctx, lasts)
		return text("ok"), nil
	}

	transport := s.transport()
	var bodies atomic.Int64
	transport.HTTPClient.Transport = countBodies{transport.HTTPClient.Transport, &bodies}
	var chosen mcp.Transport = transport
	if draw.IntN(4) == 0 {
		near, far := mcp.NewInMemoryTransports()
		_, err := s.sdk.Connect(t.Context(), far, nil)
		require.NoError(t, err)
		chosen = near
	}
	cfg := retry.Config{AttemptTimeout: time.Second + seconds(draw, 4), MaxAttemptTimeout: 4 * time.Second, MaxAttempts: 1 + draw.IntN(7)}
	if places := draw.IntN(4); places > 0 {
		cfg.Limits = []quota.Limit{{InFlight: places}}
	}
	cfg.OnEvent = func(ctx context.Context, e retry.Event) {
		if ctx.Value(panicKey{}) == e.Kind && strings.HasPrefix(e.Method, "/"+callTool) {
			panic(panicKey{})
		}
	}
	session := s.connectWith(nil, chosen, with(t, cfg), mcpretry.WithSessionOptions(&mcp.ClientSessionOptions{ProtocolVersion: s.revision}))

	faults := []fault{
		respond(429, "", "Retry-After", "2"), respond(503, ""), respond(500, ""), respond(404, ""), respond(404, rpcError(`"code":1,"message":"no"`)),
		respond(200, "<html>"), stream("id: 1\nretry: 1000\n\n"), drop, stall, runThen(drop), halfThen(stall), halfThen(drop),
	}
	share := draw.Float64() * 0.6
	s.always(func(r seen) fault {
		if serverDraw.Float64() >= share {
			return nil
		}
		if r.Method == callTool {
			return faults[serverDraw.IntN(len(faults))]
		}
		return faults[serverDraw.IntN(len(faults)-3)] // A stream would never finish running.
	})

	var wg sync.WaitGroup
	for i := range 20 {
		start, limit, cancels := seconds(draw, 20), seconds(draw, 30), draw.IntN(3)
		name, ctx := []string{"read", "write"}[draw.IntN(2)], t.Context()
		if kinds := []retry.EventKind{retry.EventAttempt, retry.EventRetry, retry.EventSuccess}; draw.IntN(8) == 0 {
			ctx = context.WithValue(ctx, panicKey{}, kinds[draw.IntN(len(kinds))])
		}
		wg.Go(func() {
			defer func() { assert.Contains(t, []any{nil, panicKey{}}, recover()) }()
			time.Sleep(start)
			ctx, cancel := context.WithTimeout(ctx, []time.Duration{limit, time.Hour, time.Hour}[cancels])
			defer cancel()
			if cancels == 1 {
				defer time.AfterFunc(limit, cancel).Stop()
			}
			began := time.Now()
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: name, Arguments: map[string]int{"call": i}})
			if err == nil {
				assert.Equal(t, text("ok").Content, result.Content)
			}
			assert.LessOrEqual(t, time.Since(began), []time.Duration{limit, limit, 30 * time.Minute}[cancels])
		})
	}
	if draw.IntN(2) == 0 {
		time.Sleep(seconds(draw, 30))
	} else {
		wg.Wait()
	}
	closing := time.Now()
	require.NoError(t, session.Close())
	require.LessOrEqual(t, time.Since(closing), 5*time.Second)
	wg.Wait()
	time.Sleep(5 * time.Second)
	synctest.Wait()
	require.LessOrEqual(t, ourGoroutines(), before)
	require.Zero(t, bodies.Load(), "response bodies left open")
}

type panicKey struct{}

// countBodies keeps the number of response bodies that are open.
type countBodies struct {
	http.RoundTripper
	open *atomic.Int64
}

func (c countBodies) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := c.RoundTripper.RoundTrip(req)
	if err == nil {
		c.open.Add(1)
		resp.Body = countedBody{resp.Body, sync.OnceFunc(func() { c.open.Add(-1) })}
	}
	return resp, err
}

type countedBody struct {
	io.ReadCloser
	closed func()
}

func (b countedBody) Close() error {
	b.closed()
	return b.ReadCloser.Close()
}
