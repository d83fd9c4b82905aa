package redistest_test

import (
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore/redistest"
)

func TestMissingServerMeansMiniredisUnlessOneIsRequired(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	t.Setenv("REQUIRE_REDIS", "1")
	_, err := redistest.Start()
	require.ErrorContains(t, err, "REQUIRE_REDIS")

	t.Setenv("REQUIRE_REDIS", "")
	client := redis.NewClient(&redis.Options{Addr: redistest.New(t).Addr})
	t.Cleanup(func() { _ = client.Close() })
	require.NoError(t, client.Ping(t.Context()).Err())
}

func TestRestartLosesTheData(t *testing.T) {
	server := redistest.New(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	t.Cleanup(func() { _ = client.Close() })
	require.NoError(t, client.Set(t.Context(), "key", "value", 0).Err())
	require.NoError(t, server.Restart())
	require.ErrorIs(t, client.Get(t.Context(), "key").Err(), redis.Nil)
}
