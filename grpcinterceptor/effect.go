package grpcinterceptor

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/retry/retry/policy"
)

// maxCachedMethods bounds the cache of a proxy, whose callers choose the names.
const maxCachedMethods = 4096

// methodCache remembers the effect of each method.
type methodCache struct {
	known sync.Map
	size  atomic.Int32
}

func (c *methodCache) effect(method string) policy.Effect {
	if answer, ok := c.known.Load(method); ok {
		return answer.(policy.Effect)
	}
	answer := policy.RPCEffect(method)
	if c.size.Load() < maxCachedMethods {
		if _, lost := c.known.LoadOrStore(strings.Clone(method), answer); !lost {
			c.size.Add(1)
		}
	}
	return answer
}
