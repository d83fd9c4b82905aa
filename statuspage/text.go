package statuspage

import (
	"regexp"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/retry/retry/internal/redact"
)

const (
	ellipsis = "…"
	// longestName is in characters.
	longestName = 120
	// A random string of shortestToken characters or more is masked. Its first tokenStart stay, so
	// that rows can be told apart.
	shortestToken, tokenStart = 24, 8
)

func lazyRegexp(pattern string) func() *regexp.Regexp {
	return sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
}

var (
	// userAndPassword allows any character in the password, as people rarely escape it.
	userAndPassword = lazyRegexp(`(?s)^[^/]*:.*@`)
	notAPort        = lazyRegexp(`^[^:\[]*:\d*[^\d,\s]`)
	// pathInText stops at the wildcards and commas in a limit's list of methods.
	pathInText   = lazyRegexp(`/[^\s*,]+`)
	namedSecret  = lazyRegexp(`(?i)((?:password|secret|token|api[_-]?key)=)[^\s;&]+`)
	token        = lazyRegexp(`[\w+=-]{` + strconv.Itoa(shortestToken) + `,}`)
	alphanumeric = lazyRegexp(`[[:alnum:]]{16,}`)
)

// display makes a name from a user or a server safe to show. It masks before it
// shortens, as half of a URL may no longer look like one.
func display(name string) string {
	if strings.ContainsAny(name, "/?@") {
		name = maskURL(name)
	}
	if strings.Contains(name, "=") {
		name = namedSecret().ReplaceAllString(name, "$1"+ellipsis)
	}
	if len(name) >= shortestToken {
		name = token().ReplaceAllStringFunc(name, maskToken)
	}
	return printable(name)
}

// maskURL goes further than redact.Text, which looks for URLs in sentences. A key
// may be a URL that has no scheme, or has spaces in it.
func maskURL(name string) string {
	url, query := cutQuery(name)
	scheme, rest := "", url
	if before, after, ok := strings.Cut(url, "://"); ok {
		scheme, rest = before+"://", after
	}
	authority, _, _ := strings.Cut(rest, "/")
	user := userAndPassword().FindString(name[len(scheme):])
	if user == "" && scheme != "" {
		user = authority[:strings.LastIndexByte(authority, '@')+1]
	}
	switch {
	case len(user) > len(rest), user == "" && scheme != "" && notAPort().MatchString(authority):
		// The password runs into the query, or Usage cut a long key before its "@".
		return scheme + ellipsis
	case user != "":
		scheme, rest = scheme+ellipsis+"@", rest[len(user):]
	}
	return scheme + pathInText().ReplaceAllStringFunc(rest, redact.Path) + query
}

// cutQuery returns what comes before any query or fragment, and a mask for the rest.
func cutQuery(name string) (url, mask string) {
	end := strings.IndexAny(name, "?#")
	if end >= 0 && !strings.Contains(name[:end], "/") {
		end = strings.IndexByte(name, '?') // "shard#3" has no fragment.
	}
	if end < 0 || end == len(name)-1 {
		return name, ""
	}
	return name[:end], name[end:end+1] + ellipsis
}

// maskToken hides an API key that serves as a retry.Key. UUIDs and words stay.
func maskToken(s string) string {
	for _, run := range alphanumeric().FindAllString(s, -1) {
		if strings.ContainsAny(run, "0123456789") && redact.Path(run) != run {
			return s[:tokenStart] + ellipsis
		}
	}
	return s
}

// printable shortens s. It escapes, as Go would, each character that could hide or reorder text and
// each byte that is not UTF-8.
func printable(s string) string {
	var out strings.Builder
	for n := 0; s != ""; n++ {
		if n == longestName {
			return out.String() + ellipsis
		}
		r, size := utf8.DecodeRuneInString(s)
		if strconv.IsPrint(r) && (r != utf8.RuneError || size > 1) {
			out.WriteString(s[:size])
		} else {
			out.WriteString(strings.Trim(strconv.Quote(s[:size]), `"`))
		}
		s = s[size:]
	}
	return out.String()
}

// duration prints rounded, as in "1m" or "2.99s", in a form that time.ParseDuration accepts.
type duration time.Duration

func (d duration) String() string {
	rounded := time.Duration(d)
	switch {
	case rounded >= 10*time.Second:
		rounded = rounded.Round(time.Second)
	case rounded >= time.Second:
		rounded = rounded.Round(10 * time.Millisecond)
	case rounded >= time.Millisecond:
		rounded = rounded.Round(time.Millisecond)
	}
	s := rounded.String()
	if strings.HasSuffix(s, "m0s") {
		s = strings.TrimSuffix(s, "0s")
	}
	if strings.HasSuffix(s, "h0m") {
		s = strings.TrimSuffix(s, "0m")
	}
	return s
}

func (d duration) MarshalText() ([]byte, error) { return []byte(d.String()), nil }

// withCommas groups the digits of a count in threes.
func withCommas(n int64) string {
	s := strconv.FormatInt(n, 10)
	for i := len(s) - 3; i > 0 && s[i-1] != '-'; i -= 3 {
		s = s[:i] + "," + s[i:]
	}
	return s
}
