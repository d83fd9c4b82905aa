package limit

import (
	"time"

	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// maxPause bounds the harm of one absurd answer.
const maxPause = time.Hour

// pause is a wait that the server stated for all the calls of a credential. The server may ban a
// credential that goes on sending, so a call that can't wait fails instead of being sent.
type pause struct {
	until    wait.Instant
	failFast bool
}

// Pause keeps all of a credential's calls from being sent during f's wait.
func (s *Stated) Pause(now wait.Instant, credential uint64, f *policy.Failure, failFast bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	p, ok := s.pauses[credential]
	if !ok && !s.reserve() {
		return
	}
	if s.pauses == nil {
		s.pauses = map[uint64]pause{}
	}
	s.pauses[credential] = pause{max(p.until, now+min(f.Wait, maxPause)), failFast}
}

// AwaitPause waits until a credential is not paused.
func (s *Stated) AwaitPause(c *wait.Caller, credential uint64) *quota.Refusal {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.awaitPause(c, credential)
}

func (s *Stated) awaitPause(c *wait.Caller, credential uint64) *quota.Refusal {
	if len(s.pauses) == 0 {
		return nil
	}
	c.For = quota.Wait{Reason: quota.WaitStated}
	now, result := c.Until(&s.mu, nil, c.Room.Now(), func(now wait.Instant) (bool, wait.Instant) {
		p := s.pauses[credential]
		return now >= p.until || p.failFast || p.until >= c.Deadline(now) || p.until-now > c.MaxWait, p.until
	})
	switch left := s.pauses[credential].until - now; {
	case result == wait.Full:
		return refusal(quota.TooManyWaiters, policy.Quota{}, left)
	case left > 0 || result == wait.Left:
		return refusal(quota.Limited, policy.Quota{}, max(left, 0))
	}
	return nil
}
