package quota

import (
	"context"
	"time"
)

// Store counts the use of limits for many processes, so that together they keep to one quota.
// Module contrib/redisstore has one for Redis. A Store must be safe for concurrent use.
type Store interface {
	// Take charges all of the claims, or none if any lacks room. It must do so atomically, by the
	// store's own clock, and return one Grant for each claim.
	//
	// It must return when ctx ends, and should fail soon if the store is down. After an error the
	// call goes ahead, limited only by this process's own count.
	Take(ctx context.Context, claims []Claim) ([]Grant, error)
}

// Claim asks to take Cost from the limit called Name, which allows Count in any span of length
// Window. Cost is at most Count.
type Claim struct {
	Name        string
	Count, Cost int64
	Window      time.Duration
}

// Grant answers a Claim.
type Grant struct {
	// Wait is the time until the limit has room for the claim, or 0 if it has room now.
	Wait time.Duration
	// Used is how much of Count is taken once Take has returned.
	Used int64
}
