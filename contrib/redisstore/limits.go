package redisstore

import (
	"context"
	_ "embed" // For the script.
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry/quota"
)

//go:embed take.lua
var takeScript string

// Limits is a [quota.Store], for retry.Config's LimitStore. Processes with one
// namespace share the limits that have the same Name and Per. It is safe for
// concurrent use and needs no closing.
type Limits struct {
	link   *link
	prefix string
	// script is the source and digest its hash, both as arguments for go-redis.
	script, digest any
	// loaded says that Redis should have the script, so the digest will do.
	loaded atomic.Bool
}

var _ quota.Store = (*Limits)(nil)

// NewLimits returns the limits in a namespace, which names whatever owns the
// quota, such as a project. It appears in keys, so it must not be secret.
// NewLimits does not contact Redis.
func NewLimits(client redis.UniversalClient, namespace string, opts ...Option) (*Limits, error) {
	link, err := open(client, namespace, 250*time.Millisecond, opts)
	if err != nil {
		return nil, err
	}
	link.inCall = true
	return &Limits{
		link: link,
		// The braces put the namespace on one cluster slot, as a script's keys must be.
		prefix: keyPrefix + "limit:{" + keyPart(namespace) + "}:",
		script: takeScript,
		digest: redis.NewScript(takeScript).Hash(),
	}, nil
}

// Take charges every claim or none, in one script that goes by Redis's clock.
func (l *Limits) Take(ctx context.Context, claims []quota.Claim) ([]quota.Grant, error) {
	if len(claims) == 0 {
		return nil, nil
	}
	args, err := l.arguments(claims)
	if err != nil {
		return nil, err
	}
	reply, err := ask(ctx, l.link, func(ctx context.Context) ([]int64, error) { return l.run(ctx, args) })
	if err != nil {
		return nil, err
	}
	if len(reply) != 2*len(claims) {
		return nil, fmt.Errorf("redisstore: Redis answered %d claims with %d numbers", len(claims), len(reply))
	}
	grants := make([]quota.Grant, len(claims))
	for i := range grants {
		grants[i] = quota.Grant{Wait: time.Duration(reply[2*i]) * time.Microsecond, Used: reply[2*i+1]}
	}
	return grants, nil
}

// maxCount keeps a window's use plus a cost exact in Lua.
const maxCount = 1 << 52

// arguments leaves the first two, the command and the script, to run.
func (l *Limits) arguments(claims []quota.Claim) ([]any, error) {
	args := make([]any, 3+len(claims), 4+4*len(claims))
	args[2] = len(claims)
	args = append(args, requestID())
	for i, c := range claims {
		if c.Cost < 0 || c.Cost > c.Count || c.Count > maxCount || c.Window <= 0 {
			return nil, fmt.Errorf("redisstore: limit %q can't take %d from %d per %v", c.Name, c.Cost, c.Count, c.Window)
		}
		window := int64((c.Window-1)/time.Microsecond) + 1
		// A process with a shorter window would expire what a longer one still counts.
		args[3+i] = l.prefix + keyPart(c.Name) + ":" + strconv.FormatInt(window, 10)
		args = append(args, c.Count-c.Cost, c.Cost, window)
	}
	return args, nil
}

// requestID lets the script recognize a request that go-redis repeats.
func requestID() string {
	var id [8]byte
	for i, bits := 0, rand.Uint64(); i < len(id); i, bits = i+1, bits>>6 {
		id[i] = '?' + byte(bits&63)
	}
	return string(id[:])
}

// run sends the whole script whenever Redis may lack it, to save a round trip.
func (l *Limits) run(ctx context.Context, args []any) ([]int64, error) {
	if l.loaded.Load() && !l.link.failing.Load() {
		args[0], args[1] = "evalsha", l.digest
		if reply, err := l.send(ctx, args); !redis.HasErrorPrefix(err, "NOSCRIPT") {
			return reply, err
		}
	}
	args[0], args[1] = "eval", l.script
	reply, err := l.send(ctx, args)
	l.loaded.Store(err == nil)
	return reply, err
}

func (l *Limits) send(ctx context.Context, args []any) ([]int64, error) {
	cmd := redis.NewIntSliceCmd(ctx, args...)
	cmd.SetFirstKeyPos(3)
	_ = l.link.client.Process(ctx, cmd)
	return cmd.Result()
}
