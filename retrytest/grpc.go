package retrytest

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	statuspb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/wrapperspb"
)

// These are methods of the echo service, which a gRPC server runs by default. For each kind of call
// there is one whose name counts as a read, and one whose name counts as a write. They send and
// receive wrapperspb.StringValue messages.
//
// Any other name works too. A method with "Upload" in its name answers once, with the values that
// it received joined by commas. The rest echo each message.
const (
	GetMethod        = "/retrytest.Echo/GetItem"       // unary
	CreateMethod     = "/retrytest.Echo/CreateItem"    // unary
	ListMethod       = "/retrytest.Echo/ListItems"     // server stream
	RunMethod        = "/retrytest.Echo/RunJob"        // server stream
	GetUploadsMethod = "/retrytest.Echo/GetUploads"    // client stream
	UploadMethod     = "/retrytest.Echo/UploadItems"   // client stream
	SearchMethod     = "/retrytest.Echo/SearchItems"   // bidirectional
	ChatMethod       = "/retrytest.Echo/ChatAboutItem" // bidirectional
)

// NewGRPC starts a gRPC server that is closed when the test ends.
func NewGRPC(t TB, opts ...Option) *Server {
	t.Helper()
	return startForTest(t, opts, useGRPC)
}

// StartGRPC starts a gRPC server that the caller must close.
func StartGRPC(opts ...Option) (*Server, error) { return start(opts, useGRPC) }

func useGRPC(s *Server, set settings) error {
	if set.handler != nil {
		return errors.New("retrytest: Handler needs an HTTP server")
	}
	server := grpc.NewServer(append([]grpc.ServerOption{
		grpc.ChainUnaryInterceptor(s.serveUnary),
		grpc.ChainStreamInterceptor(s.serveStream),
		grpc.UnknownServiceHandler(echo),
		grpc.WaitForHandlers(true),
	}, set.grpcOptions...)...)
	if set.register != nil {
		set.register(server)
	}
	s.serve, s.shutdown = server.Serve, server.Stop
	return nil
}

// echo uses BytesValue, which has StringValue's encoding and accepts any bytes.
func echo(_ any, stream grpc.ServerStream) error {
	method, _ := grpc.MethodFromServerStream(stream)
	if !strings.Contains(path.Base(method), "Upload") {
		return receive(stream, 0, func(m *wrapperspb.BytesValue) error { return stream.SendMsg(m) })
	}
	var values [][]byte
	err := receive(stream, 0, func(m *wrapperspb.BytesValue) error {
		values = append(values, m.GetValue())
		return nil
	})
	if err != nil {
		return err
	}
	return stream.SendMsg(wrapperspb.Bytes(bytes.Join(values, []byte(","))))
}

