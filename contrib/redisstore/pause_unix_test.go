//go:build unix && long

package redisstore_test

import (
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestPausedProcessDoesNotBlameRedis(t *testing.T) {
	const timeout = time.Second
	addr := distant(t, spentRedis(t), 10*time.Millisecond)
	f := startBursts(t, 1, burst{Redis: addr, Calls: 500, Deadline: 30 * time.Minute, Timeout: timeout})
	for range 3 {
		time.Sleep(30 * time.Millisecond)
		require.NoError(t, f[0].Signal(syscall.SIGSTOP))
		time.Sleep(timeout * 8 / 5)
		require.NoError(t, f[0].Signal(syscall.SIGCONT))
	}
	require.Zero(t, f.sumBursts(t))
}
