package policy

import (
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"time"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
)

// readRPCShape knows the errors of Connect and Twirp, whose Code method returns a
// type of their own with a gRPC code's name.
func (w *walk) readRPCShape(err error) bool {
	code := rpcCodeIn(reflect.ValueOf(err).MethodByName("Code"))
	if code == codes.OK {
		return false
	}
	st := &spb.Status{Code: int32(code)} //nolint:gosec // It is below 17.
	var (
		header http.Header
		bare   int // the status of an answer that was not the protocol's
		body   string
	)
	switch e := err.(type) { //nolint:errorlint // One step of the walk.
	case connectError:
		st.Message, header = e.Message(), metaIn(e)
		number, text, _ := strings.Cut(strings.TrimPrefix(st.Message, "HTTP status "), " ")
		if n, _ := strconv.Atoi(number); text == http.StatusText(n) || text == "status code "+number {
			bare = n
		}
		for details, i := reflect.ValueOf(err).MethodByName("Details").Call(nil)[0], 0; i < details.Len(); i++ {
			if d, ok := as[connectDetail](details.Index(i)); ok {
				st.Details = append(st.Details, packDetail(d.Type(), d.Bytes()))
			}
		}
	case twirpError:
		st.Message, body = e.Msg(), e.Meta("body")
		header = http.Header{"Retry-After": {e.Meta("retry_after")}}
		if e.Meta("http_error_from_intermediary") == "true" {
			bare, _ = strconv.Atoi(e.Meta("status_code"))
		}
	default: // From anyone else, these two words say only that the cause is not known.
		if code == codes.Unknown || code == codes.Internal {
			return false
		}
	}
	// Connect and Twirp give a code to the client's own failures too. The wrapped error describes
	// those better.
	if cause := errors.Unwrap(err); cause != nil && w.read(cause) {
		return true
	}
	if bare >= http.StatusBadRequest {
		w.Failure = readResponse(bare, header, clip(body), time.Now)
		return true
	}
	w.Failure = fromStatus(status.FromProto(st))
	trailer := metadata.MD{}
	for name, values := range header {
		trailer[strings.ToLower(name)] = values
	}
	w.readTrailer(trailer, st.Message)
	var r report
	r.addSigns(header, "")
	w.Wait, w.Final = max(w.Wait, statedWait(header, time.Now)), w.Final || r.final
	w.Transient = r.transient || !isRetryable(w.Code) && statesWait(header)
	return true
}

type connectError interface {
	Message() string
	Meta() http.Header
}

type connectDetail interface {
	Type() string
	Bytes() []byte
}

type twirpError interface {
	Msg() string
	Meta(key string) string
}

// metaIn returns e's metadata. It does not call Meta if there is none, since Meta would then write
// to the error.
func metaIn(e connectError) http.Header {
	if fields := structOf(reflect.ValueOf(e)); fields.IsValid() {
		if meta := fields.FieldByName("meta"); meta.IsValid() && meta.IsZero() {
			return nil
		}
	}
	return e.Meta()
}

func rpcCodeIn(method reflect.Value) codes.Code {
	if !method.IsValid() || method.Type().NumIn() != 0 || method.Type().NumOut() != 1 {
		return codes.OK
	}
	result := method.Call(nil)[0]
	name := textOf(result)
	if s, ok := as[fmt.Stringer](result); ok {
		name = s.String()
	}
	switch word := fold(name); word {
	case "malformed":
		return codes.InvalidArgument
	case "badroute":
		return codes.Unimplemented
	default:
		return codeNamed(word)
	}
}
