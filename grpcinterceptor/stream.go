package grpcinterceptor

import (
	"context"
	"errors"
	"io"
	"math"
	"sync"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// Stream returns an interceptor that retries server, client and bidirectional streams. A retry
// happens inside RecvMsg, SendMsg or Header, and sends a copy of the earlier messages again.
//
// So that no message is delivered twice, a stream is retried only until it is committed. It commits
// when the caller gets a message or the header, sends a message that is not a protocol buffer, or
// has sent more than 256 KiB. grpc.MaxRetryRPCBufferSize changes that size. Calling Context does
// not commit it. To go on after a message has been delivered, see [Resume].
//
// AttemptTimeout covers opening the stream, and the wait from the end of sending until the header
// or the first message. Once a resumed stream has delivered a message, it covers only reopening.
func Stream(opts ...Option) grpc.StreamClientInterceptor {
	i := newInterceptor(opts)
	return func(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, streamer grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
		s := &stream{request: request{interceptor: i, cc: cc, opts: opts}, desc: desc, method: method, streamer: streamer}
		s.changed.L, s.current = &s.mu, &s.first
		s.call.Begin(ctx, i.retrier, &retry.Target{
			Protocol: retry.GRPC, Host: serverOf(targetOf(cc)), Method: method, Request: s, Streaming: true,
		})
		s.ctx = s.call.Context()

		s.mu.Lock()
		defer s.unlock()
		if s.open(); s.done {
			return nil, s.err
		}
		return s, nil
	}
}

// stream is one call over a series of attempts. Whichever of the caller's
// goroutines meets an attempt's error replaces the attempt while the others wait.
type stream struct {
	request
	ctx      context.Context
	desc     *grpc.StreamDesc
	method   string
	streamer grpc.Streamer

	// Once the stream is committed these bypass the lock. Each belongs to the
	// goroutine that sends or receives.
	sendTo, receiveFrom grpc.ClientStream

	// mu guards the rest. It is never held while blocking or calling grpc-go,
	// which calls back; waits go through changed.
	mu      sync.Mutex
	changed sync.Cond
	current *attempt
	// replacing is set while one goroutine replaces the attempt. That goroutine may use call without mu.
	replacing bool
	call      retry.Call
	first     attempt

	// awaitedBy is the outer attempt that must not be repeated for now, because this call is a
	// write whose answer has begun but not ended.
	awaitedBy *layer.Attempt

	log      replayLog
	bookmark *bookmark
	sent     int
	// closed, committed, delivered and headerSeen are about the whole call.
	closed, committed, delivered, headerSeen bool

	// lifetime is made when the caller asks for Context.
	lifetime    context.Context
	endLifetime context.CancelFunc

	// done is set when the call has ended, with a nil err for success. unannounced says that the
	// caller's OnFinish options have yet to run.
	done, unannounced bool
	err               error
}

func (s *stream) Effect(method string) policy.Effect {
	if s.bookmark != nil {
		return policy.Read
	}
	return s.request.Effect(method)
}

func (s *stream) SendMsg(m any) error {
	if s.sendTo == nil {
		return s.send(m)
	}
	err := s.sendTo.SendMsg(m)
	if err == nil || errors.Is(err, io.EOF) {
		return err
	}
	s.mu.Lock()
	defer s.unlock()
	if a := s.current; a.finished {
		s.replace(a, err)
	}
	return err
}

func (s *stream) send(m any) error {
	s.mu.Lock()
	defer s.unlock()
	for {
		for !s.done && (s.replacing || s.current.sending) {
			s.changed.Wait()
		}
		if s.done {
			return s.brokenSend()
		}
		if s.bookmark = nil; s.sent == 0 && s.desc.ServerStreams && !s.committed {
			s.bookmark = newBookmark(s.opts, m)
		}
		if s.bookmark == nil && (s.delivered || s.headerSeen) {
			s.commit()
		}

		a := s.current
		var err error
		s.while(&a.sending, func() { err = a.stream.SendMsg(m) })
		switch broken := errors.Is(err, io.EOF); {
		case err == nil, broken && (s.bookmark != nil || !s.desc.ClientStreams):
			// After the only request, the caller learns of a break by receiving.
			s.record(a, m)
			return nil
		case broken:
			if !s.replaceUnanswered(a, true) {
				return err
			}
		case !a.finished:
			return err // An inner interceptor turned the message down.
		default:
			if s.replace(a, err); s.done && s.err != nil {
				return s.err
			}
		}
	}
}

// brokenSend is what grpc-go's SendMsg returns on a stream that has ended.
func (s *stream) brokenSend() error {
	if s.desc.ClientStreams {
		return io.EOF
	}
	return nil
}

// record keeps a copy of a message that a has sent, for replay. If it can't, it commits the stream.
func (s *stream) record(a *attempt, m any) {
	s.sent++
	a.sent = true
	if !s.desc.ClientStreams {
		a.closed = true
		s.timeAnswer(a)
	}
	limit := defaultReplayLimit
	if s.bookmark != nil {
		limit = math.MaxInt
	} else if opt, ok := lastOption[grpc.MaxRetryRPCBufferSizeCallOption](s.opts); ok {
		limit = opt.MaxRetryRPCBufferSize
	}
	// The engine would not repeat an upload that isn't idempotent, so it needs no copy.
	if s.committed || s.desc.ClientStreams && !s.call.Repeats(policy.FateUnknown) || !s.log.add(m, limit) {
		s.commit()
		s.sendTo = a.stream
	}
}

func (s *stream) commit() { s.committed, s.log = true, replayLog{} }

func (s *stream) CloseSend() error {
	s.mu.Lock()
	defer s.unlock()
	s.closed = true
	if a := s.current; !s.done && !s.replacing && !a.sending {
		return s.closeSend(a)
	}
	return nil // The replay will pass it on.
}

func (s *stream) closeSend(a *attempt) (err error) {
	s.while(&a.sending, func() { err = a.stream.CloseSend() })
	a.closed = true
	s.timeAnswer(a)
	return err
}

func (s *stream) RecvMsg(m any) error {
	if s.receiveFrom == nil {
		return s.receive(m)
	}
	err := s.receiveFrom.RecvMsg(m)
	if err == nil {
		return nil
	}
	s.receiveFrom = nil
	s.mu.Lock()
	s.replace(s.current, err)
	s.unlock()
	return s.receive(m)
}

func (s *stream) receive(m any) error {
	s.mu.Lock()
	defer s.unlock()
	for {
		for !s.done && (s.replacing || s.current.reading) {
			s.changed.Wait()
		}
		if s.done && s.err == nil {
			return io.EOF
		} else if s.done {
			return s.err
		}

		a := s.current
		var err error
		if a.timed {
			_, _ = s.awaitHeader(a) // RecvMsg gives any error.
			continue
		}
		s.while(&a.reading, func() { err = a.stream.RecvMsg(m) })
		if err == nil && s.desc.ServerStreams {
			err = s.checkTimeout(a)
		}
		if err == nil {
			s.deliver(a, m)
			return nil
		}
		if asMessage(m) == nil && !s.desc.ServerStreams && !a.written.trailersOnly() {
			s.commit() // m may hold part of this attempt's reply, and can't be cleared.
		}
		if s.replace(a, err); !s.done {
			reset(m)
		}
	}
}

// deliver notes that the caller is about to get m.
func (s *stream) deliver(a *attempt, m any) {
	s.delivered = true
	s.succeed(a)
	switch {
	case !s.desc.ServerStreams:
		s.replace(a, io.EOF) // That was the whole answer.
	case s.bookmark == nil || !s.bookmark.advance(m):
		s.commit()
		s.bookmark, s.receiveFrom = nil, a.stream
	}
}

func (s *stream) Header() (metadata.MD, error) {
	s.mu.Lock()
	defer s.unlock()
	for {
		for s.replacing {
			s.changed.Wait()
		}
		a := s.current
		if a.stream == nil {
			return nil, nil
		}
		header, err := s.awaitHeader(a)
		switch {
		case s.replacing || a != s.current:
		case header != nil && !s.committed && s.checkTimeout(a) != nil:
			s.replace(a, s.checkTimeout(a))
		case header != nil:
			// Another attempt's messages might not fit this header.
			if s.headerSeen = true; s.bookmark == nil {
				s.commit()
			}
			return header, err
		case !s.replaceUnanswered(a, false):
			return nil, err
		}
	}
}

func (s *stream) Trailer() metadata.MD {
	s.mu.Lock()
	last := s.current.stream
	s.mu.Unlock()
	if last == nil {
		return nil
	}
	return last.Trailer()
}

// Context does not commit the stream. While there may be another attempt, the
// result has the current one's peer and ends with the last one.
func (s *stream) Context() context.Context {
	s.mu.Lock()
	inner, last := s.current.stream, s.done || s.committed
	if s.lifetime == nil && (!last || inner == nil) {
		if s.lifetime, s.endLifetime = context.WithCancel(s.ctx); s.done {
			s.endLifetime()
		}
	}
	ctx := s.lifetime
	s.mu.Unlock()

	if inner == nil {
		return ctx
	} else if last {
		return inner.Context()
	}
	if p, ok := peer.FromContext(inner.Context()); ok {
		return peer.NewContext(ctx, p)
	}
	return ctx
}
