package policy

import (
	"encoding/json"
	"strconv"
	"strings"
	"unicode"
)

const (
	// maxText is how much of a body or message is read.
	maxText      = 64 << 10
	maxJSONDepth = 32
)

// node is a JSON value. Error bodies are read as a tree, not into structs,
// because they arrive cut short and disagree on each field's type and spelling.
type node struct {
	key      string // folded; empty in an array
	text     string // a scalar as text
	children []node
}

// parseJSON returns as much of a leading object or array as can be read.
func parseJSON(text string) node {
	var root node
	if mayBeJSON(text) {
		decoder := json.NewDecoder(strings.NewReader(skipSpace(text)))
		decoder.UseNumber()
		root.decode(decoder, 0)
	}
	return root
}

func mayBeJSON(text string) bool { return hasAnyPrefix(skipSpace(text), "{", "[") }

func (n *node) decode(decoder *json.Decoder, depth int) (whole bool) {
	token, err := decoder.Token()
	if err != nil || depth > maxJSONDepth {
		return false
	}
	switch token := token.(type) {
	case string:
		n.text = token
	case json.Number:
		n.text = token.String()
	case bool:
		n.text = strconv.FormatBool(token)
	case json.Delim:
		for decoder.More() {
			var child node
			if token == '{' {
				key, err := decoder.Token()
				if err != nil {
					return false
				}
				name, _ := key.(string)
				child.key = fold(name)
			}
			whole := child.decode(decoder, depth+1)
			if token == '{' || child.children != nil { // Nothing reads the scalars in an array.
				n.children = append(n.children, child)
			}
			if !whole {
				return false
			}
		}
		_, err = decoder.Token()
	}
	return err == nil
}

// skipSpace drops leading white space and byte order marks.
func skipSpace(text string) string {
	for text != "" {
		switch c := text[0]; {
		case c == ' ', c == '\t', c == '\r', c == '\n':
			text = text[1:]
		case strings.HasPrefix(text, "\ufeff"):
			text = text[len("\ufeff"):]
		default:
			return text
		}
	}
	return text
}

// get returns the member with the folded key, or an empty node.
func (n node) get(key string) node {
	for i := range n.children {
		if n.children[i].key == key {
			return n.children[i]
		}
	}
	return node{}
}

// fold makes retry_after, Retry-After and retryAfter the same word.
func fold(name string) string {
	return strings.Map(func(r rune) rune {
		if r == '_' || r == '-' || r == ' ' {
			return -1
		}
		return unicode.ToLower(r)
	}, name)
}

// clip returns the part of text that is read.
func clip[T string | []byte](text T) string { return string(text[:min(len(text), maxText)]) }
