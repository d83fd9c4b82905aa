package mcpretry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry"
	"github.com/retry/retry/internal/delivery"
	"github.com/retry/retry/policy"
)

// ErrReplyTooLarge is wrapped by the error of a call whose reply is larger than
// the transport's MaxEventSize, which is 16 MiB unless set.
var ErrReplyTooLarge = errors.New("the reply is too large")

func tooLarge(limit int) error {
	return fmt.Errorf("%w: the limit is %d bytes", ErrReplyTooLarge, limit)
}

// ToolError is a tool's result that has IsError set. [Session.CallToolStrict] wraps one in its
// error. To teach the library your server's wording, look for one in [retry.Config.Classify].
type ToolError struct {
	// Text is the result's text content, joined by newlines.
	Text string
	// Structured is its structured content, if any.
	Structured json.RawMessage
}

// Error gives the first 500 characters of the text.
func (e *ToolError) Error() string { return fmt.Sprintf("the tool reported an error: %.500s", e.Text) }

func retryable(code codes.Code) bool { return policy.Lookup(code).Action != policy.Stop }

// readToolResult describes a tool's error result, and returns nil for any other.
func readToolResult(a *attempt) *policy.Failure {
	var result struct {
		IsError bool `json:"isError"`
		Content []struct {
			Text string `json:"text"`
		} `json:"content"`
		Structured json.RawMessage `json:"structuredContent"`
	}
	if !mayBeError(a.reply.Result) || json.Unmarshal(a.reply.Result, &result) != nil || !result.IsError {
		return nil
	}
	var texts []string
	for _, content := range result.Content {
		if content.Text != "" {
			texts = append(texts, content.Text)
		}
	}
	err := &ToolError{Text: strings.Join(texts, "\n"), Structured: result.Structured}
	return inBand(policy.FromToolResult(err.Text, err.Structured), err, a.header)
}

// mayBeError spares a good result, which may be large, from being decoded twice.
func mayBeError(result []byte) bool {
	for {
		var found bool
		if _, result, found = bytes.Cut(result, []byte(`isError"`)); !found {
			return false
		}
		if bytes.HasPrefix(bytes.TrimLeft(result, ": \t\r\n"), []byte("true")) {
			return true
		}
	}
}

// readError describes the JSON-RPC error in a's reply.
func readError(a *attempt) *policy.Failure {
	rpc, ok := errors.AsType[*jsonrpc.Error](a.reply.Error)
	if !ok {
		return new(policy.FromError(a.reply.Error)) // A transport made it up.
	}
	return inBand(policy.FromJSONRPC(rpc.Code, rpc.Message, rpc.Data), rpc, a.header)
}

// inBand completes a failure that came inside a successful HTTP response. It adds any wait that the
// response's headers state.
func inBand(f policy.Failure, err error, header http.Header) *policy.Failure {
	if f.Err = err; retryable(f.Code) && f.Wait == 0 {
		f.Wait = policy.FromHTTP(policy.Lookup(f.Code).HTTPStatus, header, nil, time.Now()).Wait
	}
	return &f
}

// errorIn finds a JSON-RPC error in a body. Unlike the SDK it accepts a null
// id, which servers send when they refuse a request unread.
func errorIn(body []byte) *jsonrpc.Error {
	var reply struct {
		Version string         `json:"jsonrpc"`
		Error   *jsonrpc.Error `json:"error"`
	}
	if json.Unmarshal(body, &reply) != nil || reply.Version == "" {
		return nil
	}
	return reply.Error
}

// readErrorResponse describes a failed HTTP response, by its status and any JSON-RPC error in its body.
func readErrorResponse(resp *http.Response, body []byte) *policy.Failure {
	f := policy.FromHTTP(resp.StatusCode, resp.Header, body, time.Now())
	rpc := errorIn(body)
	if rpc == nil {
		return &f
	}
	f.Err = fmt.Errorf("%w: %w", f.Err, rpc)
	said := policy.FromJSONRPC(rpc.Code, rpc.Message, rpc.Data)
	switch {
	case retryable(f.Code) && !retryable(said.Code), said.Code == codes.Unknown, f.Code == codes.Unauthenticated,
		f.Code == codes.PermissionDenied && said.Code != codes.ResourceExhausted:
		return &f // The status says more.
	case !retryable(f.Code):
		f.Code, f.Fate = said.Code, said.Fate
	}
	f.Wait, f.Quota, f.Final = max(f.Wait, said.Wait), cmp.Or(said.Quota, f.Quota), f.Final || said.Final
	f.Cause, f.Advice = cmp.Or(said.Cause, f.Cause), cmp.Or(said.Advice, f.Advice)
	return &f
}

// readNetworkError describes an error of the user's HTTP client.
func readNetworkError(err error) *policy.Failure {
	// If the client has httptransport in it, drop that layer's error. It takes every message for a write.
	if inner, ok := errors.AsType[*retry.Error](err); ok && inner.Attempts == 1 && inner.Err != nil {
		err = inner.Err
	}
	return delivery.Describe(withoutPath(err))
}

// withoutPath cuts the URL in an HTTP client's error down to its host. Hosted
// MCP servers often put the key in the endpoint's path or query.
func withoutPath(err error) error {
	failed, ok := err.(*url.Error) //nolint:errorlint // A wrapper's text is already fixed.
	if !ok {
		return err
	}
	short := &url.Error{Op: failed.Op, Err: withoutPath(failed.Err)}
	if u, err := url.Parse(failed.URL); err == nil {
		short.URL = u.Scheme + "://" + u.Host
	}
	return short
}

// cutOff describes a reply that began, and ended before it was whole.
func cutOff(err error) *policy.Failure {
	if errors.Is(err, ErrReplyTooLarge) {
		return &policy.Failure{
			Err: err, Code: codes.OutOfRange, Final: true,
			Cause: "The reply is past the size limit", Advice: "Ask for less, or raise the transport's MaxEventSize",
		}
	}
	return &policy.Failure{Err: fmt.Errorf("the reply broke off: %w", err), Code: codes.Unavailable}
}

// notMCP describes a successful response that holds no reply.
func notMCP(status int, err error) *policy.Failure {
	return &policy.Failure{
		Err: err, Code: codes.Unknown, HTTPStatus: status,
		Cause: "The response is not an MCP reply", Advice: "Check the endpoint, and any proxy or login page in front of it",
	}
}
