package policy_test

import (
	"fmt"
	"net/http"
	"time"

	"github.com/retry/retry/policy"
)

func Example_explainAResponse() {
	header := http.Header{"Retry-After": {"10"}}
	failure := policy.FromHTTP(http.StatusTooManyRequests, header, nil, time.Now())
	row := policy.Lookup(failure.Code)
	fmt.Println(row.Name(), row.Action, failure.Wait)
	// Output: RESOURCE_EXHAUSTED retry 10s
}

func Example_spotADailyQuota() {
	failure := policy.FromToolResult("Quota exceeded: 50 answers per day", nil)
	fmt.Println("final:", failure.Final, "cause:", failure.Cause)
	// Output: final: true cause: The daily quota is spent
}

func Example_seeWhatIsLeftOfAQuota() {
	header := http.Header{}
	header.Set("RateLimit", `"search";r=12;t=30`)
	if left, ok := policy.ReadAllowance(header, time.Now); ok {
		fmt.Println(left.Name, "has", left.Remaining, "requests left for", left.Reset)
	}
	// Output: search has 12 requests left for 30s
}
