package redisstore_test

import (
	"context"
	"net"
	"runtime"
	"testing"
	"testing/synctest"
	"time"
)

// inVirtualTime runs f under synctest, where go-redis may be used. Virtual time
// stands still while a goroutine reads a socket, so a real Redis answers at once
// however busy the machine is. The test must not be parallel.
func inVirtualTime(t *testing.T, f func(*testing.T)) {
	t.Helper()
	// go-redis keeps timers in a global pool, and a timer must not enter or leave a bubble.
	emptyPools := func() { runtime.GC(); runtime.GC() }
	emptyPools()
	defer emptyPools()
	synctest.Test(t, func(t *testing.T) {
		t.Cleanup(func() { time.Sleep(time.Hour) }) // For the requests whose callers left.
		f(t)
	})
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// dialFrom returns a dialer for virtual time, to a Redis that is a round trip away.
func dialFrom(roundTrip time.Duration) dialer {
	return func(_ context.Context, network, addr string) (net.Conn, error) {
		conn, err := net.Dial(network, addr)
		if err != nil {
			return nil, err
		}
		return virtualConn{conn, roundTrip}, nil
	}
}

// virtualConn has no deadlines, as a socket's would pass in real time.
type virtualConn struct {
	net.Conn
	roundTrip time.Duration
}

func (c virtualConn) Write(p []byte) (int, error) {
	time.Sleep(c.roundTrip)
	return c.Conn.Write(p)
}

func (virtualConn) SetDeadline(time.Time) error      { return nil }
func (virtualConn) SetReadDeadline(time.Time) error  { return nil }
func (virtualConn) SetWriteDeadline(time.Time) error { return nil }
