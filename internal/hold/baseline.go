package hold

import (
	"math"

	"github.com/retry/retry/internal/wait"
)

// sample counts the outcomes of attempts that no pace held back.
type sample struct {
	since          wait.Instant
	served, failed float64
}

// baseline is how calls fared without a pace, which rule 3 compares a pace with.
type baseline struct {
	// rate is a cautious estimate of the successes in a second.
	rate float64
	// credit is how many refusals one success under a pace makes up for.
	credit float64
}

// unmeasured asks only that a pace is served more often than it is refused.
func unmeasured() baseline { return baseline{credit: 1} }

// baseline takes one standard deviation off the count, as a few successes prove little.
func (s sample) baseline(until wait.Instant) baseline {
	if s.served == 0 || until <= s.since {
		return unmeasured()
	}
	return baseline{
		rate:   (s.served - math.Sqrt(s.served)) / (until - s.since).Seconds(),
		credit: min(oddsShare*(s.failed+1)/s.served, 1),
	}
}
