package policy

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
)

const (
	causeCertificate  = "The server's certificate is not trusted"
	adviceCertificate = "Check the host name, the root certificates and the clock"
	causePlainServer  = "The server does not speak TLS"
	advicePlainServer = "Check the scheme and the port"
	causeHandshake    = "The server rejected the TLS handshake"
	adviceHandshake   = "Check the client certificate and the TLS versions"
	causeNoHost       = "No such host"
	adviceNoHost      = "Check the host name"
	plainServerText   = "first record does not look like a TLS handshake"

	// maxLinks ends the walk of an error that wraps itself.
	maxLinks = 1000
)

// FromError describes any error: a gRPC status, a [*ResponseError], an error
// of Google's REST clients or a network error, however it is wrapped. Of joined
// errors the first known one counts, and Fate is unknown if they disagree.
// Any other error is Unrecognized, at no allocation. A nil error has code OK.
func FromError(err error) Failure {
	var w walk
	if err != nil && !w.read(err) {
		w.Code, w.Unrecognized = codes.Unknown, true
	}
	w.Err = err
	return w.Failure
}

// walk is one pass over an error's chain.
type walk struct {
	Failure
	links int
	// outer is the error that wraps the current one.
	outer error
}

// read fills in the Failure and reports true if err is of a known kind.
func (w *walk) read(err error) bool {
	if w.links++; w.links > maxLinks || isNil(err) {
		return false
	}
	if w.readReply(err) || w.readNetwork(err) {
		return true
	}
	w.outer = err
	switch e := err.(type) { //nolint:errorlint // This is the walk.
	case interface{ Unwrap() error }:
		if inner := e.Unwrap(); inner != nil {
			return w.read(inner)
		}
	case interface{ Unwrap() []error }:
		return w.readJoined(e.Unwrap())
	}
	return w.readLeaf(err)
}

func isNil(err error) bool {
	v := reflect.ValueOf(err)
	return !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil()
}

func (w *walk) readJoined(errs []error) (known bool) {
	var result Failure
	for _, err := range errs {
		w.Failure, w.outer = Failure{}, nil
		switch {
		case !w.read(err):
		case !known:
			result, known = w.Failure, true
		case w.Fate != result.Fate:
			result.Fate = FateUnknown
		}
	}
	w.Failure = result
	return known
}

// readReply knows the errors that carry a server's answer.
func (w *walk) readReply(err error) bool {
	if e, ok := err.(*ResponseError); ok { //nolint:errorlint // One link of the walk.
		w.Failure = readResponse(e.StatusCode, e.Header, clip(e.Body), time.Now)
		return true
	}
	// gax's APIError also has a gRPC status, but with INTERNAL for 502 and no details.
	if e, ok := err.(interface{ HTTPCode() int }); ok && e.HTTPCode() > 0 {
		header, body := googleResponse(w.outer, errors.Unwrap(err))
		w.Failure = readResponse(e.HTTPCode(), header, clip(body), time.Now)
		return true
	}
	if e, ok := err.(interface{ GRPCStatus() *status.Status }); ok {
		if st := e.GRPCStatus(); st.Code() != codes.OK {
			w.Failure = fromStatus(st)
			return true
		}
	}
	return false
}

// googleResponse finds the *googleapi.Error that wraps an APIError or that it
// wraps. Reflection spares every user the import of Google's client.
func googleResponse(neighbours ...error) (http.Header, string) {
	for _, err := range neighbours {
		v := reflect.Indirect(reflect.ValueOf(err))
		if v.Kind() != reflect.Struct {
			continue
		}
		header, _ := v.Type().FieldByName("Header")
		body, _ := v.Type().FieldByName("Body")
		if header.Type == reflect.TypeFor[http.Header]() && body.Type == reflect.TypeFor[string]() && len(header.Index)+len(body.Index) == 2 {
			h, _ := reflect.TypeAssert[http.Header](v.FieldByIndex(header.Index))
			return h, v.FieldByIndex(body.Index).String()
		}
	}
	return nil, ""
}

func (w *walk) readNetwork(err error) bool {
	switch e := err.(type) { //nolint:errorlint // One link of the walk.
	case *net.OpError:
		w.readOperation(e)
	case *net.DNSError:
		w.Code, w.Fate, w.Cause = codes.Unavailable, NotSent, "The name lookup failed"
		if errors.Is(e.UnwrapErr, context.Canceled) {
			w.Failure = Failure{Code: codes.Canceled, Fate: NotSent}
		} else if e.IsNotFound && !e.IsTimeout && !e.IsTemporary {
			w.stop(causeNoHost, adviceNoHost)
		}
	case *tls.CertificateVerificationError, x509.UnknownAuthorityError, x509.HostnameError, x509.CertificateInvalidError:
		w.neverSent(codes.Unavailable, causeCertificate, adviceCertificate)
	case tls.RecordHeaderError:
		if w.Code = codes.Unavailable; e.Msg == plainServerText {
			w.neverSent(codes.Unavailable, causePlainServer, advicePlainServer)
		}
	case *net.AddrError, net.UnknownNetworkError:
		w.neverSent(codes.InvalidArgument, "The address is malformed", "Check the host and the port")
	case *url.Error:
		if e.Op != "parse" {
			return false
		}
		w.badRequest()
	default:
		return false
	}
	return true
}

