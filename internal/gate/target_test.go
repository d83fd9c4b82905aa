package gate

import (
	"strings"
	"testing"
	"unique"
)

// The difference is what targets.first saves.
func BenchmarkFindTarget(b *testing.B) {
	var ts targets
	ts.init(func(name unique.Handle[string]) *target { return &target{name: name.Value()} })
	ts.most.Store(defaultMaxTargets)
	for _, host := range []string{"first.example.com", "second.example.com"} {
		ts.get(host)
		b.Run(host, func(b *testing.B) {
			for name := strings.Clone(host); b.Loop(); {
				ts.get(name)
			}
		})
	}
}
