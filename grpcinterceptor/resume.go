package grpcinterceptor

import (
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/protoadapt"
)

// settledAfter is how long a resumable stream must stay open for that to count as progress.
// Otherwise a stream with rare messages would use up its attempts over weeks.
const settledAfter = time.Minute

// Resume returns a call option that reopens a broken stream from where it had got to. It needs the [Stream]
// interceptor. It applies to server streams, and to bidirectional ones until they send a second request.
//
// advance is called with each message before the caller gets it. It updates req, the interceptor's
// own copy of the request, to ask for what follows that message. It returns false if the stream
// can't go on from there, as in the middle of a record; if the stream then breaks, the caller gets
// the error. advance must not use the stream, and must copy any slice or message in got that the
// caller may change.
//
// Each message resets the attempts and the backoff, and so does a minute spent open. Whatever the
// server sends at the start of every stream arrives again after each break.
//
// Resume declares the method idempotent. It applies only to streams with these request and response
// types, so it can be a default call option of the connection.
func Resume[Req, Resp protoadapt.MessageV1](advance func(req Req, got Resp) bool) grpc.CallOption {
	return resumeOption[Req, Resp]{advance: advance}
}

// resumer is a resumeOption of any types.
type resumer interface {
	takes(req message) bool
	// follow advances req, and reports whether it can be resumed from and
	// whether got was of the right type.
	follow(req message, got any) (resumable, matched bool)
}

type resumeOption[Req, Resp message] struct {
	grpc.EmptyCallOption
	advance func(Req, Resp) bool
}

func (o resumeOption[Req, Resp]) takes(req message) bool {
	_, ok := req.(Req)
	return ok && o.advance != nil
}

func (o resumeOption[Req, Resp]) follow(req message, got any) (resumable, matched bool) {
	typed, matched := got.(Resp)
	return matched && o.advance(req.(Req), typed), matched
}

// bookmark is where a resumable stream has got to.
type bookmark struct {
	// candidates are the options that take the request, the last given first.
	candidates []resumer
	request    message
	// stuck is set while the stream can't go on from request.
	stuck bool
}

// newBookmark returns nil unless a Resume option applies to first, the stream's first request.
func newBookmark(opts []grpc.CallOption, first any) *bookmark {
	var candidates []resumer
	req := asMessage(first)
	for _, opt := range slices.Backward(opts) {
		if r, ok := opt.(resumer); ok && r.takes(req) {
			candidates = append(candidates, r)
		}
	}
	if candidates == nil || req == nil {
		return nil
	}
	encoded, err := appendEncoded(nil, req)
	if err == nil {
		req, err = decode(encoded, req)
	}
	if err != nil {
		return nil // Sending it will fail and say why.
	}
	return &bookmark{candidates: candidates, request: req}
}

// advance moves past got. It reports false if no option is for got's type.
func (b *bookmark) advance(got any) bool {
	for _, r := range b.candidates {
		if resumable, matched := r.follow(b.request, got); matched {
			b.stuck = !resumable
			return true
		}
	}
	return false
}
