package private

// OwnBreaker is embedded in a cache.Store that notices an outage by itself. The
// cache then never passes it over, which would keep it unused after it is back.
type OwnBreaker struct{}

func (OwnBreaker) ownBreaker() {}

// HasOwnBreaker reports whether store embeds [OwnBreaker].
func HasOwnBreaker(store any) bool {
	_, ok := store.(interface{ ownBreaker() })
	return ok
}
