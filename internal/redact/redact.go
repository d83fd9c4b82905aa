// Package redact takes secrets out of URLs before they are logged.
package redact

import (
	"regexp"
	"strings"
	"sync"
)

const mask = "…"

// minSecret is the length from which a segment has to read as words to be shown.
const minSecret = 12

// Compiled on first use, as most programs never need them.
var (
	urlInText = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`://[^/\s"]*/[^\s"?]*`) })
	// userOrQuery matches a URL's user information, and a query after any path.
	userOrQuery = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(://)[^/\s"@]*@|([^\s"]\?)[^\s"]+`) })
)

// Text masks the user, the query and the secrets in the path of each URL in text.
func Text(text string) string {
	text = userOrQuery().ReplaceAllString(text, "$1$2"+mask)
	return urlInText().ReplaceAllStringFunc(text, func(url string) string {
		end := len("://") + strings.IndexByte(url[len("://"):], '/')
		return url[:end] + Path(url[end:])
	})
}

// Path masks what may be a secret in a URL's path: each long segment that does
// not read as words, and all that follows a segment such as "hooks" or "token".
func Path(path string) string {
	var masked []string // nil until there is something to mask
	hidden, i := false, 0
	for segment := range strings.SplitSeq(path, "/") {
		if hidden && segment != "" || len(segment) >= minSecret && !isWords(segment) {
			if masked == nil {
				masked = strings.Split(path, "/")
			}
			masked[i] = mask
			if name, verb, ok := strings.Cut(segment, ":"); ok && !hidden && name != "" && len(verb) < 2*minSecret && isWords(verb) {
				masked[i] += ":" + verb // Google's custom methods.
			}
		}
		hidden = hidden || announcesSecret(segment)
		i++
	}
	if masked == nil {
		return path
	}
	return strings.Join(masked, "/")
}

func announcesSecret(segment string) bool {
	for _, word := range [...]string{"hook", "hooks", "key", "token", "secret"} {
		if n := len(segment) - len(word); n >= 0 && strings.EqualFold(segment[n:], word) {
			return true
		}
	}
	return false
}

// isWords reports whether s is made of words, in any common casing, and short
// numbers. Few random strings are: they mix digits or capitals into their
// letters, or lack vowels.
func isWords(s string) bool {
	abbreviations := 0
	for part := range strings.FieldsFuncSeq(s, func(r rune) bool { return strings.ContainsRune("-_.:", r) }) {
		letters := strings.TrimRight(part, "0123456789")
		short := len(letters) <= 3 || len(letters) == 4 && !strings.ContainsAny(letters, "0123456789") // As k8s and HTTP are.
		if len(part)-len(letters) > 4 || !short && !isCamelCase(letters) && !isVersion(part) {
			return false
		}
		if len(letters) > 2 && !strings.ContainsAny(letters, vowels) {
			abbreviations++
		}
	}
	return abbreviations <= 1
}

const vowels = "aeiouyAEIOUY"

func isVersion(s string) bool {
	rest, ok := strings.CutPrefix(strings.TrimRight(s, "0123456789"), "v")
	rest = strings.TrimLeft(rest, "0123456789")
	return ok && (rest == "alpha" || rest == "beta")
}

func isCamelCase(s string) bool {
	const longestWord, mostConsonants = 15, 4
	length, consonants := 0, 0
	for i, r := range s {
		upper := 'A' <= r && r <= 'Z'
		if upper && i > 0 && length < 3 || !upper && (r < 'a' || r > 'z') {
			return false
		}
		if upper {
			length, consonants = 0, 0
		}
		if consonants++; strings.ContainsRune(vowels, r) {
			consonants = 0
		}
		if length++; length > longestWord || consonants > mostConsonants {
			return false
		}
	}
	return true
}
