package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
)

// mirror writes documents below one folder, which os.Root lets no name or symlink leave.
type mirror struct {
	client *client
	folder *os.Root

	mu  sync.Mutex // guards what follows
	log io.Writer
	// settled holds the names whose outcome is counted.
	settled                         map[string]bool
	reads, written, missing, failed int
}

// run reads each name, and reports progress every few seconds.
func (m *mirror) run(ctx context.Context, names []string, workers int) {
	queue := make(chan string, len(names))
	for _, name := range names {
		queue <- name
	}
	close(queue)
	var working sync.WaitGroup
	for range min(workers, len(names)) {
		working.Go(func() {
			for name := range queue {
				if ctx.Err() != nil {
					return
				}
				m.copy(ctx, name)
			}
		})
	}
	done := make(chan struct{})
	go func() {
		working.Wait()
		close(done)
	}()
	for ticks := time.Tick(5 * time.Second); ; {
		select {
		case <-ticks:
			m.progress(len(names))
		case <-done:
			m.progress(len(names))
			return
		}
	}
}

func (m *mirror) progress(total int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	fmt.Fprintf(m.log, "%d of %d reads, %d requests\n", m.reads, total, m.client.requests())
}

func (m *mirror) copy(ctx context.Context, name string) {
	var doc *document
	file, err := fileFor(name)
	if err == nil {
		doc, err = m.client.get(ctx, name)
	}
	if ctx.Err() != nil {
		return
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.reads++; m.settled[name] {
		return
	}
	m.settled[name] = true
	if m.client.retrier.Classify(err).Code == codes.NotFound {
		m.missing++
		fmt.Fprintf(m.log, "not found: %q\n", name)
		return
	}
	if err == nil {
		err = m.write(file, doc)
	}
	if err != nil {
		m.failed++
		fmt.Fprintf(m.log, "failed: %q: %v\n", name, err)
		return
	}
	m.written++
}

func fileFor(name string) (string, error) {
	file, err := filepath.Localize(strings.TrimPrefix(name, "documents/"))
	if err != nil {
		return "", errors.New("the name is not a plain path below the output folder")
	}
	return file + ".md", nil
}

// write replaces the file in one step, so that an interrupted run leaves none half written.
func (m *mirror) write(file string, doc *document) error {
	if doc == nil || doc.Content == "" {
		return errors.New("the answer has no content; check the field mask")
	}
	if err := m.folder.MkdirAll(filepath.Dir(file), 0o755); err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(file), "."+rand.Text())
	err := m.folder.WriteFile(draft, []byte(doc.Content), 0o644)
	if err == nil {
		err = m.folder.Rename(draft, file)
	}
	if err != nil {
		_ = m.folder.Remove(draft)
	}
	return err
}
