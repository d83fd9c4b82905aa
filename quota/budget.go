package quota

// Budget limits retries to each target as gRPC's retry throttling does. A
// target starts with MaxTokens. Each failure that could be retried takes a
// token, each success returns TokenRatio of one, and retries stop while half or
// fewer are left. First attempts are never refused. The zero value is no budget.
type Budget struct {
	MaxTokens  float64
	TokenRatio float64
}
