package mcpretry

import (
	"context"
	"errors"
	"iter"
	"sync/atomic"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/retry/retry"
)

// closeGrace is how long Close lets running calls finish.
const closeGrace = 2 * time.Second

// Session is an SDK session whose calls are retried. It is safe for concurrent
// use. A call that fails returns an error that wraps a [*retry.Error].
//
// The embedded ClientSession retries too, and stays valid when the server's
// session is rebuilt, so it can be handed to code that needs the SDK's type.
// Session's own methods differ in keeping the last failure when a context ends.
type Session struct {
	*mcp.ClientSession
	conn *conn
}

// CallTool calls a tool. A result with IsError set is retried if it reports a
// passing failure, such as a rate limit. The last one is returned unchanged,
// with a nil error.
func (s *Session) CallTool(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	return observe(ctx, s.ClientSession.CallTool, params)
}

// CallToolStrict is CallTool, but a result with IsError set comes with a
// [*retry.Error] that classifies it and wraps a [*ToolError].
func (s *Session) CallToolStrict(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	v := &verdict{Context: ctx}
	result, err := s.ClientSession.CallTool(v, params)
	if last := v.err.Load(); err == nil && result.IsError && last != nil {
		return result, last
	}
	return result, v.restore(err)
}

// ListTools lists one page of tools.
func (s *Session) ListTools(ctx context.Context, params *mcp.ListToolsParams) (*mcp.ListToolsResult, error) {
	return observe(ctx, s.ClientSession.ListTools, params)
}

// Tools iterates over all tools.
func (s *Session) Tools(ctx context.Context, params *mcp.ListToolsParams) iter.Seq2[*mcp.Tool, error] {
	return observeAll(ctx, s.ClientSession.Tools, params)
}

// ReadResource reads a resource.
func (s *Session) ReadResource(ctx context.Context, params *mcp.ReadResourceParams) (*mcp.ReadResourceResult, error) {
	return observe(ctx, s.ClientSession.ReadResource, params)
}

// ListResources lists one page of resources.
func (s *Session) ListResources(ctx context.Context, params *mcp.ListResourcesParams) (*mcp.ListResourcesResult, error) {
	return observe(ctx, s.ClientSession.ListResources, params)
}

// Resources iterates over all resources.
func (s *Session) Resources(ctx context.Context, params *mcp.ListResourcesParams) iter.Seq2[*mcp.Resource, error] {
	return observeAll(ctx, s.ClientSession.Resources, params)
}

// ListResourceTemplates lists one page of resource templates.
func (s *Session) ListResourceTemplates(ctx context.Context, params *mcp.ListResourceTemplatesParams) (*mcp.ListResourceTemplatesResult, error) {
	return observe(ctx, s.ClientSession.ListResourceTemplates, params)
}

// ResourceTemplates iterates over all resource templates.
func (s *Session) ResourceTemplates(ctx context.Context, params *mcp.ListResourceTemplatesParams) iter.Seq2[*mcp.ResourceTemplate, error] {
	return observeAll(ctx, s.ClientSession.ResourceTemplates, params)
}

// GetPrompt gets a prompt.
func (s *Session) GetPrompt(ctx context.Context, params *mcp.GetPromptParams) (*mcp.GetPromptResult, error) {
	return observe(ctx, s.ClientSession.GetPrompt, params)
}

// ListPrompts lists one page of prompts.
func (s *Session) ListPrompts(ctx context.Context, params *mcp.ListPromptsParams) (*mcp.ListPromptsResult, error) {
	return observe(ctx, s.ClientSession.ListPrompts, params)
}

// Prompts iterates over all prompts.
func (s *Session) Prompts(ctx context.Context, params *mcp.ListPromptsParams) iter.Seq2[*mcp.Prompt, error] {
	return observeAll(ctx, s.ClientSession.Prompts, params)
}

// Complete asks for completions of an argument.
func (s *Session) Complete(ctx context.Context, params *mcp.CompleteParams) (*mcp.CompleteResult, error) {
	return observe(ctx, s.ClientSession.Complete, params)
}

// Ping checks that the server answers.
func (s *Session) Ping(ctx context.Context, params *mcp.PingParams) error {
	v := &verdict{Context: ctx}
	return v.restore(s.ClientSession.Ping(v, params))
}

// Subscribe asks for notice of changes to a resource. The subscription is
// renewed when its stream or the server's session is lost.
func (s *Session) Subscribe(ctx context.Context, params *mcp.SubscribeParams) error {
	v := &verdict{Context: ctx}
	return v.restore(s.ClientSession.Subscribe(v, params))
}

// Unsubscribe undoes Subscribe.
func (s *Session) Unsubscribe(ctx context.Context, params *mcp.UnsubscribeParams) error {
	v := &verdict{Context: ctx}
	return v.restore(s.ClientSession.Unsubscribe(v, params))
}

// Close ends the session. Calls that are still running after 2 s fail with
// [mcp.ErrConnectionClosed], and an HTTP server then has 3 s to acknowledge.
func (s *Session) Close() error {
	defer time.AfterFunc(closeGrace, func() { s.conn.end(errClosed) }).Stop()
	err := s.ClientSession.Close()
	return errors.Join(err, s.conn.closeErr)
}

// verdict is a context that brings a call's error back past the SDK, which
// replaces it when the context has ended and has no place for it beside a result.
type verdict struct {
	context.Context
	err atomic.Pointer[retry.Error]
}

type verdictKey struct{}

func (v *verdict) Value(key any) any {
	if key == (verdictKey{}) {
		return v
	}
	return v.Context.Value(key)
}

// record stores the outcome, which may be nil, of a message sent under ctx.
func record(ctx context.Context, err error) {
	if v, ok := ctx.Value(verdictKey{}).(*verdict); ok {
		last, _ := errors.AsType[*retry.Error](err)
		v.err.Store(last)
	}
}

// restore returns the call's own error if the SDK dropped it from err.
func (v *verdict) restore(err error) error {
	last := v.err.Load()
	if last != nil && (errors.Is(err, mcp.ErrConnectionClosed) || v.Err() != nil && errors.Is(err, v.Err())) {
		return last
	}
	return err
}

func observe[P, R any](ctx context.Context, call func(context.Context, P) (R, error), params P) (R, error) {
	v := &verdict{Context: ctx}
	result, err := call(v, params)
	return result, v.restore(err)
}

func observeAll[P, T any](ctx context.Context, list func(context.Context, P) iter.Seq2[T, error], params P) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		v := &verdict{Context: ctx}
		list(v, params)(func(item T, err error) bool { return yield(item, v.restore(err)) })
	}
}
