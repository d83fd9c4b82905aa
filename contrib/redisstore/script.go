package redisstore

import (
	"cmp"
	"context"
	_ "embed" // For the script.
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry/quota"
)

//go:embed take.lua
var takeSource string

// script calls take.lua, whose header describes the arguments and the reply.
type script struct {
	client redis.UniversalClient
	// digest is the source's hash, as an argument for go-redis.
	digest any
	// loaded says that Redis should have the source, so the digest will do.
	loaded atomic.Bool
	// evicts is 1 if Redis evicts the keys that expire soonest, 0 if not, and -1 until the script
	// has found out.
	evicts atomic.Int64
	backup backup
}

// charge is a claim and the key of its limit.
type charge struct {
	quota.Claim
	key string
}

func newScript(client redis.UniversalClient) *script {
	s := &script{client: client, digest: redis.NewScript(takeSource).Hash(), backup: backup{uses: map[string]use{}}}
	s.evicts.Store(-1)
	return s
}

// run returns a grant for each charge. If Redis had lost a limit's count, lost is that limit's charge.
func (s *script) run(ctx context.Context, id string, charges []charge) (grants []quota.Grant, lost *charge, err error) {
	n, sent := len(charges), time.Now()
	args := make([]any, 3+n, 5+6*n)
	args[2] = n
	args = append(args, id, s.evicts.Load())
	for i, c := range charges {
		used, left := s.backup.load(c.key, sent)
		args[3+i] = c.key
		args = append(args, c.Count-c.Cost, c.Cost, microseconds(c.Window), used, left.Microseconds())
	}
	reply, err := s.eval(ctx, args)
	switch {
	case err != nil:
		return nil, nil, err
	case len(reply) == 2*n+2:
		s.evicts.Store(reply[2*n])
		if i := reply[2*n+1]; 0 < i && i <= int64(n) {
			lost = &charges[i-1]
		}
	case len(reply) != 2*n:
		return nil, nil, fmt.Errorf("it answered %d claims with %d numbers", n, len(reply))
	}

	grants = make([]quota.Grant, n)
	for i, c := range charges {
		grants[i] = quota.Grant{Wait: time.Duration(reply[2*i]) * time.Microsecond, Used: reply[2*i+1]}
		// A limit that refused is known to stay this full only until the wait ends.
		s.backup.save(c.key, sent, grants[i], min(cmp.Or(grants[i].Wait, c.Window), c.Window))
	}
	return grants, lost, nil
}

// eval fills in the first two arguments. It sends the whole source whenever Redis
// may lack it, to save a round trip.
func (s *script) eval(ctx context.Context, args []any) ([]int64, error) {
	process := func(command, script any) ([]int64, error) {
		args[0], args[1] = command, script
		cmd := redis.NewIntSliceCmd(ctx, args...)
		cmd.SetFirstKeyPos(3)
		_ = s.client.Process(ctx, cmd)
		s.loaded.Store(cmd.Err() == nil)
		return cmd.Result()
	}
	if s.loaded.Load() {
		if reply, err := process("evalsha", s.digest); !redis.HasErrorPrefix(err, "NOSCRIPT") {
			return reply, err
		}
	}
	return process("eval", takeSource)
}

// microseconds rounds a positive duration up.
func microseconds(d time.Duration) int64 { return int64((d-1)/time.Microsecond) + 1 }

// requestID lets the script recognize a request that is sent again.
func requestID() string {
	var id [8]byte
	for i, bits := 0, rand.Uint64(); i < len(id); i, bits = i+1, bits>>6 {
		id[i] = '?' + byte(bits&63)
	}
	return string(id[:])
}
