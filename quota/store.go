package quota

import (
	"context"
	"time"
)

// Store keeps limits' windows for many processes.
type Store interface {
	// Take charges every claim, or none if any lacks room, atomically and on
	// the store's clock. It returns one Grant for each claim. It must return
	// when ctx ends, and should fail soon if the store is down: the call then goes
	// ahead under this process's own count.
	Take(ctx context.Context, claims []Claim) ([]Grant, error)
}

// Claim asks for Cost from a limit that allows Count in any span of Window.
// Cost is at most Count.
type Claim struct {
	Name        string
	Count, Cost int64
	Window      time.Duration
}

// Grant answers a Claim.
type Grant struct {
	// Wait is the time until the limit has room for the claim, or 0 if it has.
	Wait time.Duration
	// Used is how much the window holds afterwards.
	Used int64
}
