package retry_test

import (
	"fmt"
	"go/format"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	goBlock     = regexp.MustCompile("(?s)```go\r?\n(.*?)```")
	fencedBlock = regexp.MustCompile("(?s)```.*?```")
	inlineCode  = regexp.MustCompile("`[^`]*`")
	pageLink    = regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]*))?\)`) // A URL has a colon, so it does not match.
	pageHeading = regexp.MustCompile(`(?m)^#+ (.*?)\r?$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

func manual(t *testing.T) map[string]string {
	t.Helper()
	if _, err := os.Stat("examples/go.mod"); err != nil {
		t.Skip("the nested modules, which the docs quote and link to, are not in the root module's zip")
	}
	names, err := filepath.Glob("docs/*.md")
	require.NoError(t, err)
	pages := map[string]string{}
	for _, name := range append(names, "README.md", "CHANGELOG.md", "CONTRIBUTING.md") {
		text, err := os.ReadFile(name)
		require.NoError(t, err)
		pages[filepath.ToSlash(name)] = string(text)
	}
	return pages
}

// unindented keeps line breaks, so that an excerpt has to be whole lines.
func unindented(code string) string {
	var lines strings.Builder
	for line := range strings.Lines(code) {
		if words := strings.Fields(line); len(words) > 0 {
			lines.WriteString("\n" + strings.Join(words, " "))
		}
	}
	return lines.String() + "\n"
}

// codeFaults describes each Go block of page that is not whole statements from source, which is unindented.
func codeFaults(page, source string) (faults []string) {
	for _, block := range goBlock.FindAllStringSubmatch(page, -1) {
		if _, err := format.Source([]byte(block[1])); err != nil {
			faults = append(faults, "not whole statements or declarations:\n"+block[1])
		} else if !strings.Contains(source, unindented(block[1])) {
			faults = append(faults, "not in any Go file:\n"+block[1])
		}
	}
	return faults
}

// linkFaults describes each link on the named page that leads to no file or no heading.
func linkFaults(files fs.FS, name string) (faults []string) {
	page, _ := fs.ReadFile(files, name)
	text := inlineCode.ReplaceAllString(fencedBlock.ReplaceAllString(string(page), ""), "")
	for _, link := range pageLink.FindAllStringSubmatch(text, -1) {
		target, anchor := name, link[2]
		if link[1] != "" {
			target = path.Join(path.Dir(name), link[1])
		}
		if _, err := fs.Stat(files, target); err != nil {
			faults = append(faults, "no file "+target)
		} else if anchor != "" && !slices.Contains(anchorsOf(files, target), anchor) {
			faults = append(faults, fmt.Sprintf("no heading #%s in %s", anchor, target))
		}
	}
	return faults
}

// anchorsOf spells a page's headings as GitHub does.
func anchorsOf(files fs.FS, name string) (anchors []string) {
	page, _ := fs.ReadFile(files, name)
	for _, heading := range pageHeading.FindAllStringSubmatch(fencedBlock.ReplaceAllString(string(page), ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
	}
	return anchors
}

func TestCodeInTheDocsIsCompiled(t *testing.T) {
	pages := manual(t)
	var source strings.Builder
	require.NoError(t, filepath.WalkDir(".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || filepath.Ext(name) != ".go" {
			return err
		}
		code, err := os.ReadFile(name)
		source.WriteString(unindented(string(code)))
		return err
	}))
	for name, page := range pages {
		assert.Empty(t, codeFaults(page, source.String()), name)
	}
}

func TestLinksInTheDocsLeadSomewhere(t *testing.T) {
	pages := manual(t)
	for name := range pages {
		assert.Empty(t, linkFaults(os.DirFS("."), name), name)
		if path.Dir(name) == "docs" {
			assert.Contains(t, pages["README.md"], "("+name+")", "the README must list every page")
		}
	}
}

func TestTheCheckOfCodeFindsFaults(t *testing.T) {
	source := unindented("func f() {\n\tc := open(a,\n\t\tb(),\n\t)\n\t// old()\n\tif c {\n\t\tuse(c)\n\t}\n}\n")
	for block, want := range map[string]int{
		"c := open(a,\n\tb(),\n)": 0,
		"use(c)":                  0,
		"c := open(a,\n\tb(),":    1, // An unclosed call.
		"b(),":                    1, // Only an argument.
		"if c {\n\tuse(c)":        1, // An unclosed block.
		"use(d)":                  1, // Not in the source.
		"old()":                   1, // Only in a comment.
	} {
		assert.Len(t, codeFaults("```go\n"+block+"\n```", source), want, block)
	}
}

func TestTheCheckOfLinksFindsFaults(t *testing.T) {
	for link, want := range map[string]int{
		"b.md": 0, "b.md#poll-or-use-do": 0, "#top": 0, "../docs": 0, "https://example.com/a#b": 0,
		"c.md": 1, "b.md#top": 1, "#poll-or-use-do": 1, "b.md#comment": 1,
	} {
		files := fstest.MapFS{
			"docs/a.md": {Data: []byte("# Top\n\nSee [`this`](" + link + ").\n")},
			"docs/b.md": {Data: []byte("## Poll, or use `Do`\n\n```sh\n# comment\n```\n")},
		}
		assert.Len(t, linkFaults(files, "docs/a.md"), want, link)
	}
}
