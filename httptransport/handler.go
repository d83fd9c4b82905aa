package httptransport

import (
	"bufio"
	"io"
	"net"
	"net/http"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// Handler wraps an HTTP server's handler so that retries don't multiply through the server. It
// affects the calls that next makes through this library with the request's context:
//
//   - If the request is itself a retry, each call makes one attempt and tells its server that it is a
//     retry. The caller at the top of the chain does the retrying. This lasts until the response begins.
//   - If a call fails, the response gets the header [policy.PassedOnHeader]. The caller then won't
//     take a 429 as proof that its write did not run.
//
// A gRPC server needs no such set-up. A nil next means http.DefaultServeMux.
func Handler(next http.Handler) http.Handler {
	if next == nil {
		next = http.DefaultServeMux
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		previous := layer.ParsePrevious(r.Header[layer.PreviousHeader])
		if previous == 0 && isRead(r.Method) {
			next.ServeHTTP(w, r) // A read is repeated whether or not it ran, so it needs no PassedOnHeader.
			return
		}
		s := &serving{ResponseWriter: w, layers: layer.Extend(r.Context(), layer.Of(r.Context()))}
		s.layers.Request = &s.request
		s.request.Previous.Store(previous)
		inner := r.WithContext(&s.layers)
		defer func() {
			s.request.Previous.Store(0)
			// A ServeMux and the form's parser leave these for the server and for outer handlers.
			r.Pattern, r.MultipartForm = inner.Pattern, inner.MultipartForm
		}()
		next.ServeHTTP(s, inner)
		s.begin()
	})
}

// serving is a ResponseWriter that notices when the response begins. It has the
// optional methods of net/http's own, which handlers look for.
type serving struct {
	http.ResponseWriter
	layers  layer.Context
	request layer.Request
	begun   bool
}

func (s *serving) begin() {
	if s.begun {
		return
	}
	s.begun = true
	s.request.Previous.Store(0)
	if s.request.CallFailed.Load() {
		s.Header().Set(policy.PassedOnHeader, "1")
	}
}

func (s *serving) WriteHeader(status int) {
	if status >= http.StatusOK || status == http.StatusSwitchingProtocols {
		s.begin()
	}
	s.ResponseWriter.WriteHeader(status)
}

func (s *serving) Write(p []byte) (int, error) {
	s.begin()
	return s.ResponseWriter.Write(p)
}

func (s *serving) ReadFrom(r io.Reader) (int64, error) {
	s.begin()
	return io.Copy(s.ResponseWriter, r)
}

func (s *serving) FlushError() error {
	s.begin()
	return http.NewResponseController(s.ResponseWriter).Flush()
}

func (s *serving) Flush() { _ = s.FlushError() }

func (s *serving) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffer, err := http.NewResponseController(s.ResponseWriter).Hijack()
	if err == nil {
		s.begun = true
		s.request.Previous.Store(0)
	}
	return conn, buffer, err
}

// CloseNotify is for frameworks that assume it. A nil channel never notifies.
func (s *serving) CloseNotify() <-chan bool {
	if notifier, ok := s.ResponseWriter.(http.CloseNotifier); ok { //nolint:staticcheck // See above.
		return notifier.CloseNotify()
	}
	return nil
}

func (s *serving) Unwrap() http.ResponseWriter { return s.ResponseWriter }
