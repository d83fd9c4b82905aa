package policy

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// FromGRPC describes the error of a gRPC call, given the call's trailer, which may be nil. It
// assumes that the error came before any header. If it came after one, or nothing was sent, the
// caller should correct Fate and Answered.
func FromGRPC(err error, trailer metadata.MD) Failure {
	f := FromError(err)
	if err != nil && len(trailer) > 0 {
		f.readTrailer(trailer, status.Convert(err).Message())
	}
	return f
}

func (f *Failure) readTrailer(trailer metadata.MD, message string) {
	if pushback := trailer["grpc-retry-pushback-ms"]; len(pushback) > 0 {
		f.readPushback(pushback)
	}
	switch {
	case len(trailer[passedOnTrailer]) > 0:
		f.Fate, f.Answered, f.Cause = FateUnknown, false, cmp.Or(f.Cause, causePassedOn)
	case f.Code == codes.Unavailable && provesRefusal(trailer, message):
		f.Fate = Refused
	}
}

var passedOnTrailer = strings.ToLower(PassedOnHeader)

// readPushback follows gRFC A6: anything but one number means no retry.
func (f *Failure) readPushback(values []string) {
	text := strings.TrimSpace(values[0])
	switch {
	case len(values) == 1 && text != "" && strings.Trim(text, "0123456789") == "":
		f.Wait, f.Fate = max(f.Wait, parseWait(text, time.Millisecond)), Refused
	case !f.Final && isRetryable(f.Code):
		f.stop("The server asked for no retry", "Make a new call later")
	default:
		f.Final = true
	}
}

func fromStatus(st *status.Status) Failure {
	f := Failure{Code: st.Code(), Answered: true, RolledBack: st.Code() == codes.Aborted}
	r := readStatus(st)
	text := r.message
	switch f.Code {
	case codes.Unavailable, codes.Unknown:
		if proxy := proxyStatus(text); isRetryable(codeOfStatus(proxy)) {
			f.Code, f.HTTPStatus = codeOfStatus(proxy), proxy
			r.status = proxy
			r.addSigns(nil, "")
			if f.readFate(nil, &r.effects); f.Fate == NotSent {
				f.Fate = FateUnknown // This is text, which a handler may have passed on.
			}
		}
		if f.Code == codes.Unavailable {
			f.readDialText(text)
		}
	case codes.Internal:
		if containsAny(text, "RST_STREAM", "Received Rst Stream") {
			f.Code, f.Answered, f.Cause = codes.Unavailable, false, "The stream was reset"
		}
	case codes.ResourceExhausted:
		// The texts of Go, C++ and Java. The handler may have run.
		if containsAny(text, "larger than max", "grpc: message too large", "message exceeds maximum size") {
			f.stop("A message is over the size limit", "Send or ask for less, or raise the limit")
			return f
		}
		f.Fate = Refused
		r.addSigns(nil, "")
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

// readDialText finds the permanent faults, such as a bad certificate, that grpc-go reports as UNAVAILABLE.
func (f *Failure) readDialText(text string) {
	switch {
	case containsAny(text, "x509: ", "tls: failed to verify certificate"):
		f.stop(causeCertificate, adviceCertificate)
	case strings.Contains(text, plainServerText):
		f.stop(causePlainServer, advicePlainServer)
	case isLastingAlert(text):
		f.stop(causeHandshake, adviceHandshake)
	case strings.Contains(text, "while dialing") && strings.Contains(text, "no such host"):
		f.noSuchHost()
	default:
		return
	}
	f.Fate, f.Answered = FateUnknown, false
}
