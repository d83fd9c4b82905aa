package redistest

import (
	"fmt"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/alicebob/miniredis/v2/server"
)

// imitation is miniredis, made to expire keys as time passes.
type imitation struct {
	redis  *miniredis.Miniredis
	frozen bool
	// gate is locked while the server is frozen.
	gate sync.RWMutex
	stop func()
}

func (m *imitation) start(port int) error {
	redis := miniredis.NewMiniRedis()
	if err := redis.StartAddr(address(port)); err != nil {
		return fmt.Errorf("redistest: %w", err)
	}
	redis.Server().SetPreHook(func(*server.Peer, string, ...string) bool {
		m.gate.RLock()
		defer m.gate.RUnlock()
		return false
	})
	var clock sync.WaitGroup
	done := make(chan struct{})
	clock.Go(func() {
		ticks := time.Tick(5 * time.Millisecond)
		for last := time.Now(); ; {
			select {
			case now := <-ticks:
				redis.FastForward(now.Sub(last))
				last = now
			case <-done:
				return
			}
		}
	})
	m.redis, m.stop = redis, func() { close(done); clock.Wait() }
	return nil
}

func (m *imitation) kill() {
	if m.setFrozen(false) == nil {
		m.stop()
		m.redis.Close()
		m.redis = nil
	}
}

func (m *imitation) setFrozen(frozen bool) error {
	switch {
	case m.redis == nil:
		return errKilled
	case frozen && !m.frozen:
		m.gate.Lock()
	case !frozen && m.frozen:
		m.gate.Unlock()
	}
	m.frozen = frozen
	return nil
}
