// Package retrytest runs real HTTP and gRPC servers that fail as a script tells them to, for
// testing code that retries.
//
// [NewHTTP] and [NewGRPC] take one [Step] for each request, and record what arrives. The last step repeats:
//
//	synctest.Test(t, func(t *testing.T) {
//		server := retrytest.NewHTTP(t, retrytest.Step{Status: 503}, retrytest.Step{})
//		client := &http.Client{Transport: httptransport.New(server.Transport())}
//		// Call server.URL, then check server.Count or server.Gaps.
//	})
//
// The servers listen in memory, so under testing/synctest minutes of backoff pass at once and each
// wait can be checked exactly. Outside synctest, [Config] skips the waits. For programs that are
// not tests, see [StartHTTP], [StartGRPC] and [Loopback].
package retrytest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
)

// TB is the part of testing.TB that this package uses.
type TB interface {
	Helper()
	Cleanup(func())
	Fatal(args ...any)
}

// A Server is a scripted HTTP or gRPC server. It is safe for concurrent use.
// Under testing/synctest, make it inside the bubble.
type Server struct {
	Addr string // host:port
	URL  string // http://host:port

	network  network
	http2    bool
	log      requestLog
	serve    func(net.Listener) error
	shutdown func() // ends the handlers and waits for them
	serving  sync.WaitGroup

	mu       sync.Mutex
	listener net.Listener        // nil while stopped
	conns    map[string]net.Conn // by remote address
	clients  []*grpc.ClientConn
	closed   bool
}

// start runs a server whose serve and shutdown are set by protocol.
func start(opts []Option, protocol func(*Server, settings) error) (*Server, error) {
	set := settings{network: &Network{}}
	for _, opt := range opts {
		if opt != nil {
			opt.apply(&set)
		}
	}
	if err := set.script.validate(); err != nil {
		return nil, err
	}
	if set.choose == nil {
		set.choose = set.script.step
	}
	s := &Server{network: set.network, http2: set.http2, conns: map[string]net.Conn{}}
	s.log.choose = set.choose
	if err := protocol(s, set); err != nil {
		return nil, err
	}
	l, err := s.network.Listen("")
	if err != nil {
		s.shutdown()
		return nil, fmt.Errorf("retrytest: %w", err)
	}
	s.Addr = l.Addr().String()
	s.URL = "http://" + s.Addr
	s.accept(l)
	return s, nil
}

func startForTest(t TB, opts []Option, protocol func(*Server, settings) error) *Server {
	t.Helper()
	s, err := start(opts, protocol)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

func (s *Server) accept(l net.Listener) {
	s.listener = l
	// Serving ends in an error whenever the listener is closed.
	s.serving.Go(func() { _ = s.serve(trackingListener{l, s}) })
}

// DialContext connects to address on the server's network.
func (s *Server) DialContext(ctx context.Context, network, address string) (net.Conn, error) {
	return s.network.DialContext(ctx, network, address)
}

// Transport returns a new transport that can reach the server. Use it as your client's base
// transport. It never retries, except as net/http does when a reused connection is lost.
func (s *Server) Transport() *http.Transport {
	var protocols http.Protocols
	protocols.SetHTTP1(!s.http2)
	protocols.SetUnencryptedHTTP2(s.http2)
	return &http.Transport{DialContext: s.DialContext, Protocols: &protocols}
}

// Dial returns a gRPC connection to the server. [Server.Close] closes it. You can dial an HTTP
// server too, to stand in for a proxy that answers with a bare status or resets the stream.
func (s *Server) Dial(opts ...grpc.DialOption) (*grpc.ClientConn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	conn, err := grpc.NewClient("passthrough:///"+s.Addr, append([]grpc.DialOption{
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return s.DialContext(ctx, "tcp", address)
		}),
	}, opts...)...)
	if err != nil {
		return nil, err
	}
	s.clients = append(s.clients, conn)
	return conn, nil
}

var errClosed = errors.New("retrytest: the server is closed")

// Stop drops every connection and refuses new ones until Restart.
func (s *Server) Stop() {
	s.mu.Lock()
	if s.listener != nil {
		_ = s.listener.Close()
		s.listener = nil
	}
	s.mu.Unlock()
	s.DropConnections()
}

// Restart makes a stopped server listen at its address again. The script and
// the record carry on. It fails if the address was taken or after Close.
func (s *Server) Restart() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return errClosed
	}
	if s.listener != nil {
		return nil
	}
	l, err := s.network.Listen(s.Addr)
	if err != nil {
		return fmt.Errorf("retrytest: %w", err)
	}
	s.accept(l)
	return nil
}

// DropConnections closes every open connection, busy or idle.
func (s *Server) DropConnections() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.conns {
		_ = conn.Close()
	}
	clear(s.conns)
}

func (s *Server) drop(remoteAddr string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if conn, ok := s.conns[remoteAddr]; ok {
		_ = conn.Close()
	}
}

// Close stops the server for good, cancels its handlers and waits for them.
func (s *Server) Close() {
	s.mu.Lock()
	clients := s.clients
	s.clients, s.closed = nil, true
	s.mu.Unlock()
	for _, conn := range clients {
		_ = conn.Close()
	}
	s.Stop()
	s.serving.Wait()
	s.shutdown()
}

type trackingListener struct {
	net.Listener
	server *Server
}

func (l trackingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	s := l.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.listener != l.Listener { // stopped meanwhile
		_ = conn.Close()
		return nil, net.ErrClosed
	}
	s.conns[conn.RemoteAddr().String()] = conn
	return trackedConn{conn, s}, nil
}

type trackedConn struct {
	net.Conn
	server *Server
}

func (c trackedConn) Close() error {
	c.server.mu.Lock()
	defer c.server.mu.Unlock()
	if key := c.RemoteAddr().String(); c.server.conns[key] == c.Conn {
		delete(c.server.conns, key)
	}
	return c.Conn.Close()
}
