package soak_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

const (
	idHeader   = "call-id"
	statedWait = time.Second
	// parts is how many messages make a stream.
	parts = 3
)

// server is one host. It is not a retrytest.Server, whose record of every
// request would hide a leak.
type server struct {
	t       *testing.T
	host    host
	ledger  []entry
	network *retrytest.Network
	serve   func(net.Listener) error
	close   func()

	weather  atomic.Int64 // a fault that overrides the plan, unless it is none
	faults   [faultCount]atomic.Int64
	running  atomic.Int64
	listener net.Listener
	conns    sync.Map // by the client's address
}

func startServer(t *testing.T, h host, ledger []entry, network *retrytest.Network) *server {
	s := &server{t: t, host: h, ledger: ledger, network: network, close: func() {}}
	switch h {
	case http1Host, http2Host:
		inner := &http.Server{Handler: httptransport.Handler(s), Protocols: protocols(h)}
		s.serve, s.close = inner.Serve, func() { _ = inner.Close() }
	case unaryHost, streamHost:
		inner := grpc.NewServer(grpc.UnknownServiceHandler(s.serveGRPC))
		s.serve, s.close = inner.Serve, inner.Stop
	}
	s.weather.Store(int64(offline))
	s.setWeather(none)
	return s
}

func protocols(h host) *http.Protocols {
	p := &http.Protocols{}
	p.SetHTTP1(h == http1Host)
	p.SetUnencryptedHTTP2(h == http2Host)
	return p
}

func (s *server) setWeather(f fault) {
	switch was := fault(s.weather.Swap(int64(f))); {
	case s.serve == nil:
	case f == offline:
		_ = s.listener.Close()
		for address := range s.conns.Range {
			s.drop(address.(string))
		}
	case was == offline:
		l, err := s.network.Listen(s.host.String() + ":80")
		require.NoError(s.t, err)
		s.listener = l
		go func() { _ = s.serve(listener{l, s}) }()
	}
}

type listener struct {
	net.Listener
	server *server
}

func (l listener) Accept() (net.Conn, error) {
	c, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	l.server.conns.Store(c.RemoteAddr().String(), c)
	return conn{c, l.server}, nil
}

type conn struct {
	net.Conn
	server *server
}

func (c conn) Close() error {
	c.server.conns.Delete(c.RemoteAddr().String())
	return c.Conn.Close()
}

func (s *server) drop(address string) {
	if c, ok := s.conns.LoadAndDelete(address); ok {
		_ = c.(net.Conn).Close()
	}
}

// attempt enters an arrival in the ledger, takes its time, and returns its fault.
func (s *server) attempt(ctx context.Context, id int) fault {
	s.running.Add(1)
	defer s.running.Add(-1)
	e := &s.ledger[id]
	f, latency := planAttempt(id, int(e.arrived.Add(1)))
	if weather := fault(s.weather.Load()); !weather.runs() {
		f = weather
	}
	s.faults[f].Add(1)
	if f.runs() {
		e.ran.Add(1)
	}
	switch f {
	case rejected:
		e.rejected.Store(true)
	case slow:
		latency += 2 * hedgeAfter
	case stalled:
		latency = time.Hour
	}
	sleep(ctx, latency)
	return f
}

func sleep(ctx context.Context, d time.Duration) {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
	case <-ctx.Done():
	}
}

func answer(id int) string { return strings.Repeat(strconv.Itoa(id)+";", parts) }

var faultCodes = map[fault]codes.Code{
	unavailable: codes.Unavailable, throttled: codes.ResourceExhausted, throttledWithWait: codes.ResourceExhausted,
	rejected: codes.NotFound, gatewayTimeout: codes.DeadlineExceeded,
	failedAfter: codes.Unavailable, requestTimeout: codes.DeadlineExceeded, passedOn: codes.ResourceExhausted,
}

// callBelow is a handler's own call, which meets a rate limit.
func callBelow(ctx context.Context) error {
	return retry.Do(ctx, func(context.Context) error { return status.Error(codes.ResourceExhausted, "no") }, retry.Off())
}

