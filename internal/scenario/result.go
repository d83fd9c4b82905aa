package scenario

import (
	"net/http"
	"slices"
	"time"
)

// Result is what happened in one run.
type Result struct {
	Calls    []Call
	Requests []Attempt
	// Took is the time until the last call ended.
	Took time.Duration
}

// Call is one call through the client.
type Call struct {
	Request
	Start, Took time.Duration
	// Delay is the time until its first attempt, or all of Took if it made none.
	Delay time.Duration
	OK    bool
}

// Attempt is one request that reached the server. Status is 0 if it timed out.
type Attempt struct {
	At              time.Duration
	Status, Process int
}

// Refusals counts the requests that failed.
func (r *Result) Refusals() (n int) {
	for _, a := range r.Requests {
		if a.Status != http.StatusOK {
			n++
		}
	}
	return n
}

// Load is the requests sent in a period over the calls made in it.
func (r *Result) Load(from, to time.Duration) float64 {
	sent := 0
	for _, a := range r.Requests {
		if from <= a.At && a.At < to {
			sent++
		}
	}
	return float64(sent) / float64(r.Select(func(c Call) bool { return from <= c.Start && c.Start < to }).Count)
}

// Summary describes some calls.
type Summary struct {
	Count, Failed          int
	P99, Longest, MaxDelay time.Duration
}

// Success is the share that succeeded.
func (s Summary) Success() float64 { return 1 - float64(s.Failed)/float64(s.Count) }

// Select summarizes the calls that keep accepts, or all if it is nil.
func (r *Result) Select(keep func(Call) bool) (s Summary) {
	var took []time.Duration
	for _, c := range r.Calls {
		if keep != nil && !keep(c) {
			continue
		}
		took = append(took, c.Took)
		s.MaxDelay = max(s.MaxDelay, c.Delay)
		if !c.OK {
			s.Failed++
		}
	}
	if s.Count = len(took); s.Count > 0 {
		slices.Sort(took)
		s.P99, s.Longest = took[s.Count*99/100], took[s.Count-1]
	}
	return s
}

// Done counts the calls that keep accepts and that had succeeded by the given time.
func (r *Result) Done(by time.Duration, keep func(Call) bool) int {
	return r.Select(func(c Call) bool { return c.OK && c.Start+c.Took <= by && (keep == nil || keep(c)) }).Count
}
