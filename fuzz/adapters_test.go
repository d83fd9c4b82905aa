package fuzz_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

// base answers each request itself, and keeps it.
type base struct {
	answer func(n int) *http.Response
	sent   []*http.Request
}

func (b *base) RoundTrip(req *http.Request) (*http.Response, error) {
	b.sent = append(b.sent, req)
	resp := b.answer(len(b.sent) - 1)
	resp.Request = req
	return resp, nil
}

func response(code int, header http.Header, body io.Reader) *http.Response {
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(body), ContentLength: -1}
}

func unavailable(int) *http.Response {
	return response(http.StatusServiceUnavailable, http.Header{}, http.NoBody)
}

func neverWaiting(t *testing.T) *retry.Retrier {
	r, err := retry.New(retrytest.Config())
	require.NoError(t, err)
	return r
}

// send returns the body that the caller reads, and the error that ends it.
func send(ctx context.Context, t *testing.T, b *base, verb, path string, header http.Header) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, verb, "http://api.test"+path, nil)
	require.NoError(t, err)
	req.Header = header
	resp, err := httptransport.New(b, httptransport.WithRetrier(neverWaiting(t))).RoundTrip(req)
	require.NoError(t, err)
	defer func() { require.NoError(t, resp.Body.Close()) }()
	return io.ReadAll(resp.Body)
}

// FuzzPreviousAttempts serves a request that says how many attempts came before it,
// by calling a server that is down.
func FuzzPreviousAttempts(f *testing.F) {
	for _, value := range []string{"", "0", "1", " 6 ", "007", "-1", "1, 2", "65536", "99999999999999999999", "1\r\nX: y"} {
		f.Add(value)
	}
	const name = "Grpc-Previous-Rpc-Attempts"
	isRetry, isNot := regexp.MustCompile(`^ *0*[1-9]\d* *$`), regexp.MustCompile(`^[^1-9]*$|^[-a-z]`)
	f.Fuzz(func(t *testing.T, value string) {
		below, req := &base{answer: unavailable}, httptest.NewRequest(http.MethodGet, "/", nil)
		req.Header[name] = []string{value}
		httptransport.Handler(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			_, _ = send(r.Context(), t, below, http.MethodGet, "/", http.Header{})
		})).ServeHTTP(httptest.NewRecorder(), req)
		var overHTTP, overGRPC []string
		for _, sent := range below.sent {
			overHTTP = append(overHTTP, sent.Header.Get(name))
		}

		serving := metadata.NewIncomingContext(t.Context(), metadata.Pairs(name, value))
		_ = grpcinterceptor.Unary(grpcinterceptor.WithRetrier(neverWaiting(t)))(serving, retrytest.GetMethod, nil, nil, nil,
			func(ctx context.Context, _ string, _, _ any, _ *grpc.ClientConn, _ ...grpc.CallOption) error {
				sent, _ := metadata.FromOutgoingContext(ctx)
				overGRPC = append(overGRPC, strings.Join(sent.Get(name), ","))
				return status.Error(codes.Unavailable, "down")
			})

		require.Equal(t, overHTTP, overGRPC)
		switch {
		case isRetry.MatchString(value):
			require.Len(t, overHTTP, 1)
		case isNot.MatchString(value), len(overHTTP) > 1:
			require.Equal(t, []string{"", "1", "2", "3", "4", "5", "6"}, overHTTP)
			return
		}
		require.Regexp(t, `^[1-9]\d{0,4}$`, overHTTP[0], "only a small number is passed on")
	})
}

// FuzzContentRange resumes a download from a server that sends the bytes from
// the first number in its Content-Range.
func FuzzContentRange(f *testing.F) {
	const content, right = "0123456789", "bytes 5-9/10"
	for _, value := range []string{right, "Bytes 5-9/*", "bytes 5-7/10", "bytes 4-9/10", "bytes 5-9/11", "bytes */10", "bytes 5-9223372036854775807/*", ""} {
		f.Add(value, true)
		f.Add(value, false)
	}
	number := regexp.MustCompile(`\d+`)
	f.Fuzz(func(t *testing.T, value string, sized bool) {
		from, _ := strconv.Atoi(number.FindString(value))
		server := &base{answer: func(n int) *http.Response {
			header := http.Header{"Etag": {`"1"`}, "Accept-Ranges": {"bytes"}}
			if n > 0 {
				header.Set("Content-Range", value)
				return response(http.StatusPartialContent, header, strings.NewReader(content[min(from, len(content)):]))
			}
			resp := response(http.StatusOK, header, io.MultiReader(strings.NewReader(content[:5]), iotest.ErrReader(io.ErrUnexpectedEOF)))
			if sized {
				resp.ContentLength = int64(len(content))
			}
			return resp
		}}
		got, err := send(t.Context(), t, server, http.MethodGet, "/file", http.Header{})
		require.True(t, strings.HasPrefix(content, string(got)), "read %q", got)
		if value == right {
			require.NoError(t, err)
		}
		if err == nil && sized {
			require.Equal(t, content, string(got))
		}
	})
}

