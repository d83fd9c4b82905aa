package grpcinterceptor

import (
	"cmp"
	"context"
	"errors"
	"io"
	"math"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/policy"
)

// attempt is one grpc-go stream, opened for one try at a call. stream.mu guards it, and is held on
// entry to every method in this file.
type attempt struct {
	// stream is nil if it could not be opened.
	stream grpc.ClientStream
	ctx    context.Context
	cancel context.CancelFunc
	// openedAt is set only if the stream may be resumed.
	openedAt time.Time

	// grpc-go may write to written until the attempt ends. seen is a copy taken after that, which
	// is safe to read.
	written, seen evidence
	finished      bool
	finishErr     error
	// replayErr is why the sent messages could not be sent again.
	replayErr error
	// stopAfterFunc is set if the attempt ended while nobody was there to replace it.
	stopAfterFunc func() bool

	sending, reading bool
	sent, closed     bool
	succeeded        bool
	// late says that we failed the attempt ourselves, so grpc-go may not have ended it yet.
	late bool

	// timed says that the attempt timeout applies to the wait for an answer, and running says that
	// it is counting now. awaiting is how many goroutines are waiting for the header.
	timed, running bool
	awaiting       int
	pause          func(bool)
}

func (a *attempt) inUse() bool { return a.sending || a.reading || a.awaiting > 0 }

// unlocked runs f, which may block, without mu.
func (s *stream) unlocked(f func()) {
	s.mu.Unlock()
	defer s.mu.Lock()
	f()
}

// while runs f without mu, and sets *busy meanwhile so that other goroutines can wait for it.
func (s *stream) while(busy *bool, f func()) {
	*busy = true
	defer func() {
		*busy = false
		s.changed.Broadcast()
	}()
	s.unlocked(f)
}

// unlock releases mu, ends a stream that its caller has left, and runs the
// caller's OnFinish options when they are due.
func (s *stream) unlock() {
	if a := s.current; a.finishErr != nil && !s.done && !s.replacing && !a.inUse() {
		if s.ctx.Err() != nil || isClosed(s.cc) {
			s.commit()
			s.replace(a, a.finishErr)
		} else if a.stopAfterFunc == nil {
			a.stopAfterFunc = context.AfterFunc(s.ctx, func() {
				s.mu.Lock()
				s.unlock()
			})
		}
	}
	due := s.unannounced
	s.unannounced = false
	s.mu.Unlock()
	if due {
		announce(s.opts, s.err)
	}
}

// open makes attempts until one is open or the call has ended.
func (s *stream) open() {
	s.replacing = true
	defer func() {
		s.replacing = false
		s.changed.Broadcast()
	}()
	s.guarded(s.makeAttempts)
}

// guarded ends the call if a hook or a later interceptor panics in f.
func (s *stream) guarded(f func()) {
	returned := false
	defer func() {
		if returned || s.done {
			return
		}
		if cancel := s.current.cancel; cancel != nil {
			cancel()
		}
		s.end(status.Error(codes.Internal, "grpcinterceptor: a hook or an interceptor panicked"))
	}()
	f()
	returned = true
}

func (s *stream) makeAttempts() {
	for {
		var ctx context.Context
		var err error
		if s.unlocked(func() { ctx, err = s.call.Next() }); err != nil {
			s.end(err)
			return
		}
		a := &s.first
		if a.ctx != nil {
			a = &attempt{}
		}
		s.current = a
		if err = s.dial(ctx, a); err == nil {
			s.start(a)
			return
		}
		s.release(a)
		if err = s.call.Fail(a.seen.describe(err, s.cc)); err != nil {
			s.end(err)
			return
		}
	}
}

func (s *stream) dial(ctx context.Context, a *attempt) (err error) {
	_, mask := s.call.FieldMask()
	a.ctx, a.cancel = context.WithCancel(withMetadata(ctx, s.call.Previous(), mask))
	// grpc-go also calls this when the context ends or the connection is closed,
	// so an abandoned stream needs no goroutine of ours.
	opts := a.written.options(s.opts, grpc.OnFinish(func(err error) {
		s.mu.Lock()
		defer s.unlock()
		a.written.finish(err)
		a.finished, a.finishErr = true, err
	}))
	var opened grpc.ClientStream
	if s.unlocked(func() { opened, err = s.streamer(a.ctx, s.desc, s.cc, s.method, opts...) }); err == nil {
		a.stream = opened
	}
	return err
}

// start sends an attempt that has just opened everything that the caller has sent so far.
func (s *stream) start(a *attempt) {
	s.interceptor.engine.Opened(&s.call)
	if a.pause = s.call.KeepAlive(math.MaxInt64); a.pause != nil {
		a.pause(true)
		// A resumed stream has answered before, and may have nothing new to say.
		a.timed = !s.delivered
	}
	if _, ok := lastOption[resumer](s.opts); ok {
		a.openedAt = s.call.Now()
	}
	if s.sent == 0 && !s.closed {
		return
	}
	log := s.log
	a.sending = true
	if !s.desc.ClientStreams {
		s.replay(a, log)
		return
	}
	// Flow control may hold the messages up until the server's answers are read.
	go func() {
		s.mu.Lock()
		defer s.unlock()
		s.replay(a, log)
	}()
}

func (s *stream) replay(a *attempt, log replayLog) {
	var err error
	sent := false
	s.while(&a.sending, func() {
		err = log.each(func(m message) error {
			err := a.stream.SendMsg(m)
			sent = sent || err == nil
			return err
		})
	})
	a.sent, a.closed = sent, !s.desc.ClientStreams
	switch {
	case err == nil && s.closed:
		_ = s.closeSend(a) // A failure shows in RecvMsg.
	case err != nil && !errors.Is(err, io.EOF):
		// The stream must not go on with a message missing.
		a.replayErr = err
		a.cancel()
	}
}

