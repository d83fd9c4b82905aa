package mcpretry

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// listTimeout is how long calls wait for the tools to be listed before
	// they go ahead without annotations.
	listTimeout = 5 * time.Second
	// listInterval is the least time between listings for the sake of an unknown tool.
	listInterval = time.Minute
	// maxPages ends a listing whose cursor never does.
	maxPages = 1000
)

// catalog knows which tools are annotated as safe to repeat, from every listing
// that passes, whoever asked for it.
type catalog struct {
	// argumentsInHeaders is set once any tool's schema asks for that.
	argumentsInHeaders atomic.Bool

	mu         sync.RWMutex
	repeatable map[string]bool
	// listing is the latest that the catalog started. It ends when that is done,
	// or has taken listTimeout.
	listing context.Context
	started time.Time
}

func (t *catalog) lookup(tool string) (repeatable, known bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	repeatable, known = t.repeatable[tool]
	return repeatable, known
}

// forget drops annotations that may have changed.
func (t *catalog) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.repeatable, t.listing = nil, nil
}

// learn reads a page of tools/list.
func (t *catalog) learn(result json.RawMessage) {
	var page struct {
		Tools []struct {
			Name        string `json:"name"`
			Annotations struct {
				ReadOnly   bool `json:"readOnlyHint"`
				Idempotent bool `json:"idempotentHint"`
			} `json:"annotations"`
		} `json:"tools"`
	}
	_ = json.Unmarshal(result, &page) // A hint that can't be read is no hint.
	if bytes.Contains(result, []byte("x-mcp-header")) {
		t.argumentsInHeaders.Store(true)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.repeatable == nil {
		t.repeatable = make(map[string]bool, len(page.Tools))
	}
	for _, tool := range page.Tools {
		t.repeatable[tool.Name] = tool.Annotations.ReadOnly || tool.Annotations.Idempotent
	}
}

// awaitTools lists the tools once for all callers. A call can do without, so it
// spends at most a tenth of its time on this.
func (c *conn) awaitTools(ctx context.Context) {
	t := &c.tools
	t.mu.Lock()
	if t.listing == nil || time.Since(t.started) >= listInterval {
		listing, done := context.WithTimeout(c.life, listTimeout)
		t.listing, t.started = listing, time.Now()
		go func() {
			defer done()
			c.listTools(c.life)
		}()
	}
	listing := t.listing
	t.mu.Unlock()

	var outOfTime <-chan time.Time
	if deadline, ok := ctx.Deadline(); ok {
		outOfTime = time.After(time.Until(deadline) / 10)
	}
	select {
	case <-listing.Done():
	case <-ctx.Done():
	case <-outOfTime:
	}
}

// listTools asks for every page. A tool that it can't reach stays unknown.
func (c *conn) listTools(ctx context.Context) {
	params := map[string]any{}
	if meta := c.handshake.current.Load().meta; meta != nil {
		params["_meta"] = meta
	}
	for range maxPages {
		var page struct {
			Next string `json:"nextCursor"`
		}
		result, err := c.send(ctx, &message{method: methodListTools, params: encode(params), isCall: true, background: true})
		if err != nil || json.Unmarshal(result, &page) != nil || page.Next == "" || page.Next == params["cursor"] {
			return
		}
		params["cursor"] = page.Next
	}
}
