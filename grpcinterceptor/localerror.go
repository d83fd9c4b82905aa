package grpcinterceptor

import (
	"errors"
	"io"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/policy"
)

// This file knows the errors that grpc-go makes on the client, which have only text.

// isUnprocessed knows how grpc-go reports a stream that HTTP/2 guarantees was not
// processed, once its own single retry has met the same. With no trailer, these
// words can't be a handler's.
func isUnprocessed(err error) bool {
	switch status.Convert(err).Message() {
	case "stream terminated by RST_STREAM with error code: REFUSED_STREAM",
		"the stream is rejected because server is draining the connection", "the connection is draining":
		return true
	}
	return false
}

// isUnknownHost knows how grpc-go's DNS resolver says "no such host". Other
// resolvers say the same of a service that has no backends just now.
func isUnknownHost(err error, cc *grpc.ClientConn) bool {
	return cc != nil && strings.Contains(err.Error(), "produced zero addresses") && strings.HasPrefix(cc.CanonicalTarget(), "dns:")
}

// isCutOff knows a reply that a proxy ended in the middle of a message, or before its status.
func isCutOff(err error) bool {
	message := status.Convert(err).Message()
	return message == io.ErrUnexpectedEOF.Error() || message == "server closed the stream without sending trailers"
}

// readUnsent works out whether a retry can help an attempt that failed at a proxy's tunnel or for
// want of a token. grpc-go's code does not show that.
func readUnsent(f *policy.Failure) {
	message := status.Convert(f.Err).Message()
	if _, reply, ok := strings.Cut(message, "failed to do connect handshake, response: "); ok {
		if line, _, _ := strings.Cut(reply, `\r`); strings.Contains(line, " 403 ") || strings.Contains(line, " 407 ") {
			f.Final, f.Cause, f.Advice = true, "The proxy would not open a tunnel", "Check the proxy's rules and credentials"
		}
	}
	reason, ok := strings.CutPrefix(message, "transport: per-RPC creds failed due to error: ")
	if !ok {
		return
	}
	if _, failure, ok := strings.Cut(reason, `": `); ok && (strings.HasPrefix(reason, `Post "`) || strings.HasPrefix(reason, `Get "`)) {
		reason = "oauth2: cannot fetch token: " + failure // An http.Client's error, which some token sources return bare.
	}
	if token := policy.FromError(errors.New(reason)); !token.Unrecognized {
		token.Err = f.Err
		*f = token
	}
}
