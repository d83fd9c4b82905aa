package retry

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"net/http"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/internal/fieldmask"
	"github.com/retry/retry/internal/hold"
	"github.com/retry/retry/internal/pattern"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

const (
	defaultMaxAttempts   = 7
	defaultMaxStatedWait = 5 * time.Minute
	defaultTimeoutGrowth = 8
	forever              = time.Duration(math.MaxInt64)
)

// actions is the policy table's action column.
type actions struct {
	of [quota.CodeCount]policy.Action
	// chosen has a bit for each code whose action is the user's.
	chosen uint32
}

func (a *actions) set(code codes.Code, action policy.Action) {
	a.of[code] = action
	a.chosen |= 1 << code
}

func (a *actions) isChosen(code codes.Code) bool { return a.chosen>>code&1 != 0 }

// under returns a with the chosen actions of over laid on top.
func (a actions) under(over *actions) *actions {
	for code := range codes.Code(quota.CodeCount) {
		if over.isChosen(code) {
			a.set(code, over.of[code])
		}
	}
	return &a
}

// settings is a Rule checked and merged with what it inherits.
type settings struct {
	methods           pattern.List
	verbs             []string
	protocol          Protocol
	backoff           backoff.Exponential
	maxAttempts       int
	maxHedges         int
	maxElapsed        time.Duration
	timeout           time.Duration
	attemptTimeout    time.Duration
	maxAttemptTimeout time.Duration
	hedgeAfter        time.Duration
	schedule          hold.Schedule
	actions           actions
	mark              mark
	mask              *fieldmask.Mask
	// timed says that some timeout or MaxElapsed is set. plain says that a first attempt is sent
	// just as it would be without the library.
	timed, plain bool
}

func defaultSettings() settings {
	s := settings{maxAttempts: defaultMaxAttempts, maxHedges: 1, plain: true}
	for _, row := range policy.Table() {
		s.actions.of[row.Code] = row.Action
	}
	return s
}

// with returns s overridden by the rule. Its errors start with a field's name.
func (s settings) with(rule Rule) (settings, error) {
	err := validate(rule)
	if err != nil {
		return s, err
	}
	if s.methods, err = pattern.Compile(rule.Methods); err != nil {
		return s, err
	}
	s.verbs = pattern.Verbs(rule.Methods)
	for _, verb := range s.verbs {
		// If a function was meant, taking it for the verb would repeat every such write.
		if rule.Idempotent && rule.Protocol == "" && (verb == http.MethodPost || verb == http.MethodPatch) {
			return s, fmt.Errorf(`%s has %q, which may be a verb or a function's name; write "%[2]s *" to repeat every HTTP %[2]s, or set Protocol`, "Methods", verb)
		}
	}
	if rule.Fields != "" {
		if s.mask, err = fieldmask.Parse(rule.Fields); err != nil {
			return s, fmt.Errorf("%s: %w", "Fields", err)
		}
	}
	for code, action := range rule.Actions {
		if err := checkAction(code, action); err != nil {
			return s, fmt.Errorf("%s: %w", "Actions", err)
		}
		s.actions.set(code, action)
	}

	s.backoff = cmp.Or(rule.Backoff, s.backoff)
	s.maxAttempts = cmp.Or(rule.MaxAttempts, s.maxAttempts)
	if s.maxAttempts == Unlimited {
		s.maxAttempts = math.MaxInt
	}
	s.maxHedges = cmp.Or(rule.MaxHedges, s.maxHedges)
	s.maxElapsed = cmp.Or(rule.MaxElapsed, s.maxElapsed)
	s.hedgeAfter = cmp.Or(rule.HedgeAfter, s.hedgeAfter)
	s.timeout, s.protocol = rule.Timeout, rule.Protocol
	s.attemptTimeout = cmp.Or(rule.AttemptTimeout, s.attemptTimeout)
	s.maxAttemptTimeout = cmp.Or(rule.MaxAttemptTimeout, s.maxAttemptTimeout)
	switch {
	case rule.Idempotent:
		s.mark = markIdempotent
	case rule.AtMostOnce:
		s.mark = markAtMostOnce
	}
	s.timed = s.maxElapsed|s.timeout|s.attemptTimeout|s.maxAttemptTimeout != 0
	s.plain = !s.timed && s.hedgeAfter == 0 && s.mask == nil && s.mark != markAtMostOnce
	s.schedule = longestSchedule(s.backoff, s.maxAttempts)
	return s, nil
}

func validate(rule Rule) error {
	if err := rule.Backoff.Validate(); err != nil {
		return fmt.Errorf("%s.%w", "Backoff", err)
	}
	switch {
	case rule.MaxAttempts < Unlimited:
		return fmt.Errorf("%s is %d; it must be positive or retry.Unlimited", "MaxAttempts", rule.MaxAttempts)
	case rule.MaxAttemptTimeout > 0 && rule.MaxAttemptTimeout < rule.AttemptTimeout:
		return fmt.Errorf("%s is %v; it must be at least AttemptTimeout, %v",
			"MaxAttemptTimeout", rule.MaxAttemptTimeout, rule.AttemptTimeout)
	case rule.Idempotent && rule.AtMostOnce:
		return errors.New("AtMostOnce and Idempotent contradict each other")
	}
	return cmp.Or(
		notNegative("MaxElapsed", rule.MaxElapsed),
		notNegative("AttemptTimeout", rule.AttemptTimeout),
		notNegative("MaxAttemptTimeout", rule.MaxAttemptTimeout),
		notNegative("HedgeAfter", rule.HedgeAfter),
		notNegative("MaxHedges", rule.MaxHedges),
		notNegative("Timeout", rule.Timeout),
	)
}

func notNegative[N int | int64 | time.Duration](field string, n N) error {
	if n < 0 {
		return fmt.Errorf("%s is %v; it must not be negative", field, n)
	}
	return nil
}

func checkAction(code codes.Code, action policy.Action) error {
	switch {
	case code == codes.OK || code >= quota.CodeCount:
		return fmt.Errorf("%v is not the gRPC code of a failure", code)
	case action > policy.RetryLonger:
		return fmt.Errorf("%v for %v is not a policy.Action constant", action, code)
	}
	return nil
}

// longestSchedule adds up the waits of a call whose every attempt fails, with
// the most jitter.
func longestSchedule(b backoff.Exponential, attempts int) hold.Schedule {
	const summed = 1000 // Later waits are taken to equal the last one summed.
	s := hold.Schedule{Retries: attempts - 1}
	var total float64
	for n := range min(s.Retries, summed) {
		total += float64(b.Delay(n, 1))
	}
	total += float64(max(s.Retries-summed, 0)) * float64(b.Delay(summed, 1))
	s.Waits = forever
	if total < float64(forever) {
		s.Waits = time.Duration(total)
	}
	return s
}

// saturatingAdd adds durations that are not negative.
func saturatingAdd(a, b time.Duration) time.Duration { return a + min(b, forever-a) }
