package cachetest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/cache/cachetest"
	"github.com/retry/retry/clock"
)

// store is correct, unless it is given a flaw.
type store struct {
	flaw    string
	clock   clock.Fake
	entries sync.Map
}

type entry struct {
	value   []byte
	expires time.Time
}

func (s *store) name(key string) string {
	if s.flaw == "folds case" {
		return strings.ToLower(key)
	}
	return key
}

func (s *store) Get(_ context.Context, key string) ([]byte, bool, error) {
	found, ok := s.entries.Load(s.name(key))
	if !ok && s.flaw == "fails on a miss" {
		return nil, false, errors.New("nil reply")
	}
	e, _ := found.(entry)
	if s.flaw != "lends its bytes" {
		e.value = bytes.Clone(e.value)
	}
	return e.value, s.clock.Now().Before(e.expires), nil
}

func (s *store) Set(_ context.Context, key string, value []byte, ttl time.Duration) error {
	switch s.flaw {
	case "trims":
		value = bytes.TrimSpace(value)
	case "rounds down to for ever":
		if ttl < time.Millisecond {
			ttl = time.Hour
		}
	case "overflows":
		ttl += time.Millisecond
	case "tears":
		if len(value) == 4096 {
			value = append([]byte{255}, value[1:]...)
		}
	}
	s.entries.Store(s.name(key), entry{bytes.Clone(value), s.clock.Now().Add(ttl)})
	return nil
}

func ExampleTestStore() {
	ctx, store := context.Background(), new(store)
	err := cachetest.TestStore(ctx, store, store.clock.Advance)
	fmt.Println(err)
	// Output: <nil>
}

func TestNamesTheRuleThatAStoreBreaks(t *testing.T) {
	for flaw, rule := range map[string]string{
		"fails on a miss":         "an absent key",
		"trims":                   "come back exactly",
		"folds case":              "kept apart",
		"lends its bytes":         "no memory is shared",
		"rounds down to for ever": `Get("tiny")`,
		"overflows":               `Get("longest")`,
		"tears":                   "whole values",
	} {
		s := &store{flaw: flaw}
		assert.ErrorContains(t, cachetest.TestStore(t.Context(), s, s.clock.Advance), rule, flaw)
	}
}
