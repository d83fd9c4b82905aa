package mcpretry_test

import (
	"context"
	"hash/crc32"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/stretchr/testify/require"
)

type tally struct{ succeeded, ranTwice, requests int }

// chaos makes 1,000 calls from ten workers. A fifth of all requests fail, and
// the server restarts midway.
func chaos(s *server, name string, connect func() *mcp.ClientSession) tally {
	var (
		mu   sync.Mutex
		runs = map[string]int{}
		got  tally
	)
	s.behave = func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		mu.Lock()
		if runs[string(req.Params.Arguments)]++; runs[string(req.Params.Arguments)] == 2 {
			got.ranTwice++
		}
		mu.Unlock()
		time.Sleep(10 * time.Millisecond)
		return text("ok"), nil
	}
	s.always(nil)
	session := connect()
	defer session.Close() //nolint:errcheck // The bare session has died by then.

	// A request's lot depends on its call and attempt, so the order of arrival doesn't matter.
	faults, tries, before := []fault{respond(429, ""), respond(503, ""), drop, runThen(drop)}, map[string]uint64{}, s.Count()
	s.always(func(r seen) fault {
		key := r.Method + string(r.Params.Arguments)
		tries[key]++
		draw := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(key))), tries[key]))
		switch {
		case draw.IntN(5) > 0:
			return nil
		case r.ID == nil: // A stream would never finish running.
			return faults[draw.IntN(3)]
		}
		return faults[draw.IntN(4)]
	})
	var next, succeeded atomic.Int64
	together(10, func(int) {
		for i := next.Add(1); i <= 1000; i = next.Add(1) {
			if i == 500 {
				s.restart(3 * time.Second)
			}
			if _, err := session.CallTool(s.t.Context(), &mcp.CallToolParams{Name: name, Arguments: map[string]int64{"call": i}}); err == nil {
				succeeded.Add(1)
			}
		}
	})
	mu.Lock()
	defer mu.Unlock()
	got.succeeded, got.requests = int(succeeded.Load()), s.Count()-before
	return got
}

// chaosModes are the kinds of server that take the 1,000 calls.
var chaosModes = []mode{allModes[0]}

func TestThousandCallsThroughFaultsAndARestart(t *testing.T) {
	for _, name := range []string{"read", "write"} {
		t.Run(name, func(t *testing.T) {
			each(t, chaosModes, func(t *testing.T, s *server) {
				ours := chaos(s, name, func() *mcp.ClientSession { return s.connect().ClientSession })
				bare := chaos(s, name, func() *mcp.ClientSession {
					session, err := newClient(nil).Connect(t.Context(), s.transport(), nil)
					require.NoError(t, err)
					return session
				})
				t.Logf("mcpretry %+v, bare SDK %+v", ours, bare)
				require.Greater(t, ours.succeeded, bare.succeeded)
				require.InDelta(t, 410, bare.succeeded, 20)
				if name == "read" {
					require.Equal(t, 1000, ours.succeeded)
					require.Positive(t, ours.ranTwice, "some answers must have been lost")
				} else {
					require.Zero(t, ours.ranTwice)
				}
			})
		})
	}
}
