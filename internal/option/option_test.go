package option_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/retry/retry/internal/option"
)

func TestOptionsRunInOrderAndNilIsSkipped(t *testing.T) {
	type opt func(*string)
	add := func(s string) opt { return func(to *string) { *to += s } }
	var got string
	option.Apply(&got, []opt{add("a"), nil, add("b")})
	assert.Equal(t, "ab", got)
}

func TestEveryBadOptionIsNamed(t *testing.T) {
	type opt func(*time.Duration) error
	set := func(name string, d time.Duration) opt {
		return func(to *time.Duration) error {
			*to = d
			return option.Positive(name, d)
		}
	}
	var got time.Duration
	require.NoError(t, option.ApplyChecked(&got, []opt{nil, set("p: A", 1)}))
	assert.EqualValues(t, 1, got)

	err := option.ApplyChecked(&got, []opt{set("p: A", 0), nil, set("p: B", 1), set("p: C", -time.Second)})
	assert.EqualError(t, err, "p: A must be positive, not 0s\np: C must be positive, not -1s")
}
