package mcpretry

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// discoverTimeout is how long server/discover may go unanswered on a pipe.
const discoverTimeout = 3 * time.Second

var errDiscoverIgnored = errors.New("the server did not answer " + methodDiscover)

// discoverWait leaves at least half of the caller's time for initialize.
func discoverWait(ctx context.Context) time.Duration {
	if deadline, ok := ctx.Deadline(); ok {
		return min(discoverTimeout, time.Until(deadline)/2)
	}
	return discoverTimeout
}

// discoverIgnored describes a server/discover that got no answer on a pipe. A pipe loses no
// messages, so the protocol takes this to mean an older server.
func discoverIgnored() *policy.Failure {
	return &policy.Failure{Err: errDiscoverIgnored, Code: codes.Unimplemented, Final: true}
}

// discover asks whether the server speaks a revision of MCP that needs no handshake. The SDK takes
// any error as a no, and goes on to initialize.
func (c *conn) discover(ctx context.Context, m *message) (json.RawMessage, error) {
	r := c.newRemote()
	r.version = m.head().Meta.Version
	m.pinned, m.handshake = r, true
	ctx = retry.With(ctx, retry.On(codes.Internal, policy.Stop)) // See isAmbiguous.
	result, err := c.send(ctx, m)
	if isAmbiguous(err) {
		result, err = c.send(ctx, m)
	}
	if failed, ok := errors.AsType[*retry.Error](err); ok {
		if retryable(failed.Code) || failed.Reason != retry.NotRetryable {
			c.handshake.failure = err
		}
		c.handshake.discoverIgnored = errors.Is(err, errDiscoverIgnored)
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

// isAmbiguous reports whether err, such as a 500 or a proxy's page, could be either a temporary
// fault or an old server's way to say no. Only asking again can tell.
func isAmbiguous(err error) bool {
	failed, ok := errors.AsType[*retry.Error](err)
	if !ok || failed.Reason != retry.NotRetryable || retryable(failed.Code) {
		return false
	}
	if rpc, ok := errors.AsType[*jsonrpc.Error](err); ok {
		return rpc.Code == jsonrpc.CodeInternalError
	}
	return failed.HTTPStatus == http.StatusOK || failed.HTTPStatus >= http.StatusInternalServerError
}
