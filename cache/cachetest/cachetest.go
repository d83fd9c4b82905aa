// Package cachetest checks that a [cache.Store] does what a cache relies on.
package cachetest

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/retry/retry/cache"
)

// TestStore returns an error that names each rule that store breaks, or nil.
// It uses keys of its own, so the store need not be empty.
//
// advance must move the store's time forward by the given duration, a few
// seconds in all: [time.Sleep] for a real server, or a fake's own function.
func TestStore(ctx context.Context, store cache.Store, advance func(time.Duration)) error {
	rules := []struct {
		name  string
		check func(*checker)
	}{
		{"an absent key is not an error", (*checker).absent},
		{"values come back exactly", (*checker).exact},
		{"keys are kept apart", (*checker).distinct},
		{"no memory is shared with the caller", (*checker).unshared},
		{"entries last as long as the latest Set says", (*checker).expiry},
		{"concurrent calls see whole values", (*checker).concurrent},
	}
	var errs []error
	for _, rule := range rules {
		p := &checker{ctx: ctx, store: store, advance: advance, prefix: "cachetest:" + rand.Text() + ":"}
		if rule.check(p); p.err != nil {
			errs = append(errs, fmt.Errorf("%s: %w", rule.name, p.err))
		}
	}
	return errors.Join(errs...)
}

// checker checks one rule, and keeps the first breach.
type checker struct {
	ctx     context.Context
	store   cache.Store
	advance func(time.Duration)
	prefix  string

	once sync.Once
	err  error
}

func (p *checker) failf(format string, args ...any) {
	p.once.Do(func() { p.err = fmt.Errorf(format, args...) })
}

func (p *checker) set(key string, value []byte, ttl time.Duration) {
	if err := p.store.Set(p.ctx, p.prefix+key, value, ttl); err != nil {
		p.failf("Set(%q, %d bytes, %v): %w", key, len(value), ttl, err)
	}
}

func (p *checker) get(key string, wantFound bool) []byte {
	value, found, err := p.store.Get(p.ctx, p.prefix+key)
	if err != nil {
		p.failf("Get(%q): %w", key, err)
	} else if found != wantFound {
		p.failf("Get(%q): found is %t, want %t", key, found, wantFound)
	}
	return value
}

func (p *checker) expect(key string, want []byte) {
	if got := p.get(key, true); !bytes.Equal(got, want) {
		p.failf("Get(%q) = %.20q (%d bytes), want %.20q (%d bytes)", key, got, len(got), want, len(want))
	}
}

func (p *checker) absent() { p.get("never-set", false) }

func (p *checker) exact() {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	for _, value := range [][]byte{everyByte, bytes.Repeat(everyByte, 2048), []byte(" text\r\n"), {}} {
		p.set("key", value, time.Minute)
		p.expect("key", value)
	}
}

func (p *checker) distinct() {
	long := strings.Repeat("k", 249-len(p.prefix))
	keys := []string{"a", "A", "a:b", "a/b", "a.b", "a_b", long + "1", long + "2"}
	for _, key := range keys {
		p.set(key, []byte(key), time.Minute)
	}
	for _, key := range keys {
		p.expect(key, []byte(key))
	}
}

func (p *checker) unshared() {
	value := []byte("value")
	p.set("key", value, time.Minute)
	if string(value) != "value" {
		p.failf("Set changed its argument")
	}
	clear(value)
	clear(p.get("key", true))
	p.expect("key", []byte("value"))
}

func (p *checker) expiry() {
	value := []byte("value")
	p.set("tiny", value, time.Nanosecond)
	p.set("shortened", value, time.Minute)
	p.set("shortened", value, 2*time.Second)
	p.set("extended", value, 2*time.Second)
	p.set("extended", value, time.Minute)
	p.set("longest", value, math.MaxInt64)
	began := time.Now()
	p.set("short", value, 2*time.Second)
	p.advance(500 * time.Millisecond)
	// On a busy machine, a real server's entry may have had its time by now.
	if _, found, err := p.store.Get(p.ctx, p.prefix+"short"); (err != nil || !found) && time.Since(began) < time.Second {
		p.expect("short", value)
	}
	p.advance(2600 * time.Millisecond) // A store may round up to whole seconds.
	p.get("tiny", false)
	p.get("short", false)
	p.get("shortened", false)
	p.expect("extended", value)
	p.expect("longest", value)
	p.set("longest", value, time.Second) // Leave nothing behind for long.
}

func (p *checker) concurrent() {
	const size = 4096
	var writers sync.WaitGroup
	for writer := range byte(8) {
		writers.Go(func() {
			for range 25 {
				p.set("key", bytes.Repeat([]byte{writer}, size), time.Minute)
				if got := p.get("key", true); len(got) != size || bytes.Count(got, got[:1]) != size {
					p.failf("Get returned %d bytes that no Set wrote", len(got))
				}
			}
		})
	}
	writers.Wait()
}
