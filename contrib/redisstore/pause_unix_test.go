//go:build unix

package redisstore_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausedProcessDoesNotBlameRedis(t *testing.T) {
	addr := distant(t, spentRedis(t), 10*time.Millisecond)
	f := startBursts(t, 1, burst{addr, tenThousandAMinute, 500, 30 * time.Second})
	for range 3 {
		time.Sleep(30 * time.Millisecond)
		require.NoError(t, f[0].Signal(syscall.SIGSTOP))
		time.Sleep(400 * time.Millisecond)
		require.NoError(t, f[0].Signal(syscall.SIGCONT))
	}
	require.Zero(t, f.sumBursts(t))
}
