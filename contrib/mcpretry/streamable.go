package mcpretry

import (
	"cmp"
	"context"
	"math"
	"net/http"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/policy"
)

// httpBinding sends over streamable HTTP. It reads the responses itself: the SDK
// would drop the status and the headers, and end the session over one bad reply.
type httpBinding struct {
	pool      delivery.Pool
	conn      *conn
	transport mcp.StreamableClientTransport
	// streamClient is client without its Timeout.
	client, streamClient *http.Client
	maxSize              int
	// rawNames is set for a server that can't decode the Mcp-Name header, such as the Go SDK v1.8.0.
	rawNames atomic.Bool
}

func newHTTPBinding(c *conn, t *mcp.StreamableClientTransport) *httpBinding {
	b := &httpBinding{conn: c, transport: *t, client: cmp.Or(t.HTTPClient, http.DefaultClient)}
	b.streamClient = new(*b.client)
	b.streamClient.Timeout = 0
	if b.maxSize = cmp.Or(t.MaxEventSize, mcp.DefaultMaxEventSize); b.maxSize < 0 {
		b.maxSize = math.MaxInt - 1
	}
	return b
}

func (b *httpBinding) send(ctx context.Context, a *attempt) *policy.Failure {
	t := b.newPost(a)
	defer t.release()
	failure := t.do(ctx)
	if t.encodableName && failure != nil && isHeaderMismatch(failure.Err) {
		// The server refused it unread, and may take the name's other form.
		b.rawNames.Store(!t.rawName)
		t = b.newPost(a)
		defer t.release()
		failure = t.do(ctx)
	}
	a.header = t.header
	if a.lost = t.sessionStatus == sessionLost || t.sessionStatus == sessionInDoubt && b.isGone(ctx, a.remote); a.lost {
		a.remote.lose()
		return asLost(failure)
	}
	if failure != nil || !a.id.IsValid() {
		return failure
	}
	if a.opened != nil {
		a.opened()
	}
	if t.isStream() {
		return b.readStream(ctx, t)
	}
	return b.readJSON(t)
}

// close ends the server's session, if it can do so quickly.
func (b *httpBinding) close() error {
	r := b.conn.remote()
	if r.id == "" || r.lost.Load() {
		return nil
	}
	remove := func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(b.conn.life), cleanupTimeout)
		defer cancel()
		t := b.newBodiless(http.MethodDelete, r)
		t.do(ctx)
		t.release()
	}
	if b.conn.established.Load() {
		remove()
	} else {
		go remove() // Connect must return on time.
	}
	return nil
}
