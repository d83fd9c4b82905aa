package mcpretry

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// sessionStatus is what a failed response says about the request's session.
type sessionStatus int

const (
	sessionKept sessionStatus = iota
	sessionLost
	// sessionInDoubt means that the failure may be about the session or about the call.
	sessionInDoubt
)

// readSessionStatus reads a failed response to the request with this id. The protocol says that a
// 404 means an unknown session, but many servers send a 400 that says so in words. If the body is a
// reply to this very request, a tool may have run and failed to find something else, so the session
// is only in doubt.
func readSessionStatus(status int, body []byte, id jsonrpc.ID) sessionStatus {
	text, aboutCall := string(body), false
	if rpc := errorIn(body); rpc != nil {
		text, aboutCall = rpc.Message, rpc.Code == jsonrpc.CodeInvalidParams || rpc.Code == jsonrpc.CodeMethodNotFound
	}
	text = strings.ToLower(text)
	says := !aboutCall && slices.ContainsFunc(lostPhrases, func(phrase string) bool { return strings.Contains(text, phrase) })
	switch {
	case status != http.StatusNotFound && (status != http.StatusBadRequest || !says):
		return sessionKept
	case answers(body, id):
		return sessionInDoubt
	}
	return sessionLost
}

var lostPhrases = []string{
	"session id", "session not found", "invalid session", "unknown session", "session expired",
	"session has been terminated", "server not initialized",
}

// answers reports whether body is the reply to the request with this id.
func answers(body []byte, id jsonrpc.ID) bool {
	msg, _ := jsonrpc.DecodeMessage(body)
	reply, ok := msg.(*jsonrpc.Response)
	return ok && id.IsValid() && reply.ID == id
}

// isGone checks a session that is in doubt with a ping. A ping names nothing else that could be missing.
func (b *httpBinding) isGone(ctx context.Context, r *remote) bool {
	ctx, cancel := context.WithTimeout(ctx, cleanupTimeout)
	defer cancel()
	ping := b.newPost(b.conn.newAttempt(&message{method: methodPing, isCall: true}, r))
	defer ping.release()
	failure := ping.do(ctx)
	return r.lost.Load() || ping.sessionStatus == sessionLost || ping.sessionStatus == sessionInDoubt && failure.Code != codes.Unimplemented
}

// asLost turns f into the failure of a lost session, which is safe to retry.
func asLost(f *policy.Failure) *policy.Failure {
	return &policy.Failure{
		Err: fmt.Errorf("%w: %w", mcp.ErrSessionMissing, f.Err), Code: codes.Unavailable, Fate: policy.Refused,
		HTTPStatus: f.HTTPStatus, Cause: "The server has forgotten the session",
	}
}
