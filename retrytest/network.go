package retrytest

import (
	"cmp"
	"context"
	"crypto/rand"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
)

type network interface {
	Listen(address string) (net.Listener, error)
	DialContext(ctx context.Context, network, address string) (net.Conn, error)
}

type loopback struct{ net.Dialer }

func (*loopback) Listen(address string) (net.Listener, error) {
	return net.Listen("tcp", cmp.Or(address, "127.0.0.1:0"))
}

// A Network joins listeners and dialers in memory. Its connections are buffered,
// honor deadlines, fail with the errors of TCP, start no goroutine and block
// durably under testing/synctest. The zero value is ready to use, within one
// bubble, and is safe for concurrent use.
type Network struct {
	mu        sync.Mutex
	listeners map[memoryAddr]*memoryListener
	dials     int
}

// Listen listens at address, a host:port. If that is empty, it makes one up.
func (n *Network) Listen(address string) (net.Listener, error) {
	if address == "" {
		// Random, so that a client of another Network can't reach it by mistake.
		address = strings.ToLower(rand.Text()[:8]) + ".test:80"
	}
	addr := memoryAddr(address)
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Err: err}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.listeners[addr] != nil {
		return nil, &net.OpError{Op: "listen", Net: "tcp", Addr: addr, Err: os.NewSyscallError("bind", syscall.EADDRINUSE)}
	}
	if n.listeners == nil {
		n.listeners = map[memoryAddr]*memoryListener{}
	}
	l := &memoryListener{network: n, addr: addr, changed: sync.NewCond(&n.mu)}
	n.listeners[addr] = l
	return l, nil
}

// DialContext connects to the listener at address, and fits
// [net/http.Transport.DialContext]. If there is none, the error is a
// [*net.OpError] with Op "dial" that wraps [syscall.ECONNREFUSED].
func (n *Network) DialContext(ctx context.Context, _, address string) (net.Conn, error) {
	addr := memoryAddr(address)
	n.mu.Lock()
	defer n.mu.Unlock()
	l, err := n.listeners[addr], ctx.Err()
	if l == nil && err == nil {
		err = os.NewSyscallError("connect", syscall.ECONNREFUSED)
	}
	if err != nil {
		return nil, &net.OpError{Op: "dial", Net: "tcp", Addr: addr, Err: err}
	}
	n.dials++
	client, server := newConnPair(memoryAddr("client.test:"+strconv.Itoa(n.dials)), addr)
	l.backlog = append(l.backlog, server)
	l.changed.Signal()
	return client, nil
}

type memoryAddr string

func (memoryAddr) Network() string  { return "tcp" }
func (a memoryAddr) String() string { return string(a) }

type memoryListener struct {
	network *Network
	addr    memoryAddr
	changed *sync.Cond // on network.mu, which guards backlog
	backlog []net.Conn
}

func (l *memoryListener) Addr() net.Addr { return l.addr }

func (l *memoryListener) open() bool { return l.network.listeners[l.addr] == l }

func (l *memoryListener) Accept() (net.Conn, error) {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	for l.open() {
		if len(l.backlog) > 0 {
			conn := l.backlog[0]
			l.backlog = l.backlog[1:]
			return conn, nil
		}
		l.changed.Wait()
	}
	return nil, &net.OpError{Op: "accept", Net: "tcp", Addr: l.addr, Err: net.ErrClosed}
}

func (l *memoryListener) Close() error {
	l.network.mu.Lock()
	defer l.network.mu.Unlock()
	if l.open() {
		delete(l.network.listeners, l.addr)
	}
	for _, conn := range l.backlog {
		_ = conn.Close()
	}
	l.backlog = nil
	l.changed.Broadcast()
	return nil
}
