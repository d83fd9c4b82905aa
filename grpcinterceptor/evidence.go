package grpcinterceptor

import (
	"net"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"

	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/policy"
)

// evidence is what grpc-go reports about one attempt through call options. It shows how far the
// attempt got: no peer means that it was never sent.
type evidence struct {
	header, trailer metadata.MD
	peer            peer.Peer
	// failed is set when grpc-go itself ends the attempt with an error. Until
	// then an unset peer proves nothing: an inner interceptor may have dropped
	// the options.
	failed bool
}

// evidenceOptions is how many options an attempt adds to the caller's.
const evidenceOptions = 3

// options returns the caller's options with those that report on a call
// replaced by ones that report to e and onFinish.
func (e *evidence) options(callers []grpc.CallOption, onFinish grpc.CallOption) []grpc.CallOption {
	opts := make([]grpc.CallOption, 0, len(callers)+evidenceOptions)
	for _, opt := range callers {
		switch opt.(type) {
		case grpc.HeaderCallOption:
			opts = append(opts, grpc.Header(&e.header))
		case grpc.TrailerCallOption, grpc.PeerCallOption, grpc.OnFinishCallOption:
		default:
			opts = append(opts, opt)
		}
	}
	return slices.Clip(append(opts, grpc.Trailer(&e.trailer), grpc.Peer(&e.peer), onFinish))
}

func (e *evidence) finish(err error) { e.failed = err != nil }

// report answers the caller's Header, Trailer and Peer options. Like
// grpc-go, it leaves their variables alone if the attempt was never sent.
func (e *evidence) report(callers []grpc.CallOption) {
	sent := e.peer.Addr != nil
	for _, opt := range callers {
		switch opt := opt.(type) {
		case grpc.HeaderCallOption:
			if sent || e.header != nil {
				*opt.HeaderAddr = e.header
			}
		case grpc.TrailerCallOption:
			if sent || e.trailer != nil {
				*opt.TrailerAddr = e.trailer
			}
		case grpc.PeerCallOption:
			if sent {
				*opt.PeerAddr = e.peer
			}
		}
	}
}

// announce runs the caller's OnFinish options.
func announce(callers []grpc.CallOption, err error) {
	for _, opt := range callers {
		if opt, ok := opt.(grpc.OnFinishCallOption); ok {
			opt.OnFinish(err)
		}
	}
}

// describe reads an attempt's error, and corrects its fate by what was seen.
func (e *evidence) describe(err error, cc *grpc.ClientConn) policy.Failure {
	f := policy.FromGRPC(err, e.trailer)
	if (f.Code == codes.Unavailable || f.Code == codes.Canceled) && isClosed(cc) {
		f.Final, f.Cause, f.Advice = true, "The connection was closed", "Close it after its last call"
	}
	switch {
	case e.peer.Addr == nil && e.failed:
		if f.Code == codes.Unavailable && isUnknownHost(err, cc) {
			f = policy.FromError(&net.DNSError{IsNotFound: true})
			f.Err = err
		}
		readUnsent(&f)
		f.Fate, f.Answered = policy.NotSent, false
	case e.peer.Addr == nil:
		// The error is an inner interceptor's, so leave its fate as it is.
	case e.failed && len(e.trailer) == 0 && isUnprocessed(err):
		f.Fate, f.Answered = policy.NotSent, false
	case !e.failed, !e.trailersOnly() && (f.HTTPStatus == 0 || len(e.trailer) > 0):
		// The connection was lost, or the handler had begun to answer. Only a proxy's
		// HTTP status comes with no trailer at all.
		f.Fate, f.Answered = policy.FateUnknown, false
		if f.Code == codes.Internal && e.failed && isCutOff(err) {
			f.Code, f.Cause = codes.Unavailable, "The reply was cut off"
		}
	case f.Code == codes.Unavailable && f.Answered && f.Cause == "":
		f.Cause = delivery.CauseUnavailable
	}
	return f
}

// trailersOnly reports whether the server's status was all of its answer. Such a
// reply has no header, so its content-type is among the trailers.
func (e *evidence) trailersOnly() bool { return len(e.trailer["content-type"]) > 0 }

func isClosed(cc *grpc.ClientConn) bool { return cc != nil && cc.GetState() == connectivity.Shutdown }
