package policy

import (
	"net/http"
	"strings"

	"github.com/retry/retry/internal/enum"
)

// Effect is what a call does on the server, and so whether it is safe to repeat. Every Effect but
// Write is idempotent.
type Effect uint8

const (
	// Write must not run twice.
	Write Effect = iota
	// KeyedWrite has an Idempotency-Key, so the server runs it once however often it arrives.
	KeyedWrite
	// IdempotentWrite leaves the same state after two runs as after one, as PUT does.
	IdempotentWrite
	// Read changes nothing.
	Read
	// ReadAfterWrite fetches the result of a Write that has run, as the GET after a 303 does. The
	// read may be repeated, but the write before it may not.
	ReadAfterWrite
)

// String returns the value in words.
func (e Effect) String() string {
	return enum.Name(e, "write", "keyed write", "idempotent write", "read", "read after write")
}

// RPCEffect returns the effect of a method such as "/pkg.Service/GetItem". A method is a Write
// unless one of these holds:
//
//   - Its name starts with the word Get, List, Search, Describe or Lookup, perhaps after Batch, and
//     has no And, Or or Then.
//   - Its descriptor has an idempotency_level or a GET binding.
//   - It is a known read of a particular service, such as a health check or model inference.
func RPCEffect(method string) Effect {
	if isNamedAsRead(method[strings.LastIndexByte(method, '/')+1:]) || isKnownRead(knownRPCs, method, nil) {
		return Read
	}
	return declaredEffect(strings.TrimPrefix(method, "/"))
}

// HTTPEffect returns the effect of a request. GET, HEAD, OPTIONS, TRACE and QUERY are reads, and so
// are these POSTs:
//
//   - an RPC over Connect, Twirp or gRPC-Web that [RPCEffect] counts as a read;
//   - a Google custom method such as :batchGet, or an X-Amz-Target, with a read's name;
//   - model inference, such as chat completions and embeddings;
//   - a GraphQL query, sent with its text to a path that contains "graphql" or ends in /gql or /query.
//
// Any other request with an Idempotency-Key is a KeyedWrite. Otherwise PUT and DELETE are
// IdempotentWrites, and the rest are Writes.
//
// HTTPEffect calls body only for a POST that may be GraphQL. body must return the whole request
// body, or nil. Package httptransport returns nil for one of over 1 MiB.
func HTTPEffect(req *http.Request, body func() []byte) Effect {
	effect := Write
	switch req.Method {
	case http.MethodGet, "", http.MethodHead, http.MethodOptions, http.MethodTrace, "QUERY":
		return Read
	case http.MethodPut, http.MethodDelete:
		effect = IdempotentWrite
	case http.MethodPost:
		effect = postEffect(req, body)
	}
	if effect != Read && hasIdempotencyKey(req.Header) {
		return KeyedWrite
	}
	return effect
}

func hasIdempotencyKey(header http.Header) bool {
	for name, values := range header {
		// To net/http, a key with no values marks the request without being sent.
		if (strings.EqualFold(name, "Idempotency-Key") || strings.EqualFold(name, "X-Idempotency-Key")) &&
			(len(values) == 0 || strings.TrimSpace(values[0]) != "") {
			return true
		}
	}
	return false
}

// postEffect finds the reads that travel as POSTs.
func postEffect(req *http.Request, body func() []byte) Effect {
	path := req.URL.Path
	if req.URL.RawPath != "" {
		path = req.URL.RawPath // An escaped slash or colon is part of a name.
	}
	parent, last := cutLast(path, '/')
	if _, verb := cutLast(last, ':'); verb != last && !strings.ContainsAny(verb, "-_") && isNamedAsRead(verb) && hasVersion(path) {
		return Read // A custom method, as in /v1/documents:batchGet (AIP-136).
	}
	if isKnownRead(knownPosts, path, req.Header) || namesReadInHeader(req.Header) {
		return Read
	}
	if _, service := cutLast(parent, '/'); isRPC(parent, service, last, req.Header) {
		return RPCEffect(path[len(parent)-len(service)-1:])
	}
	if mayBeGraphQL(req) && isGraphQLQuery(req, body()) {
		return Read
	}
	return Write
}

func cutLast(s string, separator byte) (before, after string) {
	i := strings.LastIndexByte(s, separator)
	return s[:max(i, 0)], s[i+1:]
}

func hasVersion(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if len(segment) > 1 && segment[0] == 'v' && '0' <= segment[1] && segment[1] <= '9' {
			return true
		}
	}
	return false
}

// isRPC tells the path of a Connect, Twirp or gRPC-Web call from a resource's,
// such as /shop/list, where a POST may well make a list.
func isRPC(parent, service, method string, header http.Header) bool {
	if service == "" || len(parent) == len(service) {
		return false
	}
	pkg, name := cutLast(service, '.')
	if pkg != "" && startsUpper(name) && startsUpper(method) || strings.HasSuffix(parent[:len(parent)-len(service)], "/twirp/") {
		return true
	}
	return len(header["Connect-Protocol-Version"])+len(header["Twirp-Version"]) > 0 ||
		hasAnyPrefix(first(header["Content-Type"]), "application/grpc", "application/connect+")
}

func startsUpper(s string) bool { return s != "" && 'A' <= s[0] && s[0] <= 'Z' }
func startsLower(s string) bool { return s != "" && 'a' <= s[0] && s[0] <= 'z' }

// isNamedAsRead reports whether a name starts with a word that can't begin a
// write, and joins no second action to it. Listen and GetOrCreate are not reads.
func isNamedAsRead(name string) bool {
	verb, rest := cutWord(name)
	if strings.EqualFold(verb, "batch") {
		verb, rest = cutWord(rest)
	}
	switch strings.ToLower(verb) {
	case "get", "list", "search", "describe", "lookup":
	default:
		return false
	}
	for rest != "" {
		var word string
		if word, rest = cutWord(rest); strings.EqualFold(word, "and") || strings.EqualFold(word, "or") || strings.EqualFold(word, "then") {
			return false
		}
	}
	return true
}

// cutWord splits the first word off a name in CamelCase or snake_case.
func cutWord(name string) (word, rest string) {
	end := min(1, len(name))
	for startsUpper(name) && startsUpper(name[end:]) && !startsLower(name[end+1:]) {
		end++ // An acronym ends where the next word's capital is.
	}
	for startsLower(name[end:]) {
		end++
	}
	return name[:end], strings.TrimLeft(name[end:], "_-")
}
