package mcpretry

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// closeGrace is how long Close lets running calls finish.
const closeGrace = 2 * time.Second

// Session is an SDK session whose calls are retried. It is safe for concurrent use. A call that
// fails returns an error that wraps a [*retry.Error].
//
// For code that needs the SDK's type, pass the embedded ClientSession. It retries too, and stays
// valid when the server's session is replaced. The one difference is that when a context ends, its
// methods return only the context's error, while Session's also have the last failure.
type Session struct {
	*mcp.ClientSession
	conn *conn
}

// CallTool calls a tool. A result with IsError set is retried if it reports a temporary failure,
// such as a rate limit. As in the SDK, the last such result is returned with a nil error.
func (s *Session) CallTool(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	return keepError(ctx, s.ClientSession.CallTool, params)
}

// CallToolStrict is CallTool, but a result with IsError set comes with a
// [*retry.Error] that classifies it and wraps a [*ToolError].
func (s *Session) CallToolStrict(ctx context.Context, params *mcp.CallToolParams) (*mcp.CallToolResult, error) {
	v := &errorCarrier{Context: ctx}
	result, err := s.ClientSession.CallTool(v, params)
	if last := v.err.Load(); err == nil && result.IsError && last != nil {
		return result, last
	}
	return result, v.restore(err)
}

// ListTools lists one page of tools.
func (s *Session) ListTools(ctx context.Context, params *mcp.ListToolsParams) (*mcp.ListToolsResult, error) {
	return keepError(ctx, s.ClientSession.ListTools, params)
}

// Tools iterates over all tools.
func (s *Session) Tools(ctx context.Context, params *mcp.ListToolsParams) iter.Seq2[*mcp.Tool, error] {
	return keepErrors(ctx, s.ClientSession.Tools, params)
}

// ReadResource reads a resource.
func (s *Session) ReadResource(ctx context.Context, params *mcp.ReadResourceParams) (*mcp.ReadResourceResult, error) {
	return keepError(ctx, s.ClientSession.ReadResource, params)
}

// ListResources lists one page of resources.
func (s *Session) ListResources(ctx context.Context, params *mcp.ListResourcesParams) (*mcp.ListResourcesResult, error) {
	return keepError(ctx, s.ClientSession.ListResources, params)
}

// Resources iterates over all resources.
func (s *Session) Resources(ctx context.Context, params *mcp.ListResourcesParams) iter.Seq2[*mcp.Resource, error] {
	return keepErrors(ctx, s.ClientSession.Resources, params)
}

// ListResourceTemplates lists one page of resource templates.
func (s *Session) ListResourceTemplates(ctx context.Context, params *mcp.ListResourceTemplatesParams) (*mcp.ListResourceTemplatesResult, error) {
	return keepError(ctx, s.ClientSession.ListResourceTemplates, params)
}

// ResourceTemplates iterates over all resource templates.
func (s *Session) ResourceTemplates(ctx context.Context, params *mcp.ListResourceTemplatesParams) iter.Seq2[*mcp.ResourceTemplate, error] {
	return keepErrors(ctx, s.ClientSession.ResourceTemplates, params)
}

// GetPrompt gets a prompt.
func (s *Session) GetPrompt(ctx context.Context, params *mcp.GetPromptParams) (*mcp.GetPromptResult, error) {
	return keepError(ctx, s.ClientSession.GetPrompt, params)
}

// ListPrompts lists one page of prompts.
func (s *Session) ListPrompts(ctx context.Context, params *mcp.ListPromptsParams) (*mcp.ListPromptsResult, error) {
	return keepError(ctx, s.ClientSession.ListPrompts, params)
}

// Prompts iterates over all prompts.
func (s *Session) Prompts(ctx context.Context, params *mcp.ListPromptsParams) iter.Seq2[*mcp.Prompt, error] {
	return keepErrors(ctx, s.ClientSession.Prompts, params)
}

// Complete asks for completions of an argument.
func (s *Session) Complete(ctx context.Context, params *mcp.CompleteParams) (*mcp.CompleteResult, error) {
	return keepError(ctx, s.ClientSession.Complete, params)
}

// Ping checks that the server answers.
func (s *Session) Ping(ctx context.Context, params *mcp.PingParams) error {
	v := &errorCarrier{Context: ctx}
	return v.restore(s.ClientSession.Ping(v, params))
}

// Subscribe asks for notice of changes to a resource. The subscription is
// renewed when its stream or the server's session is lost.
func (s *Session) Subscribe(ctx context.Context, params *mcp.SubscribeParams) error {
	v := &errorCarrier{Context: ctx}
	return v.restore(s.ClientSession.Subscribe(v, params))
}

// Unsubscribe undoes Subscribe.
func (s *Session) Unsubscribe(ctx context.Context, params *mcp.UnsubscribeParams) error {
	v := &errorCarrier{Context: ctx}
	return v.restore(s.ClientSession.Unsubscribe(v, params))
}

// Close ends the session. Calls that are still running after 2 s fail with
// [mcp.ErrConnectionClosed], and an HTTP server then has 3 s to acknowledge.
func (s *Session) Close() error {
	defer time.AfterFunc(closeGrace, func() { s.conn.end(errClosed) }).Stop()
	err := s.ClientSession.Close()
	return errors.Join(err, s.conn.closeErr)
}
