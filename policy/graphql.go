package policy

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strings"
)

// mayBeGraphQL goes by the path, because another API may use {"query": ...} to save a search.
func mayBeGraphQL(req *http.Request) bool {
	path := strings.ToLower(strings.TrimSuffix(req.URL.Path, "/"))
	named := strings.Contains(path, "graphql") || strings.HasSuffix(path, "/gql") || strings.HasSuffix(path, "/query")
	// Some servers let the URL give the document.
	return (named || isRawGraphQL(first(req.Header["Content-Type"]))) && !strings.Contains(req.URL.RawQuery, "query=")
}

func isRawGraphQL(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.EqualFold(strings.TrimSpace(media), "application/graphql")
}

// isGraphQLQuery reports whether a body runs nothing but queries.
func isGraphQLQuery(req *http.Request, body []byte) bool {
	if isRawGraphQL(first(req.Header["Content-Type"])) {
		return runsOnlyQueries(string(body), "")
	}
	if body = bytes.TrimLeft(body, "\ufeff \t\r\n"); bytes.HasPrefix(body, []byte("{")) {
		body = bytes.Join([][]byte{[]byte("["), body, []byte("]")}, nil) // A batch of one.
	}
	var batch []map[string]json.RawMessage
	if json.Unmarshal(body, &batch) != nil {
		return false
	}
	for _, request := range batch {
		var document, operation string
		if !strings.Contains(req.URL.RawQuery, "operationName=") { // If the URL names one too, the server may run either, so all must be queries.
			_ = json.Unmarshal(request["operationName"], &operation) // It may be absent or null.
		}
		if json.Unmarshal(request["query"], &document) != nil || !runsOnlyQueries(document, operation) {
			return false
		}
		// Databases have a /query path too, and SQL's "{call procedure}" looks like GraphQL's short form.
		if opening, _ := nextToken(document); opening == "{" && strings.HasSuffix(strings.TrimSuffix(req.URL.Path, "/"), "/query") {
			return false
		}
	}
	return len(batch) > 0
}

// runsOnlyQueries reports whether the named operation is a query, or with no name
// whether all of them are. It reads only the words that open each definition.
func runsOnlyQueries(document, operation string) bool {
	var (
		heading []string // the tokens of the current definition, outside brackets
		depth   int
		found   bool
	)
	for token, rest := nextToken(document); token != ""; token, rest = nextToken(rest) {
		switch token {
		case "{", "(", "[":
			depth++
		case ")", "]":
			depth--
		case "}":
			if depth--; depth != 0 {
				continue
			}
			kind, name := "query", ""
			if len(heading) > 0 {
				kind = heading[0]
			}
			if len(heading) > 1 {
				name = heading[1]
			}
			if chosen := operation == "" || operation == name; chosen && kind == "query" {
				found = true
			} else if chosen && kind != "fragment" {
				return false
			}
			heading = heading[:0]
		default:
			if depth == 0 && len(heading) < 2 {
				heading = append(heading, token)
			}
		}
	}
	return found && depth == 0 && len(heading) == 0
}

// nextToken returns a name, one punctuator, or a quote for a whole string. It
// follows section 2.1 of the GraphQL specification, and returns "" at the end.
func nextToken(text string) (token, rest string) {
	for text = skipSpace(text); text != "" && (text[0] == ',' || text[0] == '#'); text = skipSpace(text) {
		end := 1
		if text[0] == '#' {
			if end = strings.IndexAny(text, "\r\n"); end < 0 {
				return "", ""
			}
		}
		text = text[end:]
	}
	switch {
	case text == "":
		return "", ""
	case strings.HasPrefix(text, `"""`):
		return `"`, skipString(text[3:], `"""`, `\"""`)
	case text[0] == '"':
		return `"`, skipString(text[1:], `"`, `\"`, `\\`)
	}
	end := 0
	for end < len(text) && isNameByte(text[end]) {
		end++
	}
	return text[:max(end, 1)], text[max(end, 1):]
}

func isNameByte(c byte) bool {
	return c == '_' || '0' <= c && c <= '9' || 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z'
}

// skipString returns what follows the closing quote.
func skipString(text, quote string, escapes ...string) string {
	for text != "" && !strings.HasPrefix(text, quote) {
		step := 1
		for _, escape := range escapes {
			if strings.HasPrefix(text, escape) {
				step = len(escape)
			}
		}
		text = text[step:]
	}
	return strings.TrimPrefix(text, quote)
}
