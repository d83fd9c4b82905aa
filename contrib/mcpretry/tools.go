package mcpretry

import (
	"bytes"
	"context"
	"encoding/json"
	"sync"
	"sync/atomic"
	"time"

	"github.com/retry/retry/policy"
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

// catalog remembers which tools are annotated as safe to repeat. It learns from every reply to
// tools/list, whether the user asked for it or this package did.
type catalog struct {
	// argumentsInHeaders is set once any tool's schema asks for arguments to be repeated in HTTP headers.
	argumentsInHeaders atomic.Bool

	mu      sync.RWMutex
	effects map[string]policy.Effect
	// first is the listing that calls wait for before their first attempt, and
	// again the one that they wait for after a failure.
	first, again listing
}

// listing is a run through the pages of tools/list that calls share.
type listing struct {
	*task
	started time.Time
}

func (c *conn) startListing(ctx context.Context, timeout time.Duration) listing {
	return listing{started: time.Now(), task: startTask(func() error {
		ctx, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		return c.listTools(ctx)
	})}
}

// within reports whether there is a listing that started less than d ago.
func (l listing) within(d time.Duration) bool { return l.task != nil && time.Since(l.started) < d }

// complete reports whether a recent listing has seen every tool.
func (l listing) complete() bool { return l.within(listInterval) && !l.running() && l.err == nil }

// wait returns when the listing is done or listTimeout old, or after limit.
func (l listing) wait(ctx context.Context, limit time.Duration) {
	if !l.running() {
		return
	}
	select {
	case <-l.done:
	case <-ctx.Done():
	case <-time.After(min(limit, listTimeout-time.Since(l.started))):
	}
}

func (t *catalog) lookup(tool string) (effect policy.Effect, known bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if effect, known = t.effects[tool]; !known {
		effect = policy.ToolEffect(tool)
	}
	return effect, known
}

// forget drops annotations that may have changed.
func (t *catalog) forget() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.effects, t.first, t.again = nil, listing{}, listing{}
}

// learn reads a page of tools/list.
func (t *catalog) learn(result json.RawMessage) {
	var page struct {
		Tools []struct {
			Name        string `json:"name"`
			Annotations struct {
				ReadOnly    *bool `json:"readOnlyHint"`
				Idempotent  bool  `json:"idempotentHint"`
				Destructive bool  `json:"destructiveHint"`
			} `json:"annotations"`
		} `json:"tools"`
	}
	_ = json.Unmarshal(result, &page) // A hint that can't be read is no hint.
	if bytes.Contains(result, []byte("x-mcp-header")) {
		t.argumentsInHeaders.Store(true)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.effects == nil {
		t.effects = make(map[string]policy.Effect, len(page.Tools))
	}
	for _, tool := range page.Tools {
		switch hints := tool.Annotations; {
		case hints.ReadOnly != nil && *hints.ReadOnly:
			t.effects[tool.Name] = policy.Read
		case hints.Idempotent:
			t.effects[tool.Name] = policy.IdempotentWrite
		case hints.ReadOnly != nil, hints.Destructive:
			t.effects[tool.Name] = policy.Write
		default:
			t.effects[tool.Name] = policy.ToolEffect(tool.Name)
		}
	}
}

// awaitTools lists the tools once for all callers. A call can go ahead without annotations, so it
// spends at most a tenth of its time on this.
func (c *conn) awaitTools(ctx context.Context) {
	t := &c.tools
	t.mu.Lock()
	if !t.first.within(listInterval) {
		t.first = c.startListing(c.life, listInterval)
	}
	first := t.first
	t.mu.Unlock()

	limit := listTimeout
	if deadline, ok := ctx.Deadline(); ok {
		limit = time.Until(deadline) / 10
	}
	first.wait(ctx, limit)
}

// relistTools gets the annotations of a tool whose attempt has failed, with one listing for all the
// calls that fail together. The listing runs under the attempt's context. Otherwise it could wait
// for the place that the attempt holds under an InFlight cap.
func (c *conn) relistTools(ctx, attempt context.Context, tool string) {
	t := &c.tools
	t.mu.RLock()
	first := t.first
	t.mu.RUnlock()
	first.wait(ctx, listTimeout)
	if _, known := t.lookup(tool); known || first.complete() || ctx.Err() != nil {
		return
	}

	t.mu.Lock()
	if !t.again.within(listTimeout) && !t.again.complete() {
		t.again = c.startListing(context.WithoutCancel(attempt), listTimeout)
	}
	again := t.again
	t.mu.Unlock()
	again.wait(ctx, listTimeout)
}

// listTools asks for every page. A tool that it can't reach stays unknown.
func (c *conn) listTools(ctx context.Context) error {
	params := map[string]any{}
	if meta := c.remote().meta; meta != nil {
		params["_meta"] = meta
	}
	for range maxPages {
		var page struct {
			Next string `json:"nextCursor"`
		}
		result, err := c.send(ctx, &message{method: methodListTools, params: encode(params), isCall: true, background: true})
		if err != nil || json.Unmarshal(result, &page) != nil || page.Next == "" || page.Next == params["cursor"] {
			return err
		}
		params["cursor"] = page.Next
	}
	return nil
}
