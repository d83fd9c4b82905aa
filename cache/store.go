package cache

import (
	"context"
	"time"
)

// Store holds a cache's entries outside the process, so that several processes
// share them. Package cachetest checks an implementation.
//
// Its methods must be safe for concurrent use and return soon after ctx ends.
// Keys are printable ASCII without spaces, of at most 250 bytes. A store may
// discard any entry early. There is no delete: [Cache.Drop] overwrites the
// entry with a marker, which tells loads in other processes not to write.
type Store interface {
	// Get returns the bytes last set for key, which the caller may keep and
	// change. An absent or expired key gives found false and no error.
	Get(ctx context.Context, key string) (value []byte, found bool, err error)
	// Set replaces key's value and keeps it for ttl, which is positive and may
	// be under a millisecond or centuries long. It must not keep or change value.
	Set(ctx context.Context, key string, value []byte, ttl time.Duration) error
}
