package gate

import (
	"fmt"
	"math"
	"sync/atomic"

	"github.com/retry/retry/quota"
)

// token is the fixed-point unit of budgets; gRPC also keeps three decimals.
const token = 1000

func validateBudget(b quota.Budget) error {
	const most = 1e9
	switch {
	case b == quota.Budget{}:
		return nil
	case !(b.MaxTokens > 0 && b.MaxTokens <= most):
		return fmt.Errorf("%s is %v; it must be above 0 and at most %g", "Budget.MaxTokens", b.MaxTokens, most)
	case !(b.TokenRatio >= 1.0/token && b.TokenRatio <= most):
		return fmt.Errorf("%s is %v; it must be from 0.001 to %g", "Budget.TokenRatio", b.TokenRatio, most)
	}
	return nil
}

func inThousandths(tokens float64) int64 { return int64(math.Round(tokens * token)) }

// MayRetry reports whether the target's budget allows a retry.
func (t *Ticket) MayRetry() bool {
	if t.gate == nil || t.settings.budget.MaxTokens == 0 {
		return true
	}
	return 2*t.target.debt.Load() < inThousandths(t.settings.budget.MaxTokens)
}

// Repay gives back what the call has taken from the budget.
func (t *Ticket) Repay() {
	if t.debt != 0 {
		addWithin(&t.target.debt, -t.debt, 0, math.MaxInt64)
		t.debt = 0
	}
}

// addWithin adds delta to n, stopping at the bounds.
func addWithin(n *atomic.Int64, delta, low, high int64) {
	for {
		old := n.Load()
		next := min(max(old+delta, low), high)
		if next == old || n.CompareAndSwap(old, next) {
			return
		}
	}
}
