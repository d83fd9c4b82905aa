package realservers_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// death is when an upstream's connection is lost, always after it did the work.
type death int

const (
	beforeAnswering death = iota
	midAnswer
)

func (d death) String() string { return [...]string{"before answering", "mid-answer"}[d] }

var pieces = []string{"first,", "second"}

const whole = "first,second"

// upstream counts the runs of a call, and dies in the first two. That is one more
// than nginx hides, with proxy_next_upstream, when it has a second server to try.
type upstream struct {
	death death
	mu    sync.Mutex
	runs  int
}

func (u *upstream) run() (dies bool) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.runs++
	return u.runs <= 2
}

func (u *upstream) count() int {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.runs
}

func (u *upstream) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path == "/warm" {
		return
	}
	w.Header().Set("ETag", `"1"`)
	if !u.run() {
		http.ServeContent(w, r, "", time.Time{}, strings.NewReader(whole))
		return
	}
	if u.death == midAnswer && r.Header.Get("Range") == "" {
		w.Header().Set("Accept-Ranges", "bytes")
		w.Header().Set("Content-Length", strconv.Itoa(len(whole)))
		_, _ = io.WriteString(w, pieces[0])
		_ = http.NewResponseController(w).Flush()
	}
	panic(http.ErrAbortHandler)
}

// proxy starts nginx in front of backend, as two servers with kept connections.
// Without max_fails=0, each death would take one out of use for 10 s.
func proxy(t *testing.T, backend, listen, server string) string {
	address := freeAddress(t)
	startNginx(t, address, fmt.Sprintf(`
		upstream backend { server %s max_fails=0; server %[1]s max_fails=0; keepalive 4; }
		server { listen %s %s; %s }`, backend, address, listen, server))
	return address
}

// together runs subtests that mostly wait at once, whatever the number of CPUs.
type together struct{ sync.WaitGroup }

func (g *together) run(t *testing.T, name string, f func(*testing.T)) {
	g.Go(func() { t.Run(name, f) })
}

func TestHTTPProxyWhoseUpstreamDiesRunsNoWriteTwice(t *testing.T) {
	t.Parallel()
	program(t, "nginx", "nginx")
	var all together
	defer all.Wait()
	for _, listen := range []string{"", "http2"} {
		for _, buffering := range []string{"on", "off"} {
			for _, d := range []death{beforeAnswering, midAnswer} {
				for _, verb := range []string{http.MethodGet, http.MethodPost, http.MethodPatch} {
					all.run(t, fmt.Sprint(verb, " ", listen, " buffering ", buffering, " ", d), func(t *testing.T) {
						u := &upstream{death: d}
						l, err := net.Listen("tcp", "127.0.0.1:0")
						require.NoError(t, err)
						backend := &http.Server{Handler: u}
						go func() { _ = backend.Serve(l) }()
						defer func() { _ = backend.Close() }()
						url := "http://" + proxy(t, l.Addr().String(), listen, `location / {
							proxy_pass http://backend; proxy_http_version 1.1; proxy_set_header Connection "";
							proxy_buffering `+buffering+`; }`)
						base := &http.Transport{Protocols: &http.Protocols{}}
						base.Protocols.SetUnencryptedHTTP2(listen == "http2")
						client := &http.Client{Transport: httptransport.New(base), Timeout: longestWait}
						// Both net/http and nginx are readier to repeat on a connection that they reuse.
						_, err = fetch(t.Context(), client, http.MethodGet, url+"/warm")
						require.NoError(t, err)

						got, err := fetch(t.Context(), client, verb, url+"/item")
						if verb == http.MethodGet {
							require.NoError(t, err)
							assert.Equal(t, whole, got)
							assert.Equal(t, 3, u.count())
						} else {
							require.Error(t, err)
							assert.Equal(t, 1, u.count(), "%v", err)
						}
					})
				}
			}
		}
	}
}

