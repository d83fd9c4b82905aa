package policy_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"

	"github.com/retry/retry/policy"
)

func TestManualShowsTheTable(t *testing.T) {
	page, err := os.ReadFile("../docs/policy.md")
	require.NoError(t, err)
	var rows strings.Builder
	for _, r := range policy.Table() {
		fmt.Fprintf(&rows, "| %s | %d | %s | %s | %s |\n", r.Name(), r.HTTPStatus, r.Cause, r.Action, r.Advice)
	}
	assert.Contains(t, strings.ReplaceAll(string(page), "\r", ""), "---|\n"+rows.String()+"\n")
}

func TestTableIsACopyIndexedByCode(t *testing.T) {
	rows := policy.Table()
	require.Len(t, rows, 17)
	for i, row := range rows {
		assert.Equal(t, codes.Code(i), row.Code)
		assert.Contains(t, rows.String(), row.Name())
	}
	rows[codes.NotFound].Action = policy.Retry
	assert.Equal(t, policy.Stop, policy.Lookup(codes.NotFound).Action)
	assert.Equal(t, codes.Unknown, policy.Lookup(99).Code)
}
