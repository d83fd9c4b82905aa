package scenario

import (
	"fmt"

	"github.com/retry/retry/quota"
)

// Row is a named scenario and the figures that this library must reach in it.
type Row struct {
	Name string
	// Limits are what the user declares, if anything.
	Limits []quota.Limit
	// Interactive says that the figures on failed calls also bind retry.Interactive.
	Interactive bool
	// Chaotic says that runs differ widely, down to the order of goroutines.
	Chaotic bool
	Run     func(seed uint64, client Client) *Result
	Judge   func(*Result) []Figure
}

// Figure is a measurement and the bound on it.
type Figure struct {
	Name  string
	Value float64
	// Format prints Value and Bound.
	Format string
	// Bound is fixed, but for Factor times what independent backoff reaches.
	Bound, Factor float64
	// AtLeast makes Bound a floor instead of a ceiling.
	AtLeast bool
	// Failures says that it counts failed calls.
	Failures bool
}

func atMost(name string, value float64, format string, bound float64) Figure {
	return Figure{Name: name, Value: value, Format: format, Bound: bound}
}

// Beside returns the figure with a fixed bound, given that of independent backoff.
func (f Figure) Beside(independent Figure) Figure {
	f.Bound, f.Factor = f.Bound+f.Factor*independent.Value, 0
	return f
}

// Met reports whether a figure with a fixed bound is within it.
func (f Figure) Met() bool { return f.Value == f.Bound || f.AtLeast == (f.Value > f.Bound) }

func (f Figure) String() string { return f.Name + " " + fmt.Sprintf(f.Format, f.Value) }

// FailedShare is the percentage of calls that failed. It may be a tenth and 1.5
// points above that of independent backoff, as two runs of that differ by chance.
func FailedShare(name string, s Summary) Figure {
	return Figure{Name: name, Value: 100 * (1 - s.Success()), Format: "%.2f%%", Bound: 1.5, Factor: 1.1, Failures: true}
}

// FailedCount is FailedShare for an outage, whose failures don't grow with the run.
func FailedCount(s Summary) Figure {
	return Figure{Name: "failed", Value: float64(s.Failed), Format: "%.0f", Bound: 10, Factor: 1.1, Failures: true}
}
