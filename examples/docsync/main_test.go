package main

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/examples/docsync/standin"
)

func filesBelow(t *testing.T, folder string) (files []string) {
	require.NoError(t, fs.WalkDir(os.DirFS(folder), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && entry.Type().IsRegular() {
			files = append(files, path)
		}
		return err
	}))
	return files
}

func pages(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprintf("documents/example.com/%d", i))
	}
	return names
}

func TestMirrorsTheSampleFromTheStandIn(t *testing.T) {
	t.Setenv(keyVariable, "")
	synctest.Test(t, func(t *testing.T) {
		folder := t.TempDir()
		var out strings.Builder
		require.NoError(t, run(t.Context(), []string{"-out", folder}, &out))

		assert.Len(t, filesBelow(t, folder), 597)
		content, err := os.ReadFile(filepath.Join(folder, "docs.example.com", "guide", "page-7.md"))
		require.NoError(t, err)
		assert.Equal(t, standin.Content("documents/docs.example.com/guide/page-7"), string(content))
		assert.Contains(t, out.String(), "3 not found, 0 failed")
		assert.Regexp(t, `Quota: \d\d requests for 3000 reads. The cache saved 2400 and batches saved 5\d\d`, out.String())
		assert.Regexp(t, `The field mask saved [1-9]\d+ of`, out.String())
	})
}

func TestReadsAListAsPeopleWriteIt(t *testing.T) {
	list := "\ufeffdocuments/a.dev/x\r\n\r\n# guides\r\n  https://a.dev/x/ \r\na.dev/x?hl=en#top"
	assert.Equal(t, []string{"documents/a.dev/x", "documents/a.dev/x", "documents/a.dev/x"}, parseNames(list))
}

func TestNoNameWritesOutsideTheFolder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent := t.TempDir()
		folder := filepath.Join(parent, "out")
		require.NoError(t, os.Mkdir(folder, 0o750))
		if err := os.Symlink(parent, filepath.Join(folder, "link")); err != nil {
			t.Skip("no symbolic links here:", err)
		}
		_, s := startStandIn(t)
		names := []string{
			"documents/../up", "documents/a/../../up", "documents/" + filepath.ToSlash(parent) + "/absolute",
			"documents/link/through", "documents/nul\x00", "documents/a.dev/fine",
		}
		err := job{names, folder, defaultMask, 4}.run(t.Context(), s, io.Discard)
		require.EqualError(t, err, "5 documents failed")
		assert.Equal(t, []string{"out/a.dev/fine.md"}, filesBelow(t, parent))
	})
}

func TestABadMaskCostsLittleAndWritesNothing(t *testing.T) {
	for mask, budget := range map[string]int{"documents(content": 0, "documents(contnet)": 21, "documents(name)": 1} {
		synctest.Test(t, func(t *testing.T) {
			folder := t.TempDir()
			service, s := startStandIn(t)
			require.Error(t, job{pages(20), folder, mask, 20}.run(t.Context(), s, io.Discard))
			assert.Equal(t, budget, service.Counts().Requests, mask)
			assert.Empty(t, filesBelow(t, folder))
		})
	}
}

func TestShowsProgressWhileHeldAndStopsWhenInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		folder := t.TempDir()
		_, s := startStandIn(t)
		ctx, cancel := context.WithTimeout(t.Context(), 12*time.Second)
		defer cancel()
		var out strings.Builder
		require.ErrorIs(t, job{pages(150), folder, defaultMask, 1}.run(ctx, s, &out), context.DeadlineExceeded)
		assert.Equal(t, 3, strings.Count(out.String(), "100 of 150 reads, 100 requests\n"), out.String())
		assert.Len(t, filesBelow(t, folder), 100)
	})
}

func TestRefusesBadArguments(t *testing.T) {
	t.Setenv(keyVariable, "")
	folder := t.TempDir()
	for want, args := range map[string][]string{
		"-out":      {},
		"-workers":  {"-out", folder, "-workers", "0"},
		keyVariable: {"-out", folder, "-real"},
		"no-list":   {"-out", folder, "-names", filepath.Join(folder, "no-list")},
		"stray":     {"-out", folder, "stray"},
	} {
		assert.ErrorContains(t, run(t.Context(), args, io.Discard), want)
	}
}
