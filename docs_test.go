package retry_test

import (
	"go/format"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func manual(t *testing.T) map[string]string {
	t.Helper()
	if _, err := os.Stat("examples/go.mod"); err != nil {
		t.Skip("the nested modules, which the docs quote and link to, are not in the root module's zip")
	}
	paths, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	pages := map[string]string{}
	for _, path := range append(paths, "README.md", "CHANGELOG.md", "CONTRIBUTING.md") {
		text, err := os.ReadFile(path)
		require.NoError(t, err)
		pages[path] = string(text)
	}
	return pages
}

func withoutSpacing(code string) string { return strings.Join(strings.Fields(code), " ") }

func TestCodeInTheDocsIsCompiled(t *testing.T) {
	pages := manual(t)
	var source strings.Builder
	require.NoError(t, filepath.WalkDir(".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(path) != ".go" {
			return err
		}
		code, err := os.ReadFile(path)
		source.WriteString(withoutSpacing(string(code)))
		return err
	}))
	for path, page := range pages {
		for _, block := range regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(page, -1) {
			if _, err := format.Source([]byte(block[1])); err != nil {
				t.Errorf("%s has code that is not whole statements or declarations:\n%s", path, block[1])
			}
			if !strings.Contains(source.String(), withoutSpacing(block[1])) {
				t.Errorf("%s has code that no .go file has:\n%s", path, block[1])
			}
		}
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for path, page := range pages {
		outsideCode := regexp.MustCompile("(?s)```.*?```|`[^`]*`").ReplaceAllString(page, "")
		for _, link := range regexp.MustCompile(`\]\(([\w./-]+)(?:#[\w-]+)?\)`).FindAllStringSubmatch(outsideCode, -1) {
			_, err := os.Stat(filepath.Join(filepath.Dir(path), link[1]))
			require.NoError(t, err, path)
		}
		if filepath.Dir(path) == "docs" {
			assert.Contains(t, pages["README.md"], "("+filepath.ToSlash(path)+")", "the README must list every page")
		}
	}
}
