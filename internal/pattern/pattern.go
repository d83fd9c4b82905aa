// Package pattern matches calls against the method patterns of rules and limits.
package pattern

import (
	"fmt"
	"strings"
	"unicode"
)

// List matches a call if any of its patterns does.
type List []pattern

type pattern struct {
	verb string
	// name is the whole pattern, for functions.
	name, host, path glob
}

// Compile reads patterns of the form "[VERB ][host]/path" or "name", in which
// * stands for any run of characters.
func Compile(texts []string) (List, error) {
	list := make(List, len(texts))
	for i, text := range texts {
		p := &list[i]
		rest := strings.TrimSpace(text)
		if verb, after, ok := strings.Cut(rest, " "); ok && strings.ContainsAny(after, "/*") && isWord(verb) {
			p.verb, rest = strings.ToUpper(verb), strings.TrimSpace(after)
		}
		if rest == "" || strings.Contains(rest, "://") || strings.Contains(rest, "?") {
			return nil, fmt.Errorf(`%s[%d] must be a name or "[VERB ][host]/path", with no scheme or query`, "Methods", i)
		}
		p.name, p.path = strings.Split(strings.TrimSpace(text), "*"), strings.Split(rest, "*")
		if slash := strings.IndexByte(rest, '/'); slash > 0 {
			p.host = strings.Split(strings.ToLower(rest[:slash]), "*")
			p.path = strings.Split(rest[slash:], "*")
		}
	}
	return list, nil
}

// Verbs returns the texts that are only an HTTP verb, such as "POST". Compile takes those for
// functions' names, which they may also be.
func Verbs(texts []string) (verbs []string) {
	for _, text := range texts {
		switch text = strings.TrimSpace(text); text {
		case "GET", "HEAD", "OPTIONS", "TRACE", "QUERY", "PUT", "DELETE", "POST", "PATCH":
			verbs = append(verbs, text)
		}
	}
	return verbs
}

func isWord(s string) bool {
	return !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsLetter(r) })
}

// Match reports whether the call fits a pattern. Functions have no verb or host.
func (s List) Match(verb, host, path string) bool {
	for i := range s {
		if s[i].match(verb, host, path) {
			return true
		}
	}
	return false
}

func (p *pattern) match(verb, host, path string) bool {
	switch {
	case verb == "" && host == "":
		return p.name.match(path)
	case p.verb != "" && p.verb != verb:
		return false
	}
	return p.path.match(path) && (p.host == nil || p.host.match(strings.ToLower(host)))
}

// glob holds the literal text between the stars.
type glob []string

func (g glob) match(s string) bool {
	if len(g) == 1 {
		return s == g[0]
	}
	s, ok := strings.CutPrefix(s, g[0])
	for i := 1; ok && i < len(g)-1; i++ {
		_, s, ok = strings.Cut(s, g[i])
	}
	return ok && strings.HasSuffix(s, g[len(g)-1])
}

// Host spells a server's host and port as patterns and holds know it, whatever
// the protocol: in lower case, and without the ports 443 and 80.
func Host(hostPort string) string {
	host, cut := strings.CutSuffix(hostPort, ":443")
	if !cut {
		host = strings.TrimSuffix(host, ":80")
	}
	return strings.ToLower(host)
}
