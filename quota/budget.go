package quota

// Budget switches retries to a target off while too many of its attempts fail, as gRPC's retry
// throttling does. Each failure that could be retried takes one of the target's tokens, and each
// success gives part of one back. While half or fewer are left, calls make only their first
// attempt. The zero value is no budget.
type Budget struct {
	// MaxTokens is how many tokens a target starts with, and the most that it can have. It must be
	// above 0 and at most 1e9.
	MaxTokens float64
	// TokenRatio is how much of a token a success gives back, from 0.001 to 1e9.
	TokenRatio float64
}
