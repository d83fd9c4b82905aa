package mcpretry

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/retry/retry"
	"github.com/retry/retry/policy"
)

// remember notes a successful request that a new session would need too.
func (h *handshake) remember(m *message) {
	if m.method != methodSetLevel && m.method != methodSubscribe && m.method != methodUnsubscribe {
		return
	}
	uri := m.head().URI // Empty for the log level.
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.settings == nil {
		h.settings = map[string]*message{}
	}
	if h.settings[uri] = m; m.method == methodUnsubscribe {
		delete(h.settings, uri)
	}
}

// awaitSession waits, if the session is lost, for the one rebuild that all
// callers share. It returns nil when ctx ends.
func (c *conn) awaitSession(ctx context.Context) error {
	h := &c.handshake
	if !h.current.Load().lost.Load() || ctx.Err() != nil {
		return nil
	}
	h.mu.Lock()
	if h.current.Load().lost.Load() && !h.rebuilding.running() {
		h.rebuilding = startTask(func() error { return unsent(c.rebuild()) })
	}
	b := h.rebuilding
	h.mu.Unlock()
	select {
	case <-b.done:
		return b.err
	case <-ctx.Done():
		return nil
	}
}

// restoreSession rebuilds a lost session, and keeps trying while the failures are retryable. After
// any other failure, the next call tries again.
func (c *conn) restoreSession() {
	c.reconnect(c.life, func(int) outcome {
		failed, ok := errors.AsType[*retry.Error](c.awaitSession(c.life))
		if !ok {
			return outcome{}
		}
		return outcome{again: retryable(failed.Code), wait: failed.Wait}
	})
}

// rebuild repeats the handshake. Each step is retried by itself: starting over
// would never get past a rate limit that has room for only one of them.
func (c *conn) rebuild() error {
	h := &c.handshake
	h.mu.Lock()
	initParams := h.initParams
	steps := slices.AppendSeq([]*message{{method: methodInitialized, params: []byte("{}")}}, maps.Values(h.settings))
	h.mu.Unlock()

	r, _, err := c.open(c.life, initParams)
	if err != nil {
		return err
	}
	defer func() {
		if h.current.Load() != r {
			r.giveUp()
		}
	}()
	c.binding.listen(r)
	for _, step := range steps {
		m := *step
		m.pinned, m.handshake = r, true
		_, err := c.send(c.life, &m)
		// A subscription that the server now refuses must not block every call.
		if failed, ok := errors.AsType[*retry.Error](err); ok && (!m.isCall || retryable(failed.Code)) {
			return err
		}
	}
	c.tools.forget()
	h.current.Store(r)
	return nil
}

// unsent adapts a handshake's error for the calls that waited for it, which were never sent.
func unsent(err error) error {
	failed, ok := errors.AsType[*retry.Error](err)
	if !ok {
		return err
	}
	waiting := *failed
	waiting.Fate = policy.NotSent
	return &waiting
}
