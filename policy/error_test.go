package policy_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/policy"
)

var (
	lost        = verdict{code: codes.Unavailable}
	unsent      = verdict{code: codes.Unavailable, fate: policy.NotSent}
	unreachable = verdict{code: codes.Unavailable, fate: policy.NotSent, final: true}
	malformed   = verdict{code: codes.InvalidArgument, fate: policy.NotSent, final: true}
)

// serve starts a quiet loopback server, with TLS and HTTP/2 if config is set.
func serve(t *testing.T, config *tls.Config, handler http.HandlerFunc) *httptest.Server {
	t.Helper()
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	if server.TLS, server.EnableHTTP2 = config, true; config == nil {
		server.Start()
	} else {
		server.StartTLS()
	}
	t.Cleanup(server.Close)
	return server
}

func abort(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

func TestErrorsOfARealHTTPClient(t *testing.T) {
	plain, secure := serve(t, nil, abort), serve(t, &tls.Config{}, abort)
	picky := serve(t, &tls.Config{MaxVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert}, abort)
	stalled := serve(t, nil, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	closed := serve(t, nil, abort)
	closed.Close()
	direct := plain.Client()
	for name, c := range map[string]struct {
		client      *http.Client
		url, header string
		want        verdict
	}{
		"refused":               {direct, closed.URL, "", unsent},
		"dropped":               {direct, plain.URL, "", lost},
		"stream reset":          {secure.Client(), secure.URL, "", lost},
		"timeout":               {&http.Client{Transport: direct.Transport, Timeout: 50 * time.Millisecond}, stalled.URL, "", verdict{code: codes.DeadlineExceeded}},
		"bad certificate":       {direct, secure.URL, "", unreachable},
		"no client certificate": {picky.Client(), picky.URL, "", verdict{code: codes.Unavailable, final: true}},
		"TLS to a plain server": {direct, "https://" + plain.Listener.Addr().String(), "", unreachable},
		"bad scheme":            {direct, "htp://" + plain.Listener.Addr().String(), "", malformed},
		"no host":               {direct, "http:///path", "", malformed},
		"bad header":            {direct, plain.URL, "X-A: b\nc", malformed},
	} {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodGet, c.url, nil)
		require.NoError(t, err)
		req.Header = headers(c.header)
		_, err = c.client.Do(req)
		f := policy.FromError(err)
		assert.Equal(t, c.want, verdictOf(f), "%s: %v", name, err)
		assert.Equal(t, f.Final, f.Advice != "", name)
		if name != "timeout" { // Only the client has a timeout.
			_, err = c.client.Transport.RoundTrip(req)
			assert.Equal(t, c.want, verdictOf(policy.FromError(err)), "%s, from the transport: %v", name, err)
		}
	}
}

func TestCancelledDialIsCanceled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := new(net.Dialer).DialContext(ctx, "tcp", serve(t, nil, abort).Listener.Addr().String())
	assert.Equal(t, verdict{code: codes.Canceled, fate: policy.NotSent}, verdictOf(policy.FromError(err)))
}

// restError and apiError have the shapes of googleapi.Error and gax's APIError.
type restError struct {
	Code   int
	Body   string
	Header http.Header
	inner  error
}

func (*restError) Error() string   { return "rest" }
func (e *restError) Unwrap() error { return e.inner }

type apiError struct {
	code  int
	inner error
}

func (*apiError) Error() string              { return "api" }
func (e *apiError) Unwrap() error            { return e.inner }
func (e *apiError) HTTPCode() int            { return e.code }
func (*apiError) GRPCStatus() *status.Status { return status.New(codes.Internal, "") }

func TestWrappedAndJoinedErrors(t *testing.T) {
	dial := func(err error) error { return &net.OpError{Op: "dial", Err: err} }
	_, badURL := url.Parse(string([]byte{':'}))
	for i, c := range []struct {
		err  error
		want verdict
	}{
		{nil, verdict{}},
		{badURL, malformed},
		// net/http's answer when an HTTP/2 connection dies just as an upload starts.
		{errors.New("net/http: cannot rewind body after connection loss"), lost},
		{dial(&net.AddrError{Err: "invalid port"}), malformed},
		{dial(&net.DNSError{IsNotFound: true}), unreachable},
		{dial(&net.DNSError{IsTimeout: true}), unsent},
		{&net.DNSError{IsTemporary: true}, unsent},
		{dial(os.ErrDeadlineExceeded), unsent},
		{&net.OpError{Op: "read", Err: os.ErrDeadlineExceeded}, verdict{code: codes.DeadlineExceeded}},
		{&net.OpError{Op: "read", Err: (*net.DNSError)(nil)}, lost},
		{os.NewSyscallError("read", syscall.ECONNRESET), lost},
		{fmt.Errorf("body: %w", io.ErrUnexpectedEOF), lost},
		{fmt.Errorf("call: %w", context.Canceled), verdict{code: codes.Canceled}},
		{context.DeadlineExceeded, verdict{code: codes.DeadlineExceeded}},
		{fmt.Errorf("call: %w", status.Error(codes.NotFound, "")), verdict{code: codes.NotFound}},
		{errors.Join((*url.Error)(nil), errors.New("odd"), dial(syscall.ECONNREFUSED)), unsent},
		{errors.Join(dial(syscall.ECONNREFUSED), io.EOF), lost},
		{&restError{inner: &apiError{code: 502}}, lost},
		{&restError{Code: 429, Body: googleError(retry53s), inner: &apiError{code: 429}}, throttled(53 * time.Second)},
		{&apiError{code: 429, inner: &restError{Code: 429, Header: headers("Retry-After: 3")}}, throttled(3 * time.Second)},
		{&apiError{code: -1}, verdict{code: codes.Internal}},
	} {
		f := policy.FromError(c.err)
		assert.Equal(t, c.want, verdictOf(f), "case %d", i)
		assert.Equal(t, c.err, f.Err)
		assert.False(t, f.Unrecognized)
	}
}

type listError []string

func (e listError) Error() string { return fmt.Sprint([]string(e)) }

func TestOtherErrorsAreUnrecognizedAtNoAllocation(t *testing.T) {
	loop := &restError{}
	loop.inner = loop
	for i, err := range []error{
		errors.New("invalid state"), fmt.Errorf("a: %w", errors.New("b")), errors.Join(errors.New("a"), listError{"b"}),
		&fs.PathError{Err: syscall.ENOENT}, (*url.Error)(nil), (*policy.ResponseError)(nil), (*apiError)(nil), loop,
	} {
		assert.Equal(t, policy.Failure{Err: err, Code: codes.Unknown, Unrecognized: true}, policy.FromError(err), "case %d", i)
		assert.Zero(t, testing.AllocsPerRun(10, func() { policy.FromError(err) }), "case %d", i)
	}
}

func BenchmarkFromErrorUnrecognized(b *testing.B) {
	err := errors.New("the widget is stuck")
	for b.Loop() {
		policy.FromError(err)
	}
}