// receive reads limit messages, or all of them if limit is not positive.
func receive(stream grpc.ServerStream, limit int, each func(*wrapperspb.BytesValue) error) error {
	for n := 0; limit <= 0 || n < limit; n++ {
		m := &wrapperspb.BytesValue{}
		if err := stream.RecvMsg(m); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		if err := each(m); err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) arriveGRPC(ctx context.Context, method string) *exchange {
	r := Request{Proto: "HTTP/2.0", Method: http.MethodPost, Path: method, Header: http.Header{}}
	md, _ := metadata.FromIncomingContext(ctx)
	for key, values := range md {
		r.Header[http.CanonicalHeaderKey(key)] = values
	}
	if p, ok := peer.FromContext(ctx); ok {
		r.RemoteAddr = p.Addr.String()
	}
	if deadline, ok := ctx.Deadline(); ok {
		r.Timeout = time.Until(deadline)
	}
	return s.log.arrive(r)
}

func (s *Server) serveUnary(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	e := s.arriveGRPC(ctx, info.FullMethod)
	e.recordMessage(req)
	if e.answers() && e.AfterHandler {
		_, _ = handler(ctx, req)
	}
	if err := e.beginGRPC(ctx); err != nil {
		return nil, err
	}
	if !e.answers() {
		return handler(ctx, req)
	}
	var reply *wrapperspb.StringValue
	err := s.answerGRPC(ctx, e, func(text string) error {
		reply = wrapperspb.String(text)
		return nil
	})
	return reply, err
}

func (s *Server) serveStream(service any, raw grpc.ServerStream, info *grpc.StreamServerInfo, handler grpc.StreamHandler) error {
	ctx := raw.Context()
	e := s.arriveGRPC(ctx, info.FullMethod)
	stream := recordedStream{raw, e}
	switch {
	case !e.answers(): // the handler reads for itself
	case e.AfterHandler || e.AfterMessages > 0:
		e.setMetadata(ctx) // before the handler's first message sends the header
		_ = handler(service, &cutStream{ServerStream: stream, left: e.AfterMessages})
	case !e.Unread:
		if err := receive(stream, e.Receive, func(*wrapperspb.BytesValue) error { return nil }); err != nil {
			return err
		}
	}
	if err := e.beginGRPC(ctx); err != nil {
		return err
	}
	if !e.answers() {
		return handler(service, stream)
	}
	return s.answerGRPC(ctx, e, func(text string) error { return stream.SendMsg(wrapperspb.String(text)) })
}

func (e *exchange) beginGRPC(ctx context.Context) error {
	if err := sleep(ctx, e.Delay); err != nil {
		return status.FromContextError(err).Err()
	}
	e.setMetadata(ctx)
	return nil
}

func (e *exchange) setMetadata(ctx context.Context) {
	if e.metadataSet {
		return
	}
	e.metadataSet = true
	// These fail only if the call is over or the handler has sent its header.
	_ = grpc.SetHeader(ctx, toMetadata(e.Header))
	_ = grpc.SetTrailer(ctx, toMetadata(e.Trailer))
}

func toMetadata(h http.Header) metadata.MD {
	md := metadata.MD{}
	for key, values := range h {
		md.Append(key, values...)
	}
	return md
}

func (s *Server) answerGRPC(ctx context.Context, e *exchange, send func(string) error) error {
	if err := e.sendMessages(ctx, send); err != nil {
		return err
	}
	if !e.Stall && !e.breaksOff() {
		failure, err := e.rpcStatus()
		if err != nil {
			return err
		}
		return status.ErrorProto(failure)
	}
	if len(e.Header) > 0 {
		_ = grpc.SendHeader(ctx, nil) // fails if a message has sent it
	}
	if e.breaksOff() {
		if len(e.Header) > 0 || len(e.Messages) > 0 || e.AfterMessages > 0 {
			_ = sleep(ctx, flushTime)
		}
		s.drop(e.remoteAddr)
	}
	<-ctx.Done()
	return status.FromContextError(ctx.Err()).Err()
}

func (s Step) rpcStatus() (*statuspb.Status, error) {
	failure := status.New(s.code(), cmp.Or(s.Message, "scripted failure")).Proto()
	details := slices.Clip(s.Details)
	if s.RetryAfter > 0 {
		details = append(details, &errdetails.RetryInfo{RetryDelay: durationpb.New(s.RetryAfter)})
	}
	for _, detail := range details {
		packed, err := anypb.New(detail)
		if err != nil {
			return nil, fmt.Errorf("retrytest: Details: %w", err)
		}
		failure.Details = append(failure.Details, packed)
	}
	return failure, nil
}

type recordedStream struct {
	grpc.ServerStream
	exchange *exchange
}

func (s recordedStream) RecvMsg(m any) error {
	err := s.ServerStream.RecvMsg(m)
	if err == nil {
		s.exchange.recordMessage(m)
	}
	return err
}

// cutStream sends a handler's first messages and discards the rest. It returns an error for the
// last one that it sends, so that the handler stops.
type cutStream struct {
	grpc.ServerStream
	left int
}

func (s *cutStream) SendMsg(m any) error {
	if s.left <= 0 {
		return nil
	}
	s.left--
	if err := s.ServerStream.SendMsg(m); err != nil || s.left > 0 {
		return err
	}
	return io.ErrClosedPipe
}
