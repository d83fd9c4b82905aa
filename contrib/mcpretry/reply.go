package mcpretry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"

	"github.com/retry/retry/policy"
)

const (
	mediaJSON   = "application/json"
	mediaStream = "text/event-stream"
)

func (t *httpRequest) mediaType() string {
	media, _, _ := strings.Cut(t.header.Get("Content-Type"), ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func (t *httpRequest) isStream() bool { return t.mediaType() == mediaStream }

// readJSON reads a reply that is a whole body.
func (b *httpBinding) readJSON(t *httpRequest) *policy.Failure {
	a, resp := t.attempt, t.resp
	if media := t.mediaType(); media != mediaJSON {
		return notMCP(resp.StatusCode, fmt.Errorf("HTTP %d with content type %q", resp.StatusCode, media))
	}
	t.resp = nil
	defer resp.Body.Close() //nolint:errcheck // It was only read.
	if resp.ContentLength > int64(b.maxSize) {
		return cutOff(tooLarge(b.maxSize))
	}
	body := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), 1<<20)+bytes.MinRead))
	_, err := body.ReadFrom(io.LimitReader(resp.Body, int64(b.maxSize)+1))
	if body.Len() > b.maxSize {
		return cutOff(tooLarge(b.maxSize))
	}
	// A reply is whole even if a timeout or a break came just before the body's end.
	if err != nil && !json.Valid(body.Bytes()) {
		return cutOff(err)
	}
	if failure := b.take(body.Bytes(), a.remote, a); failure != nil || a.reply != nil {
		return failure
	}
	return notMCP(resp.StatusCode, errors.New("the response does not answer the request"))
}

// take handles a message from the server's session r, or an array of them as
// revision 2025-03-26 allows. The reply to a, which may be nil, goes in a.reply.
func (b *httpBinding) take(data []byte, r *remote, a *attempt) *policy.Failure {
	var batch []json.RawMessage
	if !bytes.HasPrefix(bytes.TrimSpace(data), []byte("[")) || json.Unmarshal(data, &batch) != nil {
		return b.takeOne(data, r, a)
	}
	var failure *policy.Failure
	for _, one := range batch {
		failure = cmp.Or(failure, b.takeOne(one, r, a))
		if a != nil && a.reply != nil {
			a, failure = nil, nil // The rest can't undo the reply.
		}
	}
	return failure
}

func (b *httpBinding) takeOne(data []byte, r *remote, a *attempt) *policy.Failure {
	if a != nil {
		if a.reply = resultFor(a.id, data); a.reply != nil {
			return nil
		}
	}
	msg, err := jsonrpc.DecodeMessage(data)
	switch msg := msg.(type) {
	case *jsonrpc.Request:
		b.conn.receive(msg, r, a)
	case *jsonrpc.Response:
		if a != nil && msg.ID == a.id {
			a.reply = msg
		}
	}
	switch {
	case err == nil || a == nil:
	case !json.Valid(data):
		return cutOff(io.ErrUnexpectedEOF)
	case errorIn(data) != nil:
		a.reply = &jsonrpc.Response{Error: errorIn(data)}
	default:
		return notMCP(http.StatusOK, fmt.Errorf("the reply is not JSON-RPC: %v", err)) //nolint:errorlint // It is not the server's error.
	}
	return nil
}
