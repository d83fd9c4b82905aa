package httptransport

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"maps"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/retry/retry/policy"
)

const (
	// rpcPeekTime is how long to wait after a reply's header for a status that has no message
	// before it. A server sends such a status with the header, so a short wait is enough, and an
	// idle stream is hardly delayed.
	rpcPeekTime = 50 * time.Millisecond
	// A gRPC-Web trailer is a frame with this flag. A frame's header is its flags and length.
	trailerFlag, frameHeaderSize = 0x80, 5
)

// inspectRPC returns the failure, if any, that a gRPC or gRPC-Web server has sent
// as a 200 with no message.
func (x *exchange) inspectRPC(ctx context.Context, seen *preview) *policy.Failure {
	if x.req.Method != http.MethodPost || !strings.HasPrefix(field(x.resp, "Content-Type"), "application/grpc") {
		return nil
	}
	fields, trailersOnly := x.resp.Header, field(x.resp, "Grpc-Status") != ""
	*seen = x.peek(ctx, peekLimit{maxPeek, rpcPeekTime, func(head []byte) bool { return len(head) > 0 && head[0] != trailerFlag }})
	if !trailersOnly {
		if !seen.whole {
			return nil
		}
		if fields = x.resp.Trailer; len(seen.head) > 0 {
			fields = readTrailerFrame(seen.head)
		}
	}
	code, err := strconv.ParseUint(strings.TrimSpace(fields.Get("Grpc-Status")), 10, 31)
	if err != nil || codes.Code(code) == codes.OK {
		return nil
	}

	answer, trailer := &statuspb.Status{}, metadata.MD{}
	details, _ := base64.RawStdEncoding.DecodeString(strings.TrimRight(fields.Get("Grpc-Status-Details-Bin"), "="))
	_ = proto.Unmarshal(details, answer) // Details that can't be read state nothing.
	message, _ := url.PathUnescape(fields.Get("Grpc-Message"))
	answer.Code, answer.Message = int32(code), cmp.Or(message, answer.GetMessage())
	for _, header := range [...]http.Header{x.resp.Header, fields} {
		for name, values := range header {
			trailer.Set(name, values...)
		}
	}
	failure := policy.FromGRPC(status.ErrorProto(answer), trailer)
	if !trailersOnly {
		failure.Fate, failure.Answered = policy.FateUnknown, false // The handler had begun to answer.
	}
	return &failure
}

// readTrailerFrame returns nil unless body is one gRPC-Web trailer.
func readTrailerFrame(body []byte) http.Header {
	if len(body) < frameHeaderSize || body[0] != trailerFlag || int64(binary.BigEndian.Uint32(body[1:])) != int64(len(body)-frameHeaderSize) {
		return nil
	}
	fields := http.Header{}
	for line := range strings.Lines(string(body[frameHeaderSize:])) {
		name, value, _ := strings.Cut(line, ":")
		fields.Add(name, strings.TrimSpace(value))
	}
	return fields
}

// updateTimeout lowers the timeout in an RPC's header to the time that is left, after earlier
// attempts and waits.
func updateTimeout(out *http.Request) {
	deadline, ok := out.Context().Deadline()
	if !ok {
		return
	}
	const mostDigits = 99_999_999 // gRPC allows eight.
	for _, header := range [...]struct{ name, unit string }{{"Connect-Timeout-Ms", ""}, {"Grpc-Timeout", "m"}} {
		name, unit := header.name, header.unit
		if len(out.Header[name]) == 0 {
			continue
		}
		if left := max(time.Until(deadline).Milliseconds(), 1); left <= mostDigits && float64(left) < statedMillis(out.Header[name][0], unit) {
			out.Header = maps.Clone(out.Header)
			out.Header[name] = []string{strconv.FormatInt(left, 10) + unit}
		}
	}
}

// statedMillis reads Connect's timeout, or if unit is set gRPC's, which ends in a unit.
func statedMillis(value, unit string) float64 {
	scale := 1.0
	if unit != "" && value != "" {
		last := len(value) - 1
		value, scale = value[:last], map[byte]float64{'H': 3600e3, 'M': 60e3, 'S': 1e3, 'm': 1, 'u': 1e-3, 'n': 1e-6}[value[last]]
	}
	n, _ := strconv.ParseFloat(value, 64)
	return n * scale
}
