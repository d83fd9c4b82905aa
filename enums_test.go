package retry_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/backoff"
	"github.com/retry/retry/policy"
	"github.com/retry/retry/quota"
)

func TestEnumsPrintAsWords(t *testing.T) {
	for value, want := range map[fmt.Stringer]string{
		policy.FateUnknown: "unknown", policy.NotSent: "not sent", policy.Refused: "refused", policy.Fate(9): "Fate(9)",
		policy.Write: "write", policy.ReadAfterWrite: "read after write", policy.TokenBucket: "token bucket",
		quota.HoldOff: "off", quota.TooManyWaiters: "too many waiters", backoff.None: "none",
	} {
		assert.Equal(t, want, value.String())
	}
}