// awaitHeader waits, under the attempt timeout, for the server to start its answer.
func (s *stream) awaitHeader(a *attempt) (header metadata.MD, err error) {
	a.awaiting++
	s.timeAnswer(a)
	s.unlocked(func() { header, err = a.stream.Header() })
	a.awaiting--
	a.timed = false
	s.timeAnswer(a)
	s.changed.Broadcast()
	return header, err
}

// timeAnswer runs the attempt timeout only while the server owes an answer: the
// caller has sent everything and is waiting, and nothing has come.
func (s *stream) timeAnswer(a *attempt) {
	run := a.timed && a.closed && a.awaiting > 0
	if run == a.running || a != s.current || s.replacing || s.done {
		return
	}
	a.running = run
	a.pause(!run)
}

// checkTimeout returns an error if the attempt timed out just as its answer
// began. The rest of that answer is lost, so the caller must get none of it.
func (s *stream) checkTimeout(a *attempt) error {
	if a.pause == nil || a.succeeded || a != s.current || s.replacing || s.call.Answered() {
		return nil
	}
	a.late = true
	return status.FromContextError(context.DeadlineExceeded).Err()
}

func (s *stream) succeed(a *attempt) {
	if !a.succeeded {
		a.succeeded = true
		if outer := layer.Of(s.ctx).Enclosing(); outer != nil && s.awaitedBy == nil && !s.call.Repeats(policy.FateUnknown) {
			s.awaitedBy = outer
			outer.AddUnrepeatable(1, false)
		}
		s.call.Succeed()
	}
}

// settle releases the outer attempt, once the write has ended. If it failed, the engine decides
// whether that attempt may be repeated.
func (s *stream) settle() {
	s.awaitedBy.AddUnrepeatable(-1, false)
	s.awaitedBy = nil
}

// replaceUnanswered is for SendMsg, which found the attempt broken, and for Header, which found no header.
// It gets the attempt's status if it safely can, and reports whether a new attempt has replaced a.
func (s *stream) replaceUnanswered(a *attempt, broken bool) bool {
	var header metadata.MD
	if broken && !s.committed {
		header, _ = s.awaitHeader(a)
	}
	for a == s.current && !s.committed && (a.reading || a.awaiting > 0) {
		s.changed.Wait()
	}
	// The status decides on a retry, and only RecvMsg returns it. Call that only if there was no
	// header, as otherwise it could take a message that belongs to the caller.
	broken = broken || a.finished || a.ctx.Err() != nil
	if broken && header == nil && a == s.current && !s.replacing && !s.committed {
		var err error
		s.while(&a.reading, func() { err = a.stream.RecvMsg(&emptypb.Empty{}) })
		s.replace(a, cmp.Or(err, status.Error(codes.Internal, "an inner interceptor gave a message on a stream that had ended")))
	}
	for s.replacing {
		s.changed.Wait()
	}
	if a == s.current {
		s.commit()
	}
	return a != s.current
}

// replace ends the call with a's error or opens the next attempt, unless
// another goroutine has got there first.
func (s *stream) replace(a *attempt, err error) {
	if a != s.current || s.replacing || s.done {
		return
	}
	s.replacing = true
	s.release(a)
	s.replacing = false
	s.guarded(func() { s.conclude(a, err) })
}

func (s *stream) conclude(a *attempt, err error) {
	switch err = cmp.Or(a.replayErr, err); {
	case err == io.EOF, a.succeeded && !s.desc.ServerStreams: //nolint:errorlint // Only the bare value means success.
		s.succeed(a)
		s.settle()
		s.end(nil)
	case s.delivered && s.ctx.Err() != nil:
		s.end(err) // Cancelling is the normal way to end an endless stream, so it is not a give-up.
	default:
		s.settle()
		if err = s.fail(a, err); err != nil {
			s.end(err)
		} else {
			s.open()
		}
	}
}

// fail returns nil if the engine wants another attempt.
func (s *stream) fail(a *attempt, err error) error {
	f := a.seen.describe(err, s.cc)
	if s.delivered || a.sent && s.desc.ClientStreams {
		f.Fate, f.Answered = policy.FateUnknown, f.Answered && !s.delivered
	}
	if b := s.bookmark; b != nil {
		if a.succeeded || f.Code == codes.Unavailable && s.call.Now().Sub(a.openedAt) >= settledAfter {
			s.call.Resume(s.ctx)
		}
		if s.sent > 0 {
			if s.log = (replayLog{}); b.stuck || !s.log.add(b.request, math.MaxInt) {
				s.commit()
			}
		}
	}
	if s.committed {
		s.call.Commit()
	}
	return s.call.Fail(f)
}

// release ends an attempt and copies its evidence. It first waits for goroutines that are using the
// attempt, since a message on its way in or out may still commit the stream.
func (s *stream) release(a *attempt) {
	interrupted := a.ctx.Err() != nil && !a.late
	if a.stopAfterFunc != nil {
		a.stopAfterFunc()
	}
	a.cancel()
	for a.inUse() {
		s.changed.Wait()
	}
	// Otherwise grpc-go is still running the attempt, and may yet write to it.
	if a.finished || interrupted {
		a.seen = a.written
	}
}

// end ends the call, whose last attempt has been released.
func (s *stream) end(err error) {
	s.done, s.unannounced, s.err = true, true, err
	s.commit()
	s.current.seen.report(s.opts)
	s.call.End()
	if s.endLifetime != nil {
		s.endLifetime()
	}
	s.changed.Broadcast()
}
