package hold

import (
	"hash/maphash"
	"iter"
	"strings"
)

// scope is the calls that a hold covers: those of one credential, or of
// everyone, with one verb and with one path or prefix. It is made of keyed
// hashes, so that it keeps no caller's text.
type scope struct {
	credential, path uint64
}

// everyone is no caller's credential: those are odd.
const everyone = 0

// level is a path or one of its prefixes.
type level struct {
	hash uint64
	// length is how much of the path it takes in.
	length int
	// branch is the hash of the next narrower level, or 0 for the path itself.
	branch uint64
}

// levels yields the path and then its prefixes, the longest first.
func levels(seed maphash.Seed, verb, path string) iter.Seq[level] {
	return func(yield func(level) bool) {
		const mix = 0x9E3779B97F4A7C15
		var all [maxDepth + 1]level
		hash, n, end := maphash.String(seed, verb), 0, 0
		for ; n < maxDepth; n++ {
			i := strings.IndexFunc(path[end:], func(r rune) bool { return r == '/' || r == ':' }) + 1
			if i == 0 {
				break
			}
			hash = hash*mix + maphash.String(seed, path[end:end+i])
			end += i
			all[n] = level{hash: hash, length: end}
		}
		all[n] = level{hash: hash*mix + maphash.String(seed, path[end:]), length: len(path)}
		for i := n; i >= 0; i-- {
			if i < n {
				all[i].branch = all[i+1].hash
			}
			if !yield(all[i]) {
				return
			}
		}
	}
}

// clip copies text that is to be kept, which may be part of a long URL.
func clip(text string) string { return strings.Clone(text[:min(len(text), maxText)]) }
