//go:build long

package redisstore_test

import (
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/contrib/redisstore/redistest"
)

// distant returns the address of a proxy that delays what it passes on, each way.
func distant(t *testing.T, server *redistest.Server, delay time.Duration) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			upstream, err := net.Dial("tcp", server.Addr)
			if err != nil {
				_ = client.Close()
				continue
			}
			go relay(upstream, client, delay)
			go relay(client, upstream, delay)
		}
	}()
	return listener.Addr().String()
}

func relay(to, from net.Conn, delay time.Duration) {
	defer to.Close() //nolint:errcheck // It ends the other direction.
	for buffer := make([]byte, 64<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		time.Sleep(delay)
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}
