package policy_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/retry/retry/policy"
)

const ordinaryHeaders = "Content-Type: text/plain | Content-Length: 5 | Date: Fri, 15 Jan 2027 08:00:00 GMT | Server: x | Vary: Origin"

func TestAllowanceInEverySpelling(t *testing.T) {
	left := func(name string, limit int64, period time.Duration) policy.Allowance {
		return policy.Allowance{Quota: policy.Quota{Name: name, Limit: limit, Period: period}, Remaining: 3, Reset: 5 * time.Second}
	}
	for _, c := range []struct {
		header string
		want   policy.Allowance
	}{
		{`RateLimit: "p";r=3;t=5 | RateLimit-Policy: "p";q=100;w=60`, left("p", 100, time.Minute)},
		{`RateLimit: p; a=3; w=5 | RateLimit-Policy: p; q=100; w=60; qu="requests"`, left("p", 100, time.Minute)},
		{`RateLimit: "a,b;r=0";r=3;t=5;pk=:YQ==:`, left("a,b;r=0", 0, 0)},
		{`RateLimit: "day";r=40;t=900, "s";r=3;t=1 | RateLimit: "m";r=3;t=5`, left("m", 0, 0)},
		{`RateLimit: "b";r=0;t=9, "p";r=3;t=5 | RateLimit-Policy: "b";q=9;qu="content-bytes"`, left("p", 0, 0)},
		{`RateLimit: "p";r=3 | RateLimit-Policy: "p";q=9;w=5`, left("p", 9, 5*time.Second)},
		{`RateLimit: limit=100, remaining=3, reset=5 | RateLimit-Policy: 10;w=1, 100;w=60`, left("", 100, time.Minute)},
		{`RateLimit-Limit: 100, 100;w=60 | RateLimit-Remaining: 3 | RateLimit-Reset: 5`, left("", 100, time.Minute)},
		{`X-RateLimit-Limit: 60 | X-RateLimit-Remaining: 3 | X-RateLimit-Reset: 1800000005 | X-RateLimit-Resource: core`, left("core", 60, 0)},
		{`X-RateLimit-Remaining: 3.0 | X-RateLimit-Reset: 1800000005000`, left("", 0, 0)},
		{`X-RateLimit-Remaining: 3 | X-RateLimit-Reset: 2027-01-15T08:00:05Z`, left("", 0, 0)},
		{`X-Rate-Limit-Remaining: 3 | X-Rate-Limit-Reset: 5`, left("", 0, 0)},
		{`X-RateLimit-Remaining: 3 | X-RateLimit-Reset: 946684805 | Date: Sat, 01 Jan 2000 00:00:00 GMT`, left("", 0, 0)},

		{header: `X-RateLimit-Remaining: 3`},
		{header: `X-RateLimit-Remaining: -1 | X-RateLimit-Reset: 5`},
		{header: `X-RateLimit-Remaining: 3 | X-RateLimit-Reset: 1700000000`},
		{header: `RateLimit-Policy: "p";q=100;w=60`},
		{header: `RateLimit: ";;,=`},
	} {
		got, ok := policy.ReadAllowance(headers(c.header), func() time.Time { return now })
		assert.Equal(t, c.want, got, c.header)
		assert.Equal(t, c.want.Reset > 0, ok, c.header)
	}
}

func TestOrdinaryResponseCostsNoAllocationAndNoClock(t *testing.T) {
	header := headers(ordinaryHeaders)
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		policy.ReadAllowance(header, func() time.Time { t.Error("read the clock"); return now })
	}))
}

func BenchmarkReadAllowance(b *testing.B) {
	for name, text := range map[string]string{
		"absent": ordinaryHeaders,
		"github": ordinaryHeaders + " | X-RateLimit-Limit: 60 | X-RateLimit-Remaining: 3 | X-RateLimit-Reset: 1800000005 | X-RateLimit-Resource: core",
		"ietf":   `RateLimit: "p";r=3;t=5 | RateLimit-Policy: "p";q=100;w=60`,
	} {
		header := headers(text)
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				policy.ReadAllowance(header, time.Now)
			}
		})
	}
}
