package mcpretry

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/retry/retry"
)

// discover asks whether the server speaks a revision without a handshake. The
// SDK takes any error as a no.
func (c *conn) discover(ctx context.Context, m *message) (json.RawMessage, error) {
	r := c.newRemote()
	r.version = m.head().Meta.Version
	m.pinned, m.handshake = r, true
	result, err := c.send(ctx, m)
	if isAmbiguous(err) {
		result, err = c.send(ctx, m)
	}
	if failed, ok := errors.AsType[*retry.Error](err); ok {
		if passing(failed.Code) || failed.Reason != retry.NotRetryable {
			c.handshake.failure = err
		}
		return nil, err
	}
	var params struct {
		Meta json.RawMessage `json:"_meta"`
	}
	err = json.Unmarshal(m.params, &params)
	r.meta = params.Meta
	c.handshake.current.Store(r)
	return result, err
}

// isAmbiguous reports whether err, such as a 500 or a proxy's page, could be either
// a passing fault or an old server's way to say no. Only asking again can tell.
func isAmbiguous(err error) bool {
	failed, ok := errors.AsType[*retry.Error](err)
	if !ok || failed.Reason != retry.NotRetryable || passing(failed.Code) {
		return false
	}
	if rpc, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return rpc.Code == jsonrpc.CodeInternalError
	}
	return failed.HTTPStatus == http.StatusOK || failed.HTTPStatus >= http.StatusInternalServerError
}
