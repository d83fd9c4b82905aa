package hold

import "github.com/retry/retry/internal/wait"

// sample counts the outcomes of attempts that no pace held back. Rule 3 compares a pace with it.
type sample struct {
	since          wait.Instant
	served, failed float64
}

// fullCredit asks only that a pace is served more often than it is refused.
const fullCredit = 1

// credit returns how many refusals one success under a pace makes up for. The fewer
// attempts failed without a pace, the fewer may fail with one.
func (s sample) credit() float64 {
	if s.served == 0 {
		return fullCredit
	}
	return min(oddsShare*(s.failed+1)/s.served, fullCredit)
}