// FuzzRPCTrailer answers a gRPC-Web call with a frame.
func FuzzRPCTrailer(f *testing.F) {
	const trailerFlag, down = 0x80, "grpc-status: 14\r\n"
	for _, fields := range []string{down, "grpc-status:0", "grpc-status: 8\r\ngrpc-message: %zz\r\ngrpc-status-details-bin: CAg=\r\ngrpc-retry-pushback-ms: 1", ":\n"} {
		f.Add(byte(trailerFlag), int8(0), fields)
	}
	f.Add(byte(0), int8(0), down)
	f.Add(byte(trailerFlag), int8(1), down)
	f.Fuzz(func(t *testing.T, flag byte, wrongBy int8, fields string) {
		frame := append(binary.BigEndian.AppendUint32([]byte{flag}, uint32(len(fields)+int(wrongBy))), fields...)
		attempts := func(method string) (n int) {
			synctest.Test(t, func(t *testing.T) {
				header := func() http.Header { return http.Header{"Content-Type": {"application/grpc-web+proto"}} }
				server := &base{answer: func(int) *http.Response { return response(http.StatusOK, header(), bytes.NewReader(frame)) }}
				got, err := send(t.Context(), t, server, http.MethodPost, method, header())
				require.NoError(t, err)
				require.Equal(t, frame, got, "the caller reads what was sent")
				n = len(server.sent)
			})
			return n
		}
		require.Equal(t, 1, attempts(retrytest.CreateMethod), "no trailer proves that a write did not run")
		switch reads := attempts(retrytest.GetMethod); {
		case flag != trailerFlag || wrongBy != 0 || !strings.Contains(strings.ToLower(fields), "grpc-status"):
			require.Equal(t, 1, reads)
		case fields == down:
			require.Equal(t, 7, reads)
		}
	})
}

// FuzzRPCTimeout checks that a retry never tells its server of more time than the caller did, or has.
func FuzzRPCTimeout(f *testing.F) {
	for _, value := range []string{"2H", "7200000m", "1S", "5n", "7200000", "", "m", "-1S", "NaNS", "1e9S"} {
		f.Add(value)
	}
	wellFormed := regexp.MustCompile(`^(\d{1,8})([HMSmun])$`)
	millis := map[string]float64{"H": 3600e3, "M": 60e3, "S": 1e3, "m": 1, "u": 1e-3, "n": 1e-6}
	f.Fuzz(func(t *testing.T, value string) {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			server, header := &base{answer: unavailable}, http.Header{"Grpc-Timeout": {value}}
			_, err := send(ctx, t, server, http.MethodGet, "/", header)
			require.NoError(t, err)
			require.Equal(t, []string{value}, header["Grpc-Timeout"], "the caller's header is left alone")

			want := []string{value, "3600000m"}
			if parts := wellFormed.FindStringSubmatch(value); parts != nil {
				if n, _ := strconv.ParseFloat(parts[1], 64); n*millis[parts[2]] > millis["H"] {
					want = want[1:]
				} else {
					want = want[:1]
				}
			}
			require.Contains(t, want, server.sent[1].Header.Get("Grpc-Timeout"))
		})
	})
}

// FuzzHandlersMessage has a gRPC handler fail a write in the words of grpc-go's own errors.
func FuzzHandlersMessage(f *testing.F) {
	for _, message := range []string{
		"stream terminated by RST_STREAM with error code: REFUSED_STREAM", "the connection is draining", "produced zero addresses",
		`transport: per-RPC creds failed due to error: Post "https://auth.test/token": EOF`, "oauth2: cannot fetch token: 503",
	} {
		f.Add(message)
	}
	f.Fuzz(func(t *testing.T, message string) {
		synctest.Test(t, func(t *testing.T) {
			server := retrytest.NewGRPC(t, retrytest.Step{Code: codes.Unavailable, Message: message})
			conn, err := server.Dial(grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()))
			require.NoError(t, err)
			err = conn.Invoke(t.Context(), retrytest.CreateMethod, wrapperspb.String("order"), new(wrapperspb.StringValue))
			require.Equal(t, codes.Unavailable, status.Code(err))
			require.Equal(t, 1, server.Count())
		})
	})
}
