package policy

import (
	"cmp"
	"encoding/json"
	"net/http"

	"google.golang.org/grpc/codes"
)

// Codes of JSON-RPC 2.0 and of MCP. Servers give the rest of -32000 to -32099
// their own meanings, so only the message and the data tell what those are.
const (
	rpcParseError       = -32700
	rpcInvalidRequest   = -32600
	rpcMethodNotFound   = -32601
	rpcInvalidParams    = -32602
	rpcInternalError    = -32603
	mcpResourceNotFound = -32002
)

// FromJSONRPC describes a JSON-RPC error. data is its raw data member, if any. The caller sets Err.
//
// JSON-RPC has no code for a rate limit. So after the code it looks at fields such as status, code,
// retryAfter and details, and then for an English statement such as "Rate limit exceeded" that
// opens one of the message's first clauses. It ignores quoted text.
//
// The server may have done half of its work, so only a plain rate limit is Refused. "notify team:
// rate limit exceeded" has an unknown fate.
func FromJSONRPC(code int64, message string, data []byte) Failure {
	var r report
	fallback := codes.Unknown
	switch {
	case code == rpcParseError, code == rpcInvalidParams:
		return Failure{Code: codes.InvalidArgument, Answered: true}
	case code == rpcMethodNotFound:
		return Failure{Code: codes.Unimplemented, Answered: true}
	case code == rpcInvalidRequest: // Some servers refuse anything with it.
		fallback = codes.InvalidArgument
	case code == rpcInternalError:
		fallback = codes.Internal
	case code == mcpResourceNotFound:
		fallback = codes.NotFound
	case code >= 400 && code <= 599:
		r.httpStatus = int(code)
	}
	return fromMessage(r, message, data, fallback)
}

// FromToolResult describes an MCP tool result that has isError set, in the way that [FromJSONRPC]
// does. text is its joined text content, and structured is its raw structured content, if any. A
// tool's ordinary error has the code Unknown, which is not retried. The caller sets Err.
func FromToolResult(text string, structured []byte) Failure {
	return fromMessage(report{}, text, structured, codes.Unknown)
}

// fromMessage classifies an error by its data's fields, or failing that by the words of its text.
func fromMessage(r report, text string, data []byte, fallback codes.Code) Failure {
	text = clip(text)
	r.addJSON(parseJSON(clip(data)))
	said := readMessage(text)
	// Data that is only a string is the text of an exception, raised at any step.
	if len(data) <= maxText && json.Unmarshal(data, &r.message) == nil && said.code == codes.OK && r.message != "" {
		said.indirect = true
	}
	r.addJSON(said.embedded)
	if said.code == codes.OK && r.message != "" {
		inner := readMessage(r.message)
		inner.indirect = inner.indirect || said.indirect
		said = inner
	}

	r.addSigns(nil, "")
	f := Failure{Code: r.code}
	if f.Code == codes.OK && r.httpStatus != 0 {
		f.Code = codeOfStatus(r.httpStatus)
	}
	if f.Code == codes.PermissionDenied && (r.shortage > noShortage || said.code == codes.ResourceExhausted) {
		f.Code = codes.ResourceExhausted // As with an HTTP 403.
	}
	f.Code = cmp.Or(f.Code, said.code, fallback)
	if !isRetryable(f.Code) {
		return f
	}

	whole := text + "\n" + r.message
	r.stated = cmp.Or(r.stated, waitInMessage(whole))
	if f.Code == codes.ResourceExhausted {
		if r.quota.Period == 0 {
			r.addPeriodInMessage(whole)
		}
		gateway := r.httpStatus == http.StatusBadGateway || r.httpStatus == http.StatusGatewayTimeout ||
			said.code == codes.Unavailable || said.code == codes.DeadlineExceeded
		if !said.indirect && !gateway && !mentionsWork(whole) {
			f.Fate = Refused
		}
	}
	r.apply(&f)
	f.Final = f.Final || r.unretryable
	return f
}
