// Docsync mirrors documents from Google's Developer Knowledge API to Markdown
// files, and spends as little quota as it can: it declares the limit, batches,
// caches and sends a field mask. See client.go for those few lines.
//
//	go run ./docsync -out /tmp/docs                       # a sample, from a local stand-in
//	go run ./docsync -out /tmp/docs -names list.txt -real # with DEVELOPERKNOWLEDGE_API_KEY set
//
// The list has a document's name or URL on each line. The program has been run
// only against the stand-in.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/retry/retry/examples/docsync/standin"
	"github.com/retry/retry/retrytest"
)

const (
	keyVariable = "DEVELOPERKNOWLEDGE_API_KEY"
	realURL     = "https://developerknowledge.googleapis.com/"
	defaultMask = "documents(content)"
)

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx, os.Args[1:], os.Stdout)
	stop()
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "docsync:", err)
		os.Exit(1)
	}
}

// job is what to mirror, and how.
type job struct {
	names        []string
	folder, mask string
	workers      int
}

func run(ctx context.Context, args []string, out io.Writer) error {
	var j job
	flags := flag.NewFlagSet("docsync", flag.ContinueOnError)
	flags.SetOutput(out)
	flags.StringVar(&j.folder, "out", "", "the `folder` to write to (required)")
	flags.StringVar(&j.mask, "fields", defaultMask, "the field `mask`, or empty for none")
	flags.IntVar(&j.workers, "workers", 50, "how many documents to read at once")
	list := flags.String("names", "", "a `file` with a document's name or URL on each line (default: a sample)")
	useReal := flags.Bool("real", false, "use Google's service, with the key in "+keyVariable)
	if err := flags.Parse(args); err != nil {
		return err
	}
	apiKey := strings.TrimSpace(os.Getenv(keyVariable))
	switch {
	case flags.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: list documents in a file, with -names", flags.Arg(0))
	case j.folder == "":
		return errors.New("-out must name a folder")
	case j.workers < 1:
		return errors.New("-workers must be at least 1")
	case *useReal && (apiKey == "" || *list == ""):
		return errors.New("-real needs -names, and a key in " + keyVariable)
	}
	j.names = sampleNames()
	if *list != "" {
		text, err := os.ReadFile(*list)
		if err != nil {
			return err
		}
		j.names = parseNames(string(text))
	}
	if *useReal {
		return j.run(ctx, server{realURL, apiKey, http.DefaultTransport}, out)
	}

	fmt.Fprintln(out, "Using a local stand-in with invented documents. For Google's service, pass -real.")
	var service standin.Service
	local, err := retrytest.StartHTTP(retrytest.Handler(&service))
	if err != nil {
		return err
	}
	defer local.Close()
	err = j.run(ctx, server{local.URL, "stand-in", local.Transport()}, out)
	if counts := service.Counts(); counts.SentBytes > 0 {
		fmt.Fprintf(out, "The field mask saved %d of %d bytes.\n", counts.UnmaskedBytes-counts.SentBytes, counts.UnmaskedBytes)
	}
	return err
}

func (j job) run(ctx context.Context, s server, out io.Writer) error {
	c, err := newClient(ctx, s, j.mask)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(j.folder, 0o750); err != nil {
		return err
	}
	folder, err := os.OpenRoot(j.folder)
	if err != nil {
		return err
	}
	defer folder.Close() //nolint:errcheck // Nothing is written on closing a folder.

	m := &mirror{client: c, folder: folder, log: out, settled: make(map[string]bool)}
	began := time.Now()
	m.run(ctx, j.names, j.workers)

	stats, used := c.cache.Stats(), c.requests()
	reads := stats.Hits + stats.Misses
	fmt.Fprintf(out, "Wrote %d documents to %s in %v; %d not found, %d failed.\n",
		m.written, j.folder, time.Since(began).Round(time.Millisecond), m.missing, m.failed)
	fmt.Fprintf(out, "Quota: %d requests for %d reads. The cache saved %d and batches saved %d.\n",
		used, reads, reads-stats.Loads, stats.Loads-used)
	if m.failed > 0 {
		return fmt.Errorf("%d documents failed", m.failed)
	}
	return context.Cause(ctx)
}

// parseNames skips blank lines and comments, and turns URLs into names.
func parseNames(text string) (names []string) {
	for line := range strings.Lines(strings.TrimPrefix(text, "\ufeff")) {
		line, _, _ = strings.Cut(line, "#")
		line, _, _ = strings.Cut(line, "?")
		line = strings.TrimSpace(line)
		for _, prefix := range []string{"https://", "http://", "documents/"} {
			line = strings.TrimPrefix(line, prefix)
		}
		if line != "" {
			names = append(names, "documents/"+strings.TrimSuffix(line, "/"))
		}
	}
	return names
}

// sampleNames has repeats, as the parents of search results do, and fits in one minute's quota.
func sampleNames() (names []string) {
	for i := range 3000 {
		page, kind := i*7%600, "guide"
		if page%200 == 199 {
			kind = "missing"
		}
		names = append(names, fmt.Sprintf("documents/docs.example.com/%s/page-%d", kind, page))
	}
	return names
}
