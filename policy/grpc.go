package policy

import (
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// FromGRPC describes the error of a gRPC call, given the call's trailer, which
// may be nil. UNAVAILABLE and RESOURCE_EXHAUSTED are [Refused] unless their
// text or a proxy's trailer shows doubt. A caller that knows whether the request
// was sent and whether the server answered should correct Fate.
func FromGRPC(err error, trailer metadata.MD) Failure {
	f := FromError(err)
	if f.Code == codes.Unavailable && f.Wait == 0 && mayBeErrorPage(status.Convert(err).Message(), trailer) {
		f.Fate, f.Cause, f.Advice = FateUnknown, causeGateway, adviceGateway
	}
	pushback := trailer["grpc-retry-pushback-ms"]
	if err == nil || len(pushback) == 0 {
		return f
	}
	if text := strings.TrimSpace(pushback[0]); len(pushback) == 1 && text != "" && strings.Trim(text, "0123456789") == "" {
		f.Wait = max(f.Wait, parseWait(text, time.Millisecond))
	} else if !f.Final && isPassing(f.Code) {
		f.stop("The server asked for no retry", "Make a new call later")
	} else {
		f.Final = true
	}
	return f
}

// mayBeErrorPage knows the error_page with which nginx is commonly set up to turn
// its own 502 or 504 into UNAVAILABLE. A refusal that nginx only passes on has a
// content-length, which few such pages have, and mostly has more to say.
func mayBeErrorPage(message string, trailer metadata.MD) bool {
	if server := trailer["server"]; len(server) == 0 || !containsAny(server[0], "nginx", "openresty") {
		return false
	}
	return len(trailer["content-length"]) == 0 || message == "" || strings.Contains(strings.ToLower(message), "unavailable")
}

func fromStatus(st *status.Status) Failure {
	f := Failure{Code: st.Code()}
	r := readStatus(st)
	text := r.message
	switch f.Code {
	case codes.Unavailable, codes.Unknown:
		if proxy := proxyStatus(text); isPassing(codeOfStatus(proxy)) {
			f.Code, f.HTTPStatus = codeOfStatus(proxy), proxy
		}
	case codes.Internal:
		if containsAny(text, "RST_STREAM", "Received Rst Stream") {
			f.Code = codes.Unavailable
			f.Cause = "The stream was reset"
			r.apply(&f)
			return f
		}
	case codes.ResourceExhausted:
		// The texts of Go, C++ and Java. The handler may have run.
		if containsAny(text, "larger than max", "grpc: message too large", "message exceeds maximum size") {
			f.stop("A message is over the size limit", "Send or ask for less, or raise the limit")
			return f
		}
	}
	f.settleFate(text)
	if f.Code == codes.Unavailable {
		f.readDialText(text)
	}
	r.apply(&f)
	return f
}

// proxyStatus returns the HTTP status that grpc-go got in place of a gRPC reply, or 0.
func proxyStatus(text string) int {
	_, rest, _ := strings.Cut(text, "unexpected HTTP status code received from server: ")
	if len(rest) < 3 {
		return 0
	}
	code, _ := strconv.Atoi(rest[:3])
	return code
}

// readDialText finds the lasting faults that grpc-go flattens into UNAVAILABLE.
func (f *Failure) readDialText(text string) {
	switch {
	case containsAny(text, "x509: ", "tls: failed to verify certificate"):
		f.stop(causeCertificate, adviceCertificate)
	case strings.Contains(text, plainServerText):
		f.stop(causePlainServer, advicePlainServer)
	case isLastingAlert(text):
		f.stop(causeHandshake, adviceHandshake)
	case strings.Contains(text, "while dialing") && strings.Contains(text, "no such host"):
		f.stop(causeNoHost, adviceNoHost)
	default:
		return
	}
	f.Fate = FateUnknown
}
