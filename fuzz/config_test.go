package fuzz_test

import (
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"

	"github.com/retry/retry/internal/fieldmask"
	"github.com/retry/retry/internal/pattern"
)

func FuzzFieldMask(f *testing.F) {
	for _, seed := range []string{
		"a", "*", "a(b,c(d/e)),f.g", "a.b,a", " a ( b ) ", "", "a(", "a)", "a,,b", "a&key=1", "a\r\nX-Evil: 1",
		strings.Repeat("a(", 40), strings.Repeat("n", 4000) + "(a,b,c)",
	} {
		f.Add(seed)
	}
	safe := regexp.MustCompile(`^[\w*,.()-]+$`)
	f.Fuzz(func(t *testing.T, text string) {
		mask, err := fieldmask.Parse(text)
		if err != nil {
			require.ErrorContains(t, err, "field mask")
			return
		}
		for _, spelling := range []string{mask.Nested, mask.Paths} {
			require.Regexp(t, safe, spelling)
			again, err := fieldmask.Parse(spelling)
			require.NoError(t, err)
			require.Equal(t, mask, again)
		}
	})
}

// FuzzMethodPattern checks the matcher against a regular expression.
func FuzzMethodPattern(f *testing.F) {
	f.Add("/v1/*/b", "/v1/a/b")
	f.Add("/a*a", "/a")
	f.Add("/*a*a*", "/ba")
	f.Add("/**", "/")
	f.Fuzz(func(t *testing.T, text, path string) {
		set, err := pattern.Compile([]string{text})
		if err != nil || !strings.HasPrefix(text, "/") || text != strings.TrimSpace(text) || !utf8.ValidString(text+" "+path) {
			t.Skip()
		}
		oracle, err := regexp.Compile("(?s)^" + strings.ReplaceAll(regexp.QuoteMeta(text), `\*`, ".*") + "$")
		if err != nil || strings.Contains(text, `\`) {
			t.Skip()
		}
		require.Equal(t, oracle.MatchString(path), set.Match("GET", "api.test", path))
	})
}
