package mcpretry_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/backoff"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

func TestServerIsPolledAsOftenAsItAsks(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		transport := s.transport()
		transport.DisableStandaloneSSE = true
		session := s.connectWith(nil, transport)
		s.inject(callTool, stream("id: 1\nretry: 250\ndata:\n\n"))
		s.inject(http.MethodGet, slices.Repeat([]fault{stream(""), stream("retry: 250\n\n")}, 20)...)
		s.inject(http.MethodGet, func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			stream("data: "+strings.ReplaceAll(okReply, "$ID", string(s.requests(callTool)[0].ID))+"\n\n")(w, r, next)
		})
		start := time.Now()
		works(t, session, "write")
		require.Equal(t, 41*250*time.Millisecond, time.Since(start))
		require.Len(t, s.requests(callTool), 1)

		s.inject(callTool, stream("id: 1\nretry: 250\ndata:\n\n"))
		s.always(func(r seen) fault { return map[string]fault{http.MethodGet: stream("")}[r.Method] })
		start = time.Now()
		require.Equal(t, codes.DeadlineExceeded, fails(t.Context(), t, session, "write").Code)
		require.Equal(t, time.Minute, time.Since(start))
	})
}

func TestIdleNotificationStreamIsPolledAsOftenAsItAsks(t *testing.T) {
	each(t, allModes[:1], func(t *testing.T, s *server) {
		s.always(func(r seen) fault { return map[string]fault{http.MethodGet: stream("retry: 5000\n\n")}[r.Method] })
		s.connect()
		time.Sleep(5 * time.Minute)
		require.InDelta(t, 55, len(s.requests(http.MethodGet)), 6)
	})
}

func TestStreamsAndSessionsAreReopenedWithTheRetriersBackoff(t *testing.T) {
	const step = 7 * time.Second
	requireSteps := func(t *testing.T, tries []seen) {
		t.Helper()
		require.Greater(t, len(tries), 2)
		for i := range tries[1:] {
			require.Equal(t, step, tries[i+1].at.Sub(tries[i].at))
		}
	}
	steady := with(t, retry.Config{MaxAttempts: 1, Backoff: backoff.Exponential{Initial: step, Max: step}, Rand: func() float64 { return 0 }})
	refuse := func(s *server, method string) {
		s.always(func(r seen) fault { return map[string]fault{method: respond(502, "")}[r.Method] })
	}
	each(t, allModes[:1], func(t *testing.T, s *server) {
		refuse(s, http.MethodGet)
		s.connect(steady)
		time.Sleep(time.Minute)
		requireSteps(t, s.requests(http.MethodGet))
	})
	each(t, allModes[:1], func(t *testing.T, s *server) {
		transport := s.transport()
		transport.DisableStandaloneSSE = true
		refuse(s, http.MethodGet)
		s.inject(callTool, stream("id: 1\ndata:\n\n"))
		require.Equal(t, codes.Unavailable, fails(t.Context(), t, s.connectWith(nil, transport, steady), "write").Code)
		require.Len(t, s.requests(http.MethodGet), 5)
		requireSteps(t, s.requests(http.MethodGet))
	})
	each(t, allModes[:1], func(t *testing.T, s *server) {
		s.connect(steady)
		refuse(s, "initialize")
		s.restart(0)
		time.Sleep(time.Minute)
		requireSteps(t, s.requests("initialize")[1:])
	})
}