func (w *walk) readOperation(e *net.OpError) {
	known := w.read(e.Err)
	if !known {
		w.Code = codes.Unavailable
	}
	switch {
	case e.Op == "dial" || e.Op == "proxyconnect":
		w.Fate = NotSent
		if w.Code == codes.DeadlineExceeded {
			w.Code = codes.Unavailable
		}
		if w.Code == codes.Unavailable && w.Cause == "" {
			w.Cause = "Could not connect"
		}
	case e.Op == "remote error" && !isNil(e.Err) && isLastingAlert("remote error: "+e.Err.Error()):
		w.stop(causeHandshake, adviceHandshake)
	}
}

// isLastingAlert tells a TLS alert about configuration from one about a passing fault.
func isLastingAlert(text string) bool {
	_, alert, _ := strings.Cut(text, "remote error: tls: ")
	return containsAny(alert, "certificate", "handshake failure", "protocol version", "insufficient security", "no application protocol")
}

// readLeaf knows the errors that wrap nothing.
func (w *walk) readLeaf(err error) bool {
	switch err { //nolint:errorlint // One link of the walk.
	case context.Canceled:
		w.Code = codes.Canceled
		return true
	case io.EOF, io.ErrUnexpectedEOF, net.ErrClosed, syscall.ECONNRESET, syscall.ECONNABORTED, syscall.ECONNREFUSED, syscall.EPIPE:
		w.Code = codes.Unavailable
		return true
	case http.ErrSchemeMismatch:
		w.neverSent(codes.Unavailable, causePlainServer, advicePlainServer)
		return true
	}
	if e, ok := err.(interface{ Timeout() bool }); ok && e.Timeout() {
		w.Code = codes.DeadlineExceeded
		return true
	}
	// The rest can't be imported. Another type's Error method might allocate, so it isn't called.
	switch name := strings.TrimPrefix(reflect.TypeOf(err).String(), "*"); {
	case name == "net.canceledError":
		w.Code = codes.Canceled
		return true
	case name == "googleapi.Error":
		// One from googleapi.CheckResponse has no APIError beside it.
		if v := reflect.Indirect(reflect.ValueOf(err)); v.Kind() == reflect.Struct && v.FieldByName("Code").CanInt() && v.FieldByName("Code").Int() > 0 {
			header, body := googleResponse(err)
			w.Failure = readResponse(int(v.FieldByName("Code").Int()), header, clip(body), time.Now)
		}
		return w.Code != codes.OK
	case name == "errors.errorString", strings.HasPrefix(name, "http."), strings.HasPrefix(name, "http2."):
		return w.readTransportText(err.Error())
	}
	return false
}

// readTransportText knows the errors that net/http gives only as text.
func (w *walk) readTransportText(text string) bool {
	switch word, _, _ := strings.Cut(text, " "); word {
	case "http:", "net/http:", "http2:", "unsupported", "invalid", "stream", "connection", "malformed":
	default:
		return false
	}
	switch {
	case hasAnyPrefix(text, "unsupported protocol scheme", "net/http: invalid ", "invalid HTTP header", "http: no Host in request URL",
		"http: nil Request.", "http: invalid Host header", "http: Request.RequestURI", "http2: invalid ", "http2: unsupported scheme"):
		w.badRequest()
	case hasAnyPrefix(text, "net/http: request canceled"):
		w.Code = codes.Canceled
	case hasAnyPrefix(text, "malformed HTTP "):
		w.Code = codes.Unavailable
		w.Cause, w.Advice = "The reply was not valid HTTP", advicePlainServer
	case hasAnyPrefix(text, "stream error: stream ID", "connection error: ", "http2: server sent GOAWAY", "http2: client conn",
		"http2: Transport received", "http2: Transport: cannot retry", "http2: no cached connection",
		"http: server closed idle connection", "http: unexpected EOF", "net/http: HTTP/1.x transport connection broken",
		"net/http: cannot rewind body after connection loss"):
		w.Code = codes.Unavailable
	default:
		return false
	}
	return true
}

func (w *walk) badRequest() {
	w.neverSent(codes.InvalidArgument, "The URL, the method or a header is malformed", "Fix the request")
}

func (w *walk) neverSent(code codes.Code, cause, advice string) {
	w.Code, w.Fate = code, NotSent
	w.stop(cause, advice)
}

func hasAnyPrefix(text string, prefixes ...string) bool {
	return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(text, prefix) })
}
