package retrytest

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync"
	"time"

	"google.golang.org/genproto/googleapis/rpc/code"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/encoding/protojson"
)

// NewHTTP starts an HTTP server that is closed when the test ends.
func NewHTTP(t TB, opts ...Option) *Server {
	t.Helper()
	return startForTest(t, opts, useHTTP)
}

// StartHTTP starts an HTTP server that the caller must close.
func StartHTTP(opts ...Option) (*Server, error) { return start(opts, useHTTP) }

func useHTTP(s *Server, set settings) error {
	if set.register != nil || set.grpcOptions != nil {
		return errors.New("retrytest: Services and ServerOptions need a gRPC server")
	}
	var protocols http.Protocols
	protocols.SetHTTP1(true)
	protocols.SetUnencryptedHTTP2(true)
	ctx, cancel := context.WithCancel(context.Background())
	var (
		busy    sync.WaitGroup // connections and handlers
		closing sync.Mutex     // orders a late handler's Add before Wait
	)
	server := &http.Server{ //nolint:gosec // A header timeout would be a fault that no script asked for.
		Protocols:   &protocols,
		BaseContext: func(net.Listener) context.Context { return ctx },
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				busy.Add(1)
			case http.StateClosed, http.StateHijacked:
				busy.Done()
			}
		},
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			closing.Lock()
			if ctx.Err() != nil {
				closing.Unlock()
				return
			}
			busy.Add(1)
			closing.Unlock()
			defer busy.Done()
			s.serveHTTP(w, r, set.handler)
		}),
	}
	s.serve = server.Serve
	s.shutdown = func() {
		closing.Lock()
		cancel()
		closing.Unlock()
		busy.Wait()
	}
	return nil
}

func (s *Server) serveHTTP(w http.ResponseWriter, r *http.Request, handler http.Handler) {
	e := s.log.arrive(Request{
		RemoteAddr: r.RemoteAddr, Proto: r.Proto, Method: r.Method,
		Path: r.URL.Path, Query: r.URL.RawQuery, Header: r.Header.Clone(),
	})
	ctx := r.Context()
	r = r.WithContext(ctx) // a copy: net/http looks at the original's body later
	r.Body = recordedBody{r.Body, e}
	scripted := e.answers() || e.Status != 0 || e.Body != ""

	switch {
	case handler != nil && !scripted: // the handler reads for itself
	case handler != nil && e.AfterHandler:
		handler.ServeHTTP(httptest.NewRecorder(), r)
	case !e.Unread:
		_, err := io.Copy(io.Discard, r.Body)
		abortOn(err)
	case r.ProtoMajor == 1 && r.ContentLength != 0:
		// To keep the connection, net/http would read the body before answering.
		w.Header().Set("Connection", "close")
	}
	abortOn(sleep(ctx, e.Delay))

	e.addHeaders(w.Header())
	switch {
	case scripted:
		s.answerHTTP(ctx, w, e)
	case handler != nil:
		handler.ServeHTTP(w, r)
	default:
		_, _ = io.WriteString(w, "ok")
	}
	for key, values := range e.Trailer {
		w.Header()[http.CanonicalHeaderKey(key)] = values
	}
}

func (s *Server) answerHTTP(ctx context.Context, w http.ResponseWriter, e *exchange) {
	body := e.Body
	if body == "" && len(e.Messages) == 0 && e.code() != codes.OK &&
		(e.Code != codes.OK || e.Message != "" || len(e.Details) > 0) {
		var err error
		if body, err = e.errorJSON(); err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		if w.Header().Get("Content-Type") == "" {
			w.Header().Set("Content-Type", "application/json")
		}
	}
	send := func(text string) error {
		if _, err := io.WriteString(w, text); err != nil {
			return err
		}
		return http.NewResponseController(w).Flush()
	}
	failsLate := e.Status == 0 && e.Code != codes.OK && len(e.Messages) > 0
	unfinished := e.Stall || e.breaksOff() || failsLate
	begun := e.Status != 0 || body != "" || len(e.Messages) > 0 || len(e.Header) > 0
	if begun {
		w.WriteHeader(e.status())
		abortOn(e.sendMessages(ctx, send))
		_, _ = io.WriteString(w, body) // fails if the status allows no body
	}
	if !unfinished {
		return
	}
	if begun {
		abortOn(send(""))
		abortOn(sleep(ctx, flushTime))
	}
	if e.Stall {
		<-ctx.Done()
	}
	if e.Drop {
		s.drop(e.remoteAddr)
	}
	panic(http.ErrAbortHandler)
}

// abortOn keeps net/http from finishing a broken exchange with a 200.
func abortOn(err error) {
	if err != nil {
		panic(http.ErrAbortHandler)
	}
}

func (s Step) addHeaders(h http.Header) {
	for key, values := range s.Header {
		for _, value := range values {
			h.Add(key, value)
		}
	}
	for key := range s.Trailer {
		h.Add("Trailer", key)
	}
	if s.RetryAfter <= 0 {
		return
	}
	roundedUp := func(unit time.Duration) string { return strconv.FormatInt(int64((s.RetryAfter-1)/unit)+1, 10) }
	h.Set("Retry-After", roundedUp(time.Second))
	if s.RetryAfter%time.Second != 0 {
		h.Set("Retry-After-Ms", roundedUp(time.Millisecond))
	}
}

func (s Step) errorJSON() (string, error) {
	failure, err := s.rpcStatus()
	if err != nil {
		return "", err
	}
	var body struct {
		Error struct {
			Code    int               `json:"code"`
			Message string            `json:"message"`
			Status  string            `json:"status"`
			Details []json.RawMessage `json:"details,omitempty"`
		} `json:"error"`
	}
	body.Error.Code = s.status()
	body.Error.Message = failure.GetMessage()
	body.Error.Status = code.Code(failure.GetCode()).String()
	for _, detail := range failure.GetDetails() {
		text, err := protojson.Marshal(detail)
		if err != nil {
			return "", err
		}
		body.Error.Details = append(body.Error.Details, text)
	}
	text, err := json.Marshal(body)
	return string(text), err
}
