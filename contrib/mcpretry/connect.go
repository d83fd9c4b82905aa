// Package mcpretry adds timeouts and retries to a client of the MCP Go SDK. Call [Connect] in place
// of the SDK's Client.Connect:
//
//	session, err := mcpretry.Connect(ctx, client, &mcp.StreamableClientTransport{Endpoint: url})
//	result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "search"})
//
// A failure then affects only the call that met it.
//
// # Retries
//
// Reads, lists and prompts are idempotent, and so are tools annotated as read-only or idempotent.
// Any other tool call is retried only on proof that it did not run, such as a rate limit. A
// [retry.Rule] or [retry.Idempotent] overrides an annotation. Each attempt has a new request id.
//
// To learn the annotations, the first tool call lists the tools unless you have. It waits for that
// up to 5 s, or a tenth of its time, and prompts no login. The annotations last until the tools are
// listed again, the server announces a change, or the session is replaced.
//
// A Rule names a tool as "/tools/call/search", and any other call by its MCP method, as in
// "/resources/read".
//
// # Timeouts
//
// By default a first attempt may take 30 s. A retry after a timeout may take 60 s, and so may a
// call that can't be repeated. To change those, set AttemptTimeout and MaxAttemptTimeout in the
// Retrier's Config. Each progress notification restarts the timeout, and it is paused while the
// server waits for the user's answer or login, all within [WithProgressLimit].
//
// An attempt that times out is cancelled on the server. Under the 2026 revision of MCP, the SDK's
// server passes that on to the tool only if it sets PropagateRequestCancellation.
//
// # Sessions and streams
//
// If an HTTP server forgets the session, one new handshake serves all callers, and restores the log
// level and the subscriptions. It keeps the revision that was first agreed.
//
// A reply stream that breaks is resumed if its events have ids, so the tool does not run again. The
// transport's MaxRetries bounds the tries that bring nothing new. Notification streams are reopened
// for as long as the session lasts. They don't count toward declared limits, and nor do
// cancellations or answers to the server.
//
// If a stdio server stops reading, one write blocks until it reads again or the session is closed,
// and later calls time out unsent. If you wrap the transport, every write that began before the
// first timeout blocks in that way.
package mcpretry

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/option"
	"github.com/retry/retry/internal/pattern"
	"github.com/retry/retry/internal/private"
)

const (
	firstTimeout         = 30 * time.Second
	longestTimeout       = 60 * time.Second
	defaultProgressLimit = 10 * time.Minute
)

// Option sets up a [Session].
type Option func(*options)

type options struct {
	retrier       *retry.Retrier
	engine        private.Engine[retry.Call]
	session       *mcp.ClientSessionOptions
	progressLimit time.Duration
	toolLimits    map[string]time.Duration
}

// WithRetrier makes the session use r's settings, holds and limits. By default a session has a
// Retrier of its own, with the default Config.
func WithRetrier(r *retry.Retrier) Option { return func(o *options) { o.retrier = r } }

// WithSessionOptions passes opts to the SDK, for instance to choose the protocol's version.
func WithSessionOptions(opts *mcp.ClientSessionOptions) Option {
	return func(o *options) { o.session = opts }
}

// WithProgressLimit sets how long an attempt may last if it keeps reporting progress. It applies to
// the named tools, or to all calls if none is named. The default is 10 minutes. The limit never
// shortens a timeout, so 0 just ignores progress. It must not be negative.
func WithProgressLimit(limit time.Duration, tools ...string) Option {
	return func(o *options) {
		if len(tools) == 0 {
			o.progressLimit = limit
		}
		for _, tool := range tools {
			o.toolLimits[tool] = limit
		}
	}
}

