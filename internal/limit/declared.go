package limit

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/internal/pattern"
	"github.com/retry/retry/internal/redact"
	"github.com/retry/retry/internal/wait"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

// bitset is a set of declared limits, with one bit for each.
type bitset uint64

const (
	cacheLine = 64
	maxLimits = 64
	maxCount  = 1 << 52
	maxPer    = 10 * 365 * 24 * time.Hour
)

// declared is a Limit and its use.
type declared struct {
	quota.Limit
	bit     bitset
	methods pattern.List
	// claim is the name in the Store. Unlike Name, it masks nothing.
	claim string
	*use
}

// use is what a limit has spent. It passes from a limit to the one that replaces it.
type use struct {
	window   window
	inFlight int
	// sharedUse is how much the Store last reported as used, at sharedAt.
	sharedUse int64
	sharedAt  wait.Instant
}

// declare checks l. Its errors start with a field's name.
func declare(l quota.Limit) (declared, error) {
	switch {
	case l.Count < 0 || l.Count > maxCount || l.Count == 0 && (l.Per != 0 || l.Weighted):
		return declared{}, fmt.Errorf("%s is %d; it must be from 1 to 2^52", "Count", l.Count)
	case l.Count > 0 && (l.Per <= 0 || l.Per > maxPer):
		return declared{}, fmt.Errorf("%s is %v; it must be positive and at most 10 years", "Per", l.Per)
	case l.InFlight < 0:
		return declared{}, fmt.Errorf("%s is %d; it must not be negative", "InFlight", l.InFlight)
	case l.Count == 0 && l.InFlight == 0:
		return declared{}, fmt.Errorf("%s and Per, or InFlight, must be set", "Count")
	}
	patterns := slices.Clip(l.Methods)
	for _, verb := range pattern.Verbs(l.Methods) {
		patterns = append(patterns, verb+" /*")
	}
	methods, err := pattern.Compile(patterns)
	claim := cmp.Or(l.Name, describe(&l, l.Methods))
	l.Name, l.Methods = cmp.Or(l.Name, describe(&l, masked(l.Methods))), slices.Sorted(slices.Values(l.Methods))
	// The server counts a request when it arrives. The margin covers one that
	// took longer to get there than the request that takes its place.
	margin := min(l.Per/50, time.Second)
	return declared{Limit: l, methods: methods, claim: claim, use: &use{window: window{span: l.Per + margin}}}, err
}

func masked(methods []string) (masked []string) {
	for _, method := range methods {
		masked = append(masked, redact.Path(method))
	}
	return masked
}

func describe(l *quota.Limit, methods []string) string {
	var words []string
	if l.Weighted {
		words = append(words, "weighted")
	}
	if l.Count > 0 {
		words = append(words, fmt.Sprintf("%d per %v", l.Count, l.Per))
	}
	if l.InFlight > 0 {
		words = append(words, fmt.Sprintf("%d in flight", l.InFlight))
	}
	if l.Key != "" {
		words = append(words, l.Key)
	}
	return strings.Join(append(words, methods...), " ")
}

func (d *declared) charge(cost int64) int64 {
	if d.Weighted {
		return cost
	}
	return 1
}

func (d *declared) full() bool { return d.InFlight > 0 && d.inFlight >= d.InFlight }

func (d *declared) refusal(kind quota.RefusalKind, delay time.Duration) *quota.Refusal {
	return refusal(kind, policy.Quota{Name: d.Name, Limit: d.Count, Period: d.Per}, delay)
}

func refusal(kind quota.RefusalKind, q policy.Quota, delay time.Duration) *quota.Refusal {
	return &quota.Refusal{Kind: kind, Wait: delay, Last: policy.Failure{Code: codes.ResourceExhausted, Fate: policy.NotSent, Quota: q}}
}
