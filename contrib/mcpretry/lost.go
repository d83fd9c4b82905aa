package mcpretry

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

// deniesSession reports whether a response says that the request's session is
// unknown. The protocol has 404 for that, but many servers send a 400 that
// says so, and some use 404 for a missing method or resource too.
func deniesSession(status int, body []byte) bool {
	if status != http.StatusNotFound && status != http.StatusBadRequest {
		return false
	}
	if _, err := jsonrpc.DecodeMessage(body); status == http.StatusNotFound && err != nil {
		return true
	}
	if rpc := errorIn(body); rpc != nil {
		if rpc.Code == jsonrpc.CodeInvalidParams || rpc.Code == jsonrpc.CodeMethodNotFound {
			return false
		}
		body = []byte(rpc.Message)
	}
	text := strings.ToLower(string(body))
	for _, phrase := range [...]string{"session id", "session not found", "invalid session", "unknown session", "session expired", "server not initialized"} {
		if strings.Contains(text, phrase) {
			return true
		}
	}
	return false
}

// asLost rereads a refusal that denies the session.
func asLost(f *policy.Failure) *policy.Failure {
	return &policy.Failure{
		Err: fmt.Errorf("%w: %w", mcp.ErrSessionMissing, f.Err), Code: codes.Unavailable, Fate: policy.Refused,
		HTTPStatus: f.HTTPStatus, Cause: "The server has forgotten the session",
	}
}
