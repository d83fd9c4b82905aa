package mcpretry_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry"
)

func TestUsersMarkBeatsAnnotations(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect(with(t, retry.Config{Rules: []retry.Rule{{Methods: []string{"/tools/call/write"}, Idempotent: true}}}))
		s.inject(callTool, runThen(drop))
		works(t, session, "write")
		s.inject(callTool, runThen(drop))
		require.Equal(t, retry.Unsafe, fails(retry.With(t.Context(), retry.AtMostOnce()), t, session, "read").Reason)
		require.Empty(t, s.requests("tools/list"), "a marked call needs no annotations")
	})
}

func TestAnnotationsAreFetchedOnceOrNotAtAll(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		const pages = 3
		unlisted, listed := s.connect(), s.connect()
		together(20, func(int) { works(t, unlisted, "read") })
		require.Len(t, s.requests("tools/list"), pages)
		for _, err := range listed.Tools(t.Context(), nil) {
			require.NoError(t, err)
		}
		s.inject(callTool, drop)
		works(t, listed, "read")
		require.Len(t, s.requests("tools/list"), 2*pages)
	})
}

func TestCallsGoAheadWhenToolsCannotBeListed(t *testing.T) {
	each(t, allModes, func(t *testing.T, s *server) {
		session := s.connect()
		s.inject("tools/list", stall)
		start := time.Now()
		works(t, session, "read")
		works(t, session, "read")
		require.Equal(t, 5*time.Second, time.Since(start))

		s.inject(callTool, drop)
		works(t, session, "read") // Only now do the annotations matter.
	})
}

func TestChangedAnnotationsAreNoticed(t *testing.T) {
	each(t, sessionModes, func(t *testing.T, s *server) {
		session := s.connect()
		works(t, session, "read")
		s.addTool("read", nil)
		time.Sleep(time.Second)
		s.inject(callTool, drop)
		require.Equal(t, retry.Unsafe, fails(t.Context(), t, session, "read").Reason)
	})
}
