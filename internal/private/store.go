package private

// OwnBreaker is embedded in a cache.Store that has its own circuit breaker. The cache then does not
// skip the store after failures, which would only keep it unused after it is back.
type OwnBreaker struct{}

func (OwnBreaker) ownBreaker() {}

// HasOwnBreaker reports whether store embeds [OwnBreaker].
func HasOwnBreaker(store any) bool {
	_, ok := store.(interface{ ownBreaker() })
	return ok
}
