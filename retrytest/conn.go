package retrytest

import (
	"bytes"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"
)

// connBuffer is how far a writer may run ahead of its reader.
const connBuffer = 256 << 10

// memoryConn is one end of a connection. grpc's bufconn won't do: its errors
// are not those of TCP, its ends have no addresses, and a deadline that was
// cleared can still fire, which breaks net/http's keep-alive.
type memoryConn struct {
	addr    memoryAddr
	peer    *memoryConn
	changed *sync.Cond // shared by both ends; its lock guards the rest

	incoming                    bytes.Buffer
	closed                      bool
	readDeadline, writeDeadline time.Time
}

func newConnPair(clientAddr, serverAddr memoryAddr) (client, server *memoryConn) {
	changed := sync.NewCond(&sync.Mutex{})
	client = &memoryConn{addr: clientAddr, changed: changed}
	server = &memoryConn{addr: serverAddr, changed: changed, peer: client}
	client.peer = server
	return client, server
}

func (c *memoryConn) Read(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for {
		if err := c.usable(c.readDeadline); err != nil {
			return 0, c.opError("read", err)
		}
		if c.incoming.Len() > 0 || len(p) == 0 {
			c.changed.Broadcast()
			return c.incoming.Read(p)
		}
		if c.peer.closed {
			return 0, io.EOF
		}
		c.wait(c.readDeadline)
	}
}

func (c *memoryConn) Write(p []byte) (int, error) {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	for written := 0; ; c.wait(c.writeDeadline) {
		if err := c.usable(c.writeDeadline); err != nil {
			return written, c.opError("write", err)
		}
		if c.peer.closed {
			return written, c.opError("write", os.NewSyscallError("write", syscall.EPIPE))
		}
		if n := min(len(p)-written, connBuffer-c.peer.incoming.Len()); n > 0 {
			c.peer.incoming.Write(p[written : written+n])
			written += n
			c.changed.Broadcast()
		}
		if written == len(p) {
			return written, nil
		}
	}
}

func (c *memoryConn) usable(deadline time.Time) error {
	if c.closed {
		return net.ErrClosed
	}
	if !deadline.IsZero() && !time.Now().Before(deadline) {
		return os.ErrDeadlineExceeded
	}
	return nil
}

// wait returns at the deadline or after any change at either end.
func (c *memoryConn) wait(deadline time.Time) {
	if !deadline.IsZero() {
		defer time.AfterFunc(time.Until(deadline), func() { _ = c.change(func() {}) }).Stop()
	}
	c.changed.Wait()
}

// change applies f to an open connection and wakes whoever waits on it.
func (c *memoryConn) change(f func()) error {
	c.changed.L.Lock()
	defer c.changed.L.Unlock()
	if c.closed {
		return net.ErrClosed
	}
	f()
	c.changed.Broadcast()
	return nil
}

func (c *memoryConn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: "tcp", Source: c.addr, Addr: c.peer.addr, Err: err}
}

func (c *memoryConn) Close() error         { return c.change(func() { c.closed = true }) }
func (c *memoryConn) LocalAddr() net.Addr  { return c.addr }
func (c *memoryConn) RemoteAddr() net.Addr { return c.peer.addr }

func (c *memoryConn) SetDeadline(t time.Time) error {
	return c.change(func() { c.readDeadline, c.writeDeadline = t, t })
}

func (c *memoryConn) SetReadDeadline(t time.Time) error {
	return c.change(func() { c.readDeadline = t })
}

func (c *memoryConn) SetWriteDeadline(t time.Time) error {
	return c.change(func() { c.writeDeadline = t })
}
