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

	"google.golang.org/grpc/codes"
)

const (
	causeCertificate  = "The server's certificate is not trusted"
	adviceCertificate = "Check the host name, the root certificates and the clock"
	causePlainServer  = "The server does not speak TLS"
	advicePlainServer = "Check the scheme and the port"
	causeHandshake    = "The server rejected the TLS handshake"
	adviceHandshake   = "Check the client certificate and the TLS versions"
	plainServerText   = "first record does not look like a TLS handshake"
)

func (w *walk) readNetwork(err error) bool {
	switch e := err.(type) { //nolint:errorlint // One step of the walk.
	case *net.OpError:
		w.readOperation(e)
	case *net.DNSError:
		w.Code, w.Fate, w.Cause = codes.Unavailable, NotSent, "The name lookup failed"
		if errors.Is(e.UnwrapErr, context.Canceled) {
			w.Failure = Failure{Code: codes.Canceled, Fate: NotSent}
		} else if e.IsNotFound && !e.IsTimeout && !e.IsTemporary {
			w.noSuchHost()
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
			return w.readTunnelError(e.Err)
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

// readTunnelError recognizes a proxy's answer to CONNECT, of which net/http keeps only the reason
// phrase. Any error could have those words, so they don't prove that the request was not sent.
func (w *walk) readTunnelError(err error) bool {
	if isNil(err) || reflect.TypeOf(err).String() != "*errors.errorString" {
		return false
	}
	switch strings.ToLower(strings.TrimSpace(err.Error())) {
	case "bad gateway", "proxy error", "service unavailable", "service temporarily unavailable", "gateway timeout", "gateway time-out":
		w.Code = codes.Unavailable
	case "too many requests":
		w.Code = codes.ResourceExhausted
	case "forbidden":
		w.Code = codes.PermissionDenied
	case "proxy authentication required":
		w.Code = codes.Unauthenticated
	default:
		return false
	}
	w.Cause, w.Advice = "The proxy would not open a tunnel", "Check the proxy, and that it may reach the server"
	return true
}

// isLastingAlert reports whether a TLS alert is about configuration, which a retry can't fix.
func isLastingAlert(text string) bool {
	_, alert, _ := strings.Cut(text, "remote error: tls: ")
	return containsAny(alert, "certificate", "handshake failure", "protocol version", "insufficient security", "no application protocol")
}

// readLeaf knows the errors that wrap nothing.
func (w *walk) readLeaf(err error) bool {
	switch err { //nolint:errorlint // One step of the walk.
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
	// The remaining errors are unexported, so go by their type's name. Don't call Error on other
	// types, as that might allocate.
	switch name := strings.TrimPrefix(reflect.TypeOf(err).String(), "*"); {
	case name == "net.canceledError":
		w.Code = codes.Canceled
		return true
	case name == "errors.errorString", strings.HasPrefix(name, "http."), strings.HasPrefix(name, "http2."):
		return w.readTransportText(err.Error())
	}
	return false
}

// readTransportText knows the errors that net/http gives only as text.
func (w *walk) readTransportText(text string) bool {
	switch word, _, _ := strings.Cut(text, " "); word {
	case "oauth2:", "oauth2/google:", "auth:":
		return w.readTokenText(text)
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
		// RFC 9113, section 8.7: the server has not processed such a stream.
		if containsAny(text, "; REFUSED_STREAM", "received Server's graceful shutdown GOAWAY") {
			w.Fate = NotSent
		}
	default:
		return false
	}
	return true
}

func (f *Failure) noSuchHost() {
	f.NoSuchHost = true
	f.stop("No such host", "Check the host name")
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