// Connect is client.Connect with retries. It changes neither client nor transport, so both can
// serve other sessions.
//
// Cancelling ctx stops Connect, but does not end a session that it has returned. The values of ctx
// also reach the requests that the session makes by itself, such as a later handshake.
//
// If server/discover keeps meeting a temporary failure, Connect fails, and does not settle for an older
// revision. On any transport but streamable HTTP, it takes 3 s of silence to mean an older server.
func Connect(ctx context.Context, client *mcp.Client, transport mcp.Transport, opts ...Option) (*Session, error) {
	o, err := newOptions(opts)
	switch {
	case err != nil:
		return nil, err
	case client == nil:
		return nil, errors.New("mcpretry: the client is nil")
	case transport == nil:
		return nil, errors.New("mcpretry: the transport is nil")
	}
	c := newConn(ctx, o)
	transport, err = c.wrap(transport)
	if err != nil {
		return nil, err
	}

	defer func() {
		if !c.established.Load() { // After an error, or a panic in a hook.
			c.end(errClosed)
		}
	}()

	// The SDK opens its subscriptions without regard for ctx.
	detach := context.AfterFunc(ctx, func() { c.end(context.Cause(ctx)) })
	sdk, err := keepError(ctx, func(ctx context.Context, opts *mcp.ClientSessionOptions) (*mcp.ClientSession, error) {
		sdk, err := client.Connect(ctx, transport, opts)
		if err != nil && c.handshake.restart {
			return client.Connect(ctx, transport, opts)
		}
		return sdk, err
	}, o.session)
	if !detach() && err == nil {
		_ = sdk.Close()
		err = ctx.Err()
	}
	if err != nil {
		return nil, err
	}
	c.established.Store(true)
	return &Session{ClientSession: sdk, conn: c}, nil
}

func newOptions(opts []Option) (options, error) {
	o := options{progressLimit: defaultProgressLimit, toolLimits: map[string]time.Duration{}}
	option.Apply(&o, opts)
	shortest := o.progressLimit
	for _, limit := range o.toolLimits {
		shortest = min(shortest, limit)
	}
	if shortest < 0 {
		return o, fmt.Errorf("mcpretry: WithProgressLimit is %v; it must not be negative", shortest)
	}
	if o.retrier == nil {
		o.retrier, _ = retry.New(retry.Config{}) // The zero Config is valid.
	}
	o.engine = private.EngineOf(o.retrier)
	return o, nil
}

type transportFunc func(context.Context) (mcp.Connection, error)

func (f transportFunc) Connect(ctx context.Context) (mcp.Connection, error) { return f(ctx) }

// wrap returns a transport that connects to c, and has c send through inner.
func (c *conn) wrap(inner mcp.Transport) (mcp.Transport, error) {
	var err error
	keepsContext := false
	c.host, c.credential = "local", fmt.Sprintf("%p", c)
	switch t := inner.(type) {
	case *mcp.LoggingTransport:
		wrapped, err := c.wrap(t.Transport)
		return &mcp.LoggingTransport{Transport: wrapped, Writer: t.Writer}, err
	case *mcp.StreamableClientTransport:
		c.host, err = serverOf(t.Endpoint)
		// The HTTP client may add an API key that we can't see, so its address identifies the credential.
		c.credential = fmt.Sprintf("%s %p %p", t.Endpoint, t.HTTPClient, t.OAuthHandler)
		c.binding = newHTTPBinding(c, t)
		return transportFunc(func(context.Context) (mcp.Connection, error) { return c, nil }), err
	case *mcp.SSEClientTransport:
		c.host, err = serverOf(t.Endpoint)
		keepsContext = true
	case *mcp.CommandTransport:
		c.host = filepath.Base(t.Command.Path)
	}
	return transportFunc(func(ctx context.Context) (mcp.Connection, error) {
		if c.handshake.restart {
			return c, nil
		}
		if keepsContext { // Its stream would end with the context of Connect.
			ctx = c.life
		}
		pipe, err := inner.Connect(ctx)
		if err != nil {
			return nil, withoutPath(err)
		}
		c.binding = newPipeBinding(c, pipe)
		return c, nil
	}), err
}

func serverOf(endpoint string) (string, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Scheme == "" {
		// The parser's error would print any key in the query.
		return "", errors.New("mcpretry: the transport's Endpoint is not a URL like https://example.com/mcp")
	}
	return pattern.Host(u.Host), nil
}