// grpcErrorPage is the usual way to have nginx answer in gRPC's terms when its
// upstream fails. It looks just like a server's own refusal.
const grpcErrorPage = `
	error_page 502 503 504 = @unavailable;
	location @unavailable {
		default_type application/grpc;
		add_header content-type application/grpc;
		add_header grpc-status 14;
		add_header grpc-message unavailable;
		return 204;
	}`

func TestGRPCProxyWhoseUpstreamDiesRunsNoWriteTwice(t *testing.T) {
	t.Parallel()
	program(t, "nginx", "nginx")
	drop, cut := retrytest.Step{Drop: true}, retrytest.Step{Drop: true, Messages: pieces[:1]}
	headerOnly := retrytest.Step{Drop: true, Header: http.Header{"Started": {"yes"}}}
	bare, refuse := retrytest.Step{Code: codes.Unavailable}, retrytest.Step{Code: codes.Unavailable, Trailer: http.Header{"Grpc-Retry-Pushback-Ms": {"1"}}}
	unary, download, upload := grpc.StreamDesc{}, grpc.StreamDesc{ServerStreams: true}, grpc.StreamDesc{ClientStreams: true}
	var all together
	defer all.Wait()
	for page, config := range map[string]string{"bare 502": "", "error page": grpcErrorPage} {
		for _, c := range []struct {
			name, method string
			desc         grpc.StreamDesc
			fault        retrytest.Step
			repeated     bool
		}{
			{"read", retrytest.GetMethod, unary, drop, true},
			{"read after its header", retrytest.GetMethod, unary, headerOnly, true},
			{"resumed stream", retrytest.ListMethod, download, cut, true},
			{"refused write", retrytest.CreateMethod, unary, refuse, true},
			{"write", retrytest.CreateMethod, unary, drop, false},
			{"write that meets a bare UNAVAILABLE", retrytest.CreateMethod, unary, bare, false},
			{"write after its header", retrytest.CreateMethod, unary, headerOnly, false},
			{"write after its message", retrytest.CreateMethod, unary, cut, false},
			{"streaming write", retrytest.RunMethod, download, drop, false},
			{"upload", retrytest.UploadMethod, upload, drop, false},
		} {
			all.run(t, c.name+" with "+page, func(t *testing.T) {
				backend := retrytest.NewGRPC(t, retrytest.Loopback(), c.fault, retrytest.Step{})
				conn := dial(t, proxy(t, backend.Addr, "http2", "location / { grpc_pass grpc://backend; }"+config))
				got, err := exchange(t.Context(), conn, c.desc, c.method)
				if c.repeated {
					require.NoError(t, err)
					assert.Equal(t, whole, got)
					assert.Equal(t, 2, backend.Count())
				} else {
					assert.Equal(t, 1, backend.Count())
					require.Error(t, err)
				}
			})
		}
	}
}

// exchange asks the echo service for whole, and resumes a list with what is missing.
func exchange(ctx context.Context, conn *grpc.ClientConn, desc grpc.StreamDesc, method string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, longestWait)
	defer cancel()
	var reply wrapperspb.StringValue
	if !desc.ClientStreams && !desc.ServerStreams {
		err := conn.Invoke(ctx, method, wrapperspb.String(whole), &reply)
		return reply.GetValue(), err
	}
	var opts []grpc.CallOption
	if method == retrytest.ListMethod {
		opts = append(opts, grpcinterceptor.Resume(func(req, got *wrapperspb.StringValue) bool {
			req.Value = strings.TrimPrefix(req.GetValue(), got.GetValue())
			return true
		}))
	}
	stream, err := conn.NewStream(ctx, &desc, method, opts...)
	if err != nil {
		return "", err
	}
	_, _ = stream.SendMsg(wrapperspb.String(whole)), stream.CloseSend() // RecvMsg gives any error.
	var got strings.Builder
	for {
		if err = stream.RecvMsg(&reply); errors.Is(err, io.EOF) {
			return got.String(), nil
		} else if err != nil {
			return got.String(), err
		}
		got.WriteString(reply.GetValue())
	}
}
