package retry_test

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/url"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
)

func TestEventsFollowTheCall(t *testing.T) {
	const attempt, again, success, giveUp = retry.EventAttempt, retry.EventRetry, retry.EventSuccess, retry.EventGiveUp
	for name, tc := range map[string]struct {
		errs []error
		want []retry.EventKind
	}{
		"recovers":    {[]error{errUnavailable, nil}, []retry.EventKind{attempt, again, attempt, success}},
		"runs out":    {[]error{errUnavailable}, []retry.EventKind{attempt, again, attempt, giveUp}},
		"bad request": {[]error{status.Error(codes.InvalidArgument, "")}, []retry.EventKind{attempt, giveUp}},
	} {
		inBubble(t, name, func(t *testing.T) {
			var log eventLog
			_ = newRetrier(t, retry.Config{MaxAttempts: 2, OnEvent: log.add}).Do(t.Context(), failing(tc.errs...).run)
			assert.Equal(t, tc.want, log.kinds())
		})
	}
}

func TestLoggerReportsRetriesAndGiveUps(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out bytes.Buffer
		r := newRetrier(t, retry.Config{Logger: slog.New(slog.NewTextHandler(&out, nil))})
		fn := failing(retry.After(3*time.Second, errUnavailable), status.Error(codes.NotFound, ""))
		require.Error(t, r.Do(t.Context(), fn.run, retry.Method("sync\nall")))

		lines := bytes.Split(bytes.TrimSpace(out.Bytes()), []byte("\n"))
		require.Len(t, lines, 2)
		assert.Regexp(t, `method="sync\\nall" attempt=1 code=UNAVAILABLE .* wait=3s for=stated$`, string(lines[0]))
		assert.Regexp(t, `attempt=2 code=NOT_FOUND .* reason=not_retryable advice="Check the name"$`, string(lines[1]))
	})
}

func TestSecretsInURLsAreNeverEmitted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			out bytes.Buffer
			log eventLog
		)
		logger := slog.New(slog.NewJSONHandler(&out, &slog.HandlerOptions{Level: slog.LevelDebug}))
		leaky := &url.Error{Op: "Get", URL: "https://me:SECRET@api.test/v1/documents?key=SECRET&b=c", Err: errFlaky}
		err := newRetrier(t, retry.Config{Logger: logger, OnEvent: log.add}).Do(t.Context(), failing(leaky).run)

		require.ErrorIs(t, err, leaky)
		require.ErrorContains(t, err, "api.test/v1/documents")
		assert.NotContains(t, fmt.Sprintf("%v %+v %s", err, log.all(), &out), "SECRET")
	})
}

func TestErrorKeepsTheServersStatus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := retry.Do(t.Context(), failing(fmt.Errorf("listing: %w", errUnavailable)).run)
		assert.Equal(t, "restarting", status.Convert(err).Message())
		assert.Equal(t, codes.Unavailable, status.Code(err))

		// A handler that returns this must not seem to have refused its own caller.
		err = retry.Do(t.Context(), failing(retry.After(time.Second, errFlaky)).run)
		assert.Equal(t, codes.Unknown, status.Code(err))
	})
}
