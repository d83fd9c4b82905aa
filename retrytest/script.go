package retrytest

import (
	"context"
	"fmt"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
)

// A Step says what a server does with one request: it reads the request, waits
// for Delay, sends the answer, and then finishes, stalls or breaks off.
//
// A step that gives no answer and no fault, such as the zero Step, passes the
// request to the server's handler or service, with Delay, Header and Trailer
// applied. By default that answers "ok" over HTTP and echoes over gRPC.
type Step struct {
	// Code is the gRPC code and Status is the HTTP status. If you set only one, the other follows
	// from it. Message and Details go in the error. Over HTTP, a failure with a Code, Message or
	// Details, and no Body, gets Google's JSON error as its body.
	Code    codes.Code
	Status  int
	Message string
	Details []proto.Message

	// RetryAfter tells the client how long to wait. It is sent as a RetryInfo detail in the error,
	// and over HTTP also as Retry-After, rounded up. If it is not a whole number of seconds,
	// Retry-After-Ms is sent too.
	RetryAfter time.Duration

	// Header and Trailer are HTTP fields or gRPC metadata. A gRPC failure with
	// no Header and no Messages is a trailers-only reply.
	Header, Trailer http.Header

	// Body is the HTTP response body. gRPC ignores it.
	Body string
	// Messages are sent Interval apart, as wrapperspb.StringValue messages or as flushed pieces of
	// the HTTP body. If Code is a failure, the call fails after them. Over HTTP, unless Status is
	// set, that means a 200 that is then reset.
	Messages []string
	Interval time.Duration

	// Delay is the wait before the answer. It ends if the client leaves.
	Delay time.Duration

	// Stall holds the request open until the client leaves. Drop closes its connection. Reset
	// aborts only its stream; that needs a server from NewHTTP and a client that speaks HTTP/2, and
	// otherwise Reset acts as Drop.
	//
	// Each first sends the step's headers, status, body and messages, if it has any. Drop and Reset
	// then give those 20 ms to reach the client.
	Stall, Drop, Reset bool

	// Unread answers without reading the request's body or stream. Receive,
	// if positive, answers a gRPC stream after that many of its messages
	// rather than at their end.
	Unread  bool
	Receive int

	// AfterHandler runs the handler or service first and discards its answer, as when a write takes
	// effect and the reply is lost. AfterMessages, if positive, lets a streaming gRPC method send
	// that many messages before the step takes over.
	AfterHandler  bool
	AfterMessages int
}

// A Script is the steps for a server's requests, in order of arrival. The last
// step repeats.
type Script []Step

// A ScriptFunc chooses the step for the nth request, counting from 0, before
// its body is read. A server makes one call at a time, so the function needs no
// lock for its own state, and must not block.
type ScriptFunc func(n int, r Request) Step

func (s Script) step(n int, _ Request) Step {
	if len(s) == 0 {
		return Step{}
	}
	return s[min(n, len(s)-1)]
}

func (s Script) validate() error {
	for i, step := range s {
		if step.Status != 0 && (step.Status < 200 || step.Status > 999) {
			return fmt.Errorf("retrytest: step %d: Status %d is not a final HTTP status", i, step.Status)
		}
		if step.Stall && step.breaksOff() {
			return fmt.Errorf("retrytest: step %d: Stall can't be combined with Drop or Reset", i)
		}
	}
	return nil
}

// The mapping of google.rpc.Code. It is kept apart from package policy's so
// that a mistake there fails a test. The first entry that matches wins.
var statuses = [...]struct {
	code   codes.Code
	status int
}{
	{codes.InvalidArgument, 400}, {codes.FailedPrecondition, 400}, {codes.OutOfRange, 400},
	{codes.Unauthenticated, 401}, {codes.PermissionDenied, 403}, {codes.NotFound, 404},
	{codes.Aborted, 409}, {codes.AlreadyExists, 409}, {codes.ResourceExhausted, 429},
	{codes.Canceled, 499}, {codes.Internal, 500}, {codes.Unimplemented, 501},
	{codes.Unavailable, 503}, {codes.Unavailable, 502}, {codes.Unavailable, 529},
	{codes.DeadlineExceeded, 504}, {codes.DeadlineExceeded, 408},
}

func (s Step) code() codes.Code {
	if s.Code != codes.OK || s.Status < http.StatusBadRequest {
		return s.Code
	}
	for _, row := range statuses {
		if row.status == s.Status {
			return row.code
		}
	}
	return codes.Unknown
}

func (s Step) status() int {
	if s.Status != 0 {
		return s.Status
	}
	if s.Code == codes.OK || len(s.Messages) > 0 {
		return http.StatusOK
	}
	for _, row := range statuses {
		if row.code == s.Code {
			return row.status
		}
	}
	return http.StatusInternalServerError
}

func (s Step) breaksOff() bool { return s.Drop || s.Reset }

// answers reports whether the step takes the handler's place in any protocol.
func (s Step) answers() bool {
	return s.code() != codes.OK || len(s.Messages) > 0 || s.Stall || s.breaksOff()
}

func (s Step) sendMessages(ctx context.Context, send func(string) error) error {
	for i, message := range s.Messages {
		if i > 0 {
			if err := sleep(ctx, s.Interval); err != nil {
				return err
			}
		}
		if err := send(message); err != nil {
			return err
		}
	}
	return nil
}

// flushTime lets queued frames out before a connection is closed. HTTP/2
// servers write from another goroutine and don't say when they have.
const flushTime = 20 * time.Millisecond

func sleep(ctx context.Context, d time.Duration) error {
	if d <= 0 {
		return nil
	}
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
