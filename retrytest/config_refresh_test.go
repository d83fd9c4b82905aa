package retrytest_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/retrytest"
)

func TestConfigLetsARefreshFinishWithinMaxElapsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := retrytest.Config()
		cfg.MaxElapsed = time.Hour
		cfg.Refresh = func(context.Context) error {
			time.Sleep(time.Second)
			return nil
		}
		r, err := retry.New(cfg)
		require.NoError(t, err)

		err = r.Do(t.Context(), func(ctx context.Context) error {
			if retry.Attempt(ctx) == 1 {
				return status.Error(codes.Unauthenticated, "expired")
			}
			return nil
		})
		time.Sleep(time.Second) // Lets the refresh end if the call has left it running.
		require.NoError(t, err)
	})
}
