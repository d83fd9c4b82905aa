//go:build long

package cost_test

import (
	"runtime/debug"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTenTimesTheWaitingCallsTakeTenTimesTheHeap(t *testing.T) {
	few := 10_000
	if info, _ := debug.ReadBuildInfo(); slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		few = 1000 // The race detector needs gigabytes for 100,000 goroutines.
	}
	for _, c := range waitingOurs() {
		t.Run(c.name, func(t *testing.T) {
			small, _ := c.measure(t, few)
			large, _ := c.measure(t, 10*few)
			t.Logf("%.0f B for %d calls, and %.2f times that for ten times as many", small, few, large/small)
			// Exact proportion is the best case, so allow for the runtime's own tables, which grow in steps.
			assert.LessOrEqual(t, large, 10.5*small)
		})
	}
}
