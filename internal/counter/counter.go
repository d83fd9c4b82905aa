// Package counter counts events on paths that many goroutines take at once.
package counter

import (
	"sync/atomic"
	"unsafe"
)

const (
	cacheLine  = 64
	stripeBits = 4
)

// Striped is a sum kept in several cache lines, so that goroutines on different
// cores seldom write to the same one. It takes about 1 KiB. The zero value is
// ready to use.
type Striped struct {
	_       [cacheLine]byte
	stripes [1 << stripeBits]struct {
		n atomic.Int64
		_ [cacheLine - 8]byte
	}
}

// Add adds n to the sum.
func (c *Striped) Add(n int64) {
	// A stack address tells goroutines apart at no cost. It is never dereferenced.
	var onStack byte
	stack := uint64(uintptr(unsafe.Pointer(&onStack))) >> 11 //nolint:gosec // See above.
	c.stripes[stack*0x9E3779B97F4A7C15>>(64-stripeBits)].n.Add(n)
}

// Load returns the sum. It includes every Add that returned before it was called.
func (c *Striped) Load() int64 {
	var sum int64
	for i := range c.stripes {
		sum += c.stripes[i].n.Load()
	}
	return sum
}