func (s *server) serveFunc(ctx context.Context, id int) (string, error) {
	if fault(s.weather.Load()) == offline {
		return "", &net.OpError{Op: "dial", Net: "tcp", Err: syscall.ECONNREFUSED}
	}
	switch f := s.attempt(ctx, id); {
	case ctx.Err() != nil:
		return "", ctx.Err()
	case f == throttledWithWait:
		return "", retry.After(statedWait, status.Error(faultCodes[f], "no"))
	case f >= dropped:
		return "", io.ErrUnexpectedEOF
	default:
		return answer(id), status.Error(faultCodes[f], "no")
	}
}

func (s *server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	id, _ := strconv.Atoi(r.Header.Get(idHeader))
	body, err := io.ReadAll(r.Body)
	if err != nil {
		panic(http.ErrAbortHandler)
	}
	whole := answer(id)
	if r.Method == http.MethodPost {
		assert.Equal(s.t, whole, string(body), "the request's body")
	}
	w.Header().Set("ETag", `"1"`)
	w.Header().Set("Accept-Ranges", "bytes")
	switch f := s.attempt(r.Context(), id); f {
	case unavailable, failedAfter:
		http.Error(w, "no", http.StatusServiceUnavailable)
	case throttledWithWait:
		w.Header().Set("Retry-After", strconv.Itoa(int(statedWait.Seconds())))
		fallthrough
	case throttled:
		http.Error(w, "no", http.StatusTooManyRequests)
	case passedOn:
		http.Error(w, callBelow(r.Context()).Error(), http.StatusTooManyRequests)
	case requestTimeout:
		w.WriteHeader(http.StatusRequestTimeout)
	case rejected:
		http.NotFound(w, r)
	case gatewayTimeout:
		w.WriteHeader(http.StatusGatewayTimeout)
	case broken:
		if r.Header.Get("Range") == "" {
			w.Header().Set("Content-Length", strconv.Itoa(len(whole)))
			_, _ = io.WriteString(w, whole[:len(whole)/2])
			_ = http.NewResponseController(w).Flush()
			time.Sleep(time.Millisecond)
		}
		fallthrough
	case dropped:
		s.drop(r.RemoteAddr)
	case reset:
		panic(http.ErrAbortHandler)
	default:
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(whole))
	}
}

// serveGRPC takes three messages for a method with Many in its name. One that ends
// in Parts answers in three, from the one whose number it was sent.
func (s *server) serveGRPC(_ any, stream grpc.ServerStream) error {
	ctx := stream.Context()
	id, _ := strconv.Atoi(metadata.ValueFromIncomingContext(ctx, idHeader)[0])
	method, _ := grpc.Method(ctx)
	var got []int64
	for {
		var m wrapperspb.Int64Value
		if err := stream.RecvMsg(&m); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		got = append(got, m.GetValue())
	}
	if !assert.NotEmpty(s.t, got) || strings.Contains(method, "Many") && !assert.Equal(s.t, []int64{0, 1, 2}, got) {
		return status.Error(codes.DataLoss, "messages are missing")
	}

	f := s.attempt(ctx, id)
	if f == throttledWithWait {
		stream.SetTrailer(metadata.Pairs("grpc-retry-pushback-ms", strconv.FormatInt(statedWait.Milliseconds(), 10)))
	}
	if f == passedOn {
		return callBelow(ctx)
	}
	if code, ok := faultCodes[f]; ok {
		return status.Error(code, "no")
	}
	messages := []string{answer(id)}
	if strings.HasSuffix(method, "Parts") {
		messages = strings.SplitAfter(answer(id), ";")[got[0]:parts]
	}
	switch f {
	case reset:
		// A handler that did its work, and then lost a connection of its own.
		return status.Error(codes.Unavailable, "error reading from server: EOF")
	case broken:
		if len(messages) > 0 {
			_ = stream.SendMsg(wrapperspb.String(messages[0]))
		}
		time.Sleep(time.Millisecond)
		fallthrough
	case dropped:
		client, _ := peer.FromContext(ctx)
		s.drop(client.Addr.String())
		return nil
	}
	for _, m := range messages {
		if err := stream.SendMsg(wrapperspb.String(m)); err != nil {
			return err
		}
	}
	return nil
}
