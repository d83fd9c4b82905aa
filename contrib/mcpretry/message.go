package mcpretry

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	fastjson "github.com/segmentio/encoding/json"
)

// message is what every attempt of a call sends: a request, a notification, or
// the answer to a request from the server.
type message struct {
	method string
	params json.RawMessage
	isCall bool
	answer *jsonrpc.Response

	// pinned is the only server session that may get the message, if set.
	pinned *remote
	// handshake is set for the steps that open a session.
	handshake bool
	// background is set for a call that this package makes by itself, which must not prompt a login.
	background bool
}

// idempotent reports whether the protocol makes any such message safe to repeat.
func (m *message) idempotent() bool {
	switch m.method {
	case methodDiscover, methodInitialize, methodPing, methodSubscribe, methodUnsubscribe, methodSetLevel,
		"resources/read", "prompts/get", "completion/complete":
		return true
	}
	return !m.isCall || strings.HasSuffix(m.method, "/list")
}

// head has the few parameters of a request that this package reads.
type head struct {
	Name string `json:"name"`
	URI  string `json:"uri"`
	Meta struct {
		ProgressToken json.RawMessage `json:"progressToken"`
		Version       string          `json:"io.modelcontextprotocol/protocolVersion"`
	} `json:"_meta"`
}

func (m *message) head() (h head) {
	_ = fastjson.Unmarshal(m.params, &h) // Bad parameters are for the server to refuse.
	return h
}

// withProgressToken adds a token to parameters that have none, as a server
// reports progress only when asked. It joins bytes, since decoding and encoding
// large arguments again would slow a call by a third.
func withProgressToken(params json.RawMessage, token string) json.RawMessage {
	const opening = `{"_meta":{"`
	out := make([]byte, 0, len(params)+len(token)+32)
	out = append(append(append(out, opening+`progressToken":"`...), token...), '"')
	if rest, ok := bytes.CutPrefix(params, []byte(opening)); ok {
		return append(append(out, `,"`...), rest...)
	}
	if bytes.HasPrefix(params, []byte(`{"name":`)) {
		return append(append(out, `},`...), params[1:]...)
	}
	return params // Middleware has put in a type of its own.
}

// resultFor is a fast path for the usual reply. It returns data as a response, without copying, if
// it is a successful result for id. Otherwise it returns nil.
func resultFor(id jsonrpc.ID, data []byte) *jsonrpc.Response {
	// fastjson has no limit on recursion, so leave anything that may be deep to the SDK, which has one.
	const maxNesting = 10_000
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) > maxNesting {
		return nil
	}
	var reply struct {
		Version string          `json:"jsonrpc"`
		ID      int64           `json:"id"`
		Result  json.RawMessage `json:"result"`
		Error   *struct{}       `json:"error"`
	}
	_, err := fastjson.Parse(data, &reply, fastjson.ZeroCopy|fastjson.DontMatchCaseInsensitiveStructFields)
	if err != nil || reply.Version != "2.0" || id.Raw() != reply.ID || reply.Result == nil || reply.Error != nil {
		return nil
	}
	return &jsonrpc.Response{ID: id, Result: reply.Result}
}

// tokenKey spells a progress token the same however it was escaped.
func tokenKey(raw json.RawMessage) string {
	var token any
	if json.Unmarshal(raw, &token) != nil || token == nil {
		return ""
	}
	return fmt.Sprint(token)
}

// encode is json.Marshal for values that can't fail.
func encode(fields map[string]any) json.RawMessage {
	raw, _ := json.Marshal(fields)
	return raw
}
