package retrytest

import (
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

const maxRecordedBody = 16 << 20

// A Request is what a server has seen of one HTTP request or gRPC call.
type Request struct {
	Time       time.Time   // of arrival; virtual under testing/synctest
	RemoteAddr string      // the same for requests that shared a connection
	Proto      string      // "HTTP/1.1" or "HTTP/2.0"
	Method     string      // "POST" for gRPC
	Path       string      // for gRPC, the full method name
	Query      string      // as sent, without the "?"
	Header     http.Header // or gRPC metadata, under canonical keys

	// Timeout is the time that a gRPC call had left on arrival, or 0.
	Timeout time.Duration

	// Body is what the server read of an HTTP body, up to 16 MiB. BodySize counts all that it read.
	Body     []byte
	BodySize int64

	// Messages are the gRPC messages that the server read. Those that a Step or the echo service
	// read from a stream are wrapperspb.BytesValues, as their real type is not known.
	Messages []proto.Message
}

// Texts returns the values of the Messages that are a wrapperspb.StringValue or BytesValue.
func (r Request) Texts() []string {
	var texts []string
	for _, m := range r.Messages {
		switch m := m.(type) {
		case *wrapperspb.StringValue:
			texts = append(texts, m.GetValue())
		case *wrapperspb.BytesValue:
			texts = append(texts, string(m.GetValue()))
		}
	}
	return texts
}

// Requests returns the requests so far, in order of arrival. Their headers,
// bodies and messages must not be changed.
func (s *Server) Requests() []Request {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return slices.Clone(s.log.requests)
}

// Count returns how many requests have arrived.
func (s *Server) Count() int {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	return len(s.log.requests)
}

// Gaps returns the time from each request's arrival to the next one's.
func (s *Server) Gaps() []time.Duration {
	var gaps []time.Duration
	requests := s.Requests()
	for i := 1; i < len(requests); i++ {
		gaps = append(gaps, requests[i].Time.Sub(requests[i-1].Time))
	}
	return gaps
}

type requestLog struct {
	choosing sync.Mutex // apart from mu, so that choose may call Requests
	choose   ScriptFunc

	mu       sync.Mutex
	requests []Request
}

// An exchange is one request in progress.
type exchange struct {
	Step
	remoteAddr string
	log        *requestLog
	index      int

	metadataSet bool
}

func (l *requestLog) arrive(r Request) *exchange {
	l.choosing.Lock()
	defer l.choosing.Unlock()
	r.Time = time.Now()
	l.mu.Lock()
	n := len(l.requests)
	l.requests = append(l.requests, r)
	l.mu.Unlock()
	return &exchange{Step: l.choose(n, r), remoteAddr: r.RemoteAddr, log: l, index: n}
}

func (e *exchange) record(update func(*Request)) {
	e.log.mu.Lock()
	defer e.log.mu.Unlock()
	update(&e.log.requests[e.index])
}

func (e *exchange) recordMessage(m any) {
	if m, ok := m.(proto.Message); ok {
		e.record(func(r *Request) { r.Messages = append(r.Messages, proto.Clone(m)) })
	}
}

type recordedBody struct {
	io.ReadCloser
	exchange *exchange
}

func (b recordedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.exchange.record(func(r *Request) {
		r.Body = append(r.Body, p[:min(n, maxRecordedBody-len(r.Body))]...)
		r.BodySize += int64(n)
	})
	return n, err
}
