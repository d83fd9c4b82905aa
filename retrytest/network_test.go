package retrytest_test

import (
	"io"
	"net"
	"os"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/retrytest"
)

func TestNetworkBehavesLikeTCP(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var network retrytest.Network
		l, err := network.Listen("api.test:80")
		require.NoError(t, err)
		_, err = network.Listen("api.test:80")
		require.ErrorIs(t, err, syscall.EADDRINUSE)
		client, err := network.DialContext(t.Context(), "tcp", "api.test:80")
		require.NoError(t, err)
		server, err := l.Accept()
		require.NoError(t, err)

		began := time.Now()
		require.NoError(t, client.SetDeadline(began.Add(time.Second)))
		buffered, err := client.Write(make([]byte, 1<<20))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Positive(t, buffered)
		require.NoError(t, client.SetReadDeadline(began.Add(time.Minute)))
		_, err = client.Read(make([]byte, 1))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		assert.Equal(t, time.Minute, time.Since(began))

		require.NoError(t, client.Close())
		got, err := io.ReadAll(server)
		require.NoError(t, err)
		assert.Len(t, got, buffered)
		_, err = server.Write(got)
		require.ErrorIs(t, err, syscall.EPIPE)

		require.NoError(t, l.Close())
		_, err = l.Accept()
		require.ErrorIs(t, err, net.ErrClosed)
		_, err = network.DialContext(t.Context(), "tcp", "api.test:80")
		require.ErrorIs(t, err, syscall.ECONNREFUSED)
	})
}
