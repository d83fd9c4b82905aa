package soak_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/httptransport"
)

// wire watches attempts as they leave the library.
type wire struct {
	ledger []entry
	// open counts the response bodies and streams that have not been ended.
	open atomic.Int64

	mu               sync.Mutex
	sent             [hostCount]int64
	flying, peak     int
	recent           []time.Time // the attempts of the last second
	busiestPerSecond int
}

type callKey struct{}

func (w *wire) depart(ctx context.Context) (land func()) {
	c, now := ctx.Value(callKey{}).(call), time.Now()
	w.ledger[c.id].sent.Add(1)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent[c.host]++
	w.flying++
	for len(w.recent) > 0 && now.Sub(w.recent[0]) >= time.Second {
		w.recent = w.recent[1:]
	}
	w.recent = append(w.recent, now)
	w.peak, w.busiestPerSecond = max(w.peak, w.flying), max(w.busiestPerSecond, len(w.recent))
	return func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.flying--
	}
}

type wiredTransport struct {
	*http.Transport
	wire *wire
}

func (t wiredTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	defer t.wire.depart(req.Context())()
	resp, err := t.Transport.RoundTrip(req)
	if err == nil {
		t.wire.open.Add(1)
		body := resp.Body
		resp.Body = wiredBody{body, sync.OnceValue(func() error {
			t.wire.open.Add(-1)
			return body.Close()
		})}
	}
	return resp, err
}

type wiredBody struct {
	io.Reader
	close func() error
}

func (b wiredBody) Close() error { return b.close() }

func (w *wire) unary(ctx context.Context, method string, req, reply any, cc *grpc.ClientConn, next grpc.UnaryInvoker, opts ...grpc.CallOption) error {
	defer w.depart(ctx)()
	return next(ctx, method, req, reply, cc, opts...)
}

func (w *wire) stream(ctx context.Context, desc *grpc.StreamDesc, cc *grpc.ClientConn, method string, next grpc.Streamer, opts ...grpc.CallOption) (grpc.ClientStream, error) {
	defer w.depart(ctx)()
	w.open.Add(1)
	finish := sync.OnceFunc(func() { w.open.Add(-1) })
	return next(ctx, desc, cc, method, append(opts, grpc.OnFinish(func(error) { finish() }))...)
}

// client makes a call and returns its answer.
type client func(context.Context, call) (string, error)

// dial returns a client for s, and a function that closes it.
func dial(t *testing.T, s *server, r *retry.Retrier, w *wire) (client, func()) {
	switch s.host {
	case funcHost:
		return func(ctx context.Context, c call) (string, error) {
			do := retry.DoValue[string]
			if c.shape > 0 {
				do = retry.DoHedged[string]
			}
			return do(ctx, func(ctx context.Context) (string, error) {
				defer w.depart(ctx)()
				return s.serveFunc(ctx, c.id)
			}, retry.Using(r), retry.Key(s.host.String()))
		}, func() {}
	case http1Host, http2Host:
		base := &http.Transport{DialContext: s.network.DialContext, Protocols: protocols(s.host), MaxIdleConnsPerHost: inFlight}
		h := &http.Client{Transport: httptransport.New(wiredTransport{base, w}, httptransport.WithRetrier(r))}
		return func(ctx context.Context, c call) (string, error) { return fetch(ctx, h, c) }, h.CloseIdleConnections
	}
	cc, err := grpc.NewClient("passthrough:///"+s.host.String()+":80",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) {
			return s.network.DialContext(ctx, "tcp", address)
		}),
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(r)), w.unary),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(grpcinterceptor.WithRetrier(r)), w.stream))
	require.NoError(t, err)
	return func(ctx context.Context, c call) (string, error) { return invoke(ctx, cc, c) }, func() { _ = cc.Close() }
}

// errCut marks an answer that broke off after some of it had been delivered.
var errCut = errors.New("cut short")

func fetch(ctx context.Context, h *http.Client, c call) (string, error) {
	verb, body := http.MethodPost, io.Reader(strings.NewReader(answer(c.id)))
	switch {
	case c.class == read, c.class == onceWrite && c.shape == 1:
		verb, body = http.MethodGet, nil
	case c.shape == 0:
		body = io.MultiReader(body) // This one can be read only once.
	}
	req, err := http.NewRequestWithContext(ctx, verb, "http://"+c.host.String()+"/v1/items/"+strconv.Itoa(c.id), body)
	if err != nil {
		return "", err
	}
	req.Header.Set(idHeader, strconv.Itoa(c.id))
	req.Header.Set("Authorization", "tenant "+strconv.Itoa(c.tenant))
	resp, err := h.Do(req)
	if err != nil {
		return "", err
	}
	defer func() { _ = resp.Body.Close() }()
	if err = httptransport.CheckResponse(resp); err != nil {
		return "", err
	}
	got, err := io.ReadAll(resp.Body)
	if err != nil && c.class != read {
		err = errCut
	}
	return string(got), err
}

var resume = grpcinterceptor.Resume(func(from *wrapperspb.Int64Value, _ *wrapperspb.StringValue) bool {
	from.Value++
	return true
})

func invoke(ctx context.Context, cc *grpc.ClientConn, c call) (string, error) {
	ctx = metadata.AppendToOutgoingContext(ctx, idHeader, strconv.Itoa(c.id), "authorization", "tenant "+strconv.Itoa(c.tenant))
	method := "/soak.Items/Create"
	if c.class == read {
		method = "/soak.Items/Get"
	}
	var reply wrapperspb.StringValue
	if c.host == unaryHost {
		err := cc.Invoke(ctx, method, wrapperspb.Int64(0), &reply)
		return reply.GetValue(), err
	}

	desc, sends := &grpc.StreamDesc{ClientStreams: c.shape > 0, ServerStreams: c.shape != 1}, int64(1)
	if desc.ClientStreams {
		method, sends = method+"Many", parts
	}
	if desc.ServerStreams {
		method += "Parts"
	}
	var opts []grpc.CallOption
	if c.class == read && !desc.ClientStreams {
		opts = append(opts, resume)
	}
	stream, err := cc.NewStream(ctx, desc, method, opts...)
	if err != nil {
		return "", err
	}
	send := func() {
		for i := int64(0); i < sends && stream.SendMsg(wrapperspb.Int64(i)) == nil; i++ { //nolint:revive // RecvMsg gives any error.
		}
		_ = stream.CloseSend()
	}
	if desc.ClientStreams && desc.ServerStreams {
		var sender sync.WaitGroup
		defer sender.Wait()
		sender.Go(send)
	} else {
		send()
	}
	var got strings.Builder
	for {
		switch err = stream.RecvMsg(&reply); {
		case errors.Is(err, io.EOF):
			return got.String(), nil
		case err != nil && got.Len() > 0 && opts == nil:
			return got.String(), errCut
		case err != nil:
			return got.String(), err
		}
		got.WriteString(reply.GetValue())
	}
}
