package delivery

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

const (
	// maxHosts bounds what a Pool remembers. Forgetting costs at most a connection.
	maxHosts = 64
	// closeInterval is the least time between two connections that are closed because one host sent errors.
	closeInterval = time.Second
	// retireTimeout matters only if the connection is blocked, or there is none.
	retireTimeout = 20 * time.Millisecond
)

// Pool takes bad connections out of a RoundTripper's pool, which net/http has no API for. Streams
// that are running on them go on. The zero value is ready to use.
type Pool struct {
	sawHTTP2 atomic.Bool
	// epoch counts the connections retired.
	epoch atomic.Uint64

	// suspect is a host whose connection the next request to it should close.
	suspect atomic.Pointer[string]

	mu    sync.Mutex
	hosts map[string]hostState
}

type hostState struct {
	retiredIn uint64
	closedAt  time.Time
}

// Epoch is what to pass to TimedOut for a request that is about to be sent.
func (p *Pool) Epoch() uint64 { return p.epoch.Load() }

// Saw takes note of a response.
func (p *Pool) Saw(resp *http.Response) {
	if resp.ProtoMajor == 2 && !p.sawHTTP2.Load() {
		p.sawHTTP2.Store(true)
	}
}

// SawHTTP2 reports whether any response has come over HTTP/2.
func (p *Pool) SawHTTP2() bool { return p.sawHTTP2.Load() }

// Suspects reports whether req should ask for its connection to be closed.
func (p *Pool) Suspects(req *http.Request) bool {
	host := p.suspect.Load()
	return host != nil && *host == req.URL.Host
}

// CloseIfSuspect sets out.Close if Suspects reports true. out must be a copy that the caller may change.
func (p *Pool) CloseIfSuspect(out *http.Request) {
	if p.Suspects(out) {
		out.Close = true
		p.suspect.Store(nil)
	}
}

// update changes a host's state, and returns what change does.
func (p *Pool) update(host string, change func(*hostState) bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	state, known := p.hosts[host]
	if !change(&state) {
		return false
	}
	if p.hosts == nil || !known && len(p.hosts) == maxHosts {
		p.hosts = map[string]hostState{}
	}
	p.hosts[strings.Clone(host)] = state
	return true
}

// MayClose reports whether a retry may ask for its connection to be closed, so
// that the one after it can reach another backend.
func (p *Pool) MayClose(req *http.Request, now time.Time) bool {
	return p.update(req.URL.Host, func(s *hostState) bool {
		if now.Sub(s.closedAt) < closeInterval {
			return false
		}
		s.closedAt = now
		return true
	})
}

// IsTimeout reports whether a request that failed with f, under ctx, was sent and then timed out.
func IsTimeout(ctx context.Context, f *policy.Failure) bool {
	deadline, ok := ctx.Deadline() // http.Client may cancel a request just before its deadline shows.
	return f.Fate != policy.NotSent && (f.Code == codes.DeadlineExceeded || errors.Is(ctx.Err(), context.DeadlineExceeded) || ok && time.Until(deadline) <= 0)
}

// TimedOut retires the HTTP/2 connection on which req, sent in epoch, got no
// answer. It may have gone silent, and net/http would use it for ever. Over
// HTTP/1 a timeout costs a connection too.
func (p *Pool) TimedOut(base http.RoundTripper, req *http.Request, epoch uint64) {
	if !p.sawHTTP2.Load() || !p.update(req.URL.Host, func(s *hostState) bool {
		if s.retiredIn > epoch {
			return false // Its connection is retired already.
		}
		s.retiredIn = p.epoch.Add(1)
		return true
	}) {
		return
	}
	if _, plain := base.(*http.Transport); !plain {
		// A wrapper must see no request that the user did not make, so leave it to the next real
		// request to close the connection.
		p.suspect.Store(new(strings.Clone(req.URL.Host)))
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), retireTimeout)
	defer cancel()
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{ConnectStart: func(string, string) { cancel() }})
	// HTTP/2 stops reusing a connection once it has chosen it for a request with
	// Close set. This request then fails before a byte is written: HTTP/2 refuses
	// its trailer, and HTTP/1 its length.
	unsendable := &http.Request{
		Method: http.MethodOptions, URL: req.URL, Host: req.Host, Header: http.Header{}, Close: true,
		Trailer: http.Header{"Trailer": nil}, ContentLength: 1,
	}
	if resp, err := base.RoundTrip(unsendable.WithContext(ctx)); err == nil {
		_ = resp.Body.Close()
	}
}
