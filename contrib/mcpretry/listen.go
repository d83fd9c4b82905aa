package mcpretry

import (
	"cmp"
	"context"
	"io"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
)

const (
	// openTimeout is how long a caller waits for a long-lived stream to open.
	// Some servers send no headers until they have something to say.
	openTimeout = 2 * time.Second
	// steadyAfter is how long a stream must last for its backoff to start afresh.
	steadyAfter = 10 * time.Second
)

// keepOpen runs a long-lived stream in the background until ctx ends, and opens
// it again whenever it ends or meets a passing failure. No call waits on it, so
// it has no timeout and no last attempt. keepOpen returns once the first try has
// called opened or failed. A try that reports news starts the backoff afresh.
func keepOpen(ctx context.Context, run func(opened func()) (news bool, end *policy.Failure)) {
	tried := make(chan struct{})
	opened := sync.OnceFunc(func() { close(tried) })
	go func() {
		// Once a stream has worked, any refusal may pass: the server offers it.
		offered := false
		for failures := 0; ; failures++ {
			start := time.Now()
			news, f := run(opened)
			f = cmp.Or(f, cutOff(io.EOF))
			opened()
			if news || time.Since(start) >= steadyAfter {
				failures, offered = 0, true
			}
			if !offered && !mayClear(f) || !sleep(ctx, reopenDelay(failures, f.Wait)) {
				return
			}
		}
	}()
	select {
	case <-tried:
	case <-ctx.Done():
	case <-time.After(openTimeout):
	}
}

// mayClear reports whether a stream that met f might open later.
func mayClear(f *policy.Failure) bool { return passing(f.Code) && !f.Final }

func reopenDelay(failures int, stated time.Duration) time.Duration {
	return max(backoff.Exponential{}.Delay(failures, rand.Float64()), stated)
}

// sleep reports false if ctx ends first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// subscribe keeps a subscriptions/listen request open until ctx ends. The SDK
// expects no reply to it.
func (c *conn) subscribe(ctx context.Context, m *message) {
	listening, stop := context.WithCancel(c.life)
	context.AfterFunc(ctx, stop)
	keepOpen(listening, func(opened func()) (bool, *policy.Failure) {
		a := c.newAttempt(m, c.handshake.current.Load())
		a.opened, a.mayLogIn = opened, true
		return false, c.exchange(listening, a)
	})
}
