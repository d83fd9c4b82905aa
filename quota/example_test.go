package quota_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
)

func ExampleLimit_stayWithinAPublishedQuota() {
	r, err := retry.New(retry.Config{Limits: []quota.Limit{
		{Name: "reads", Count: 100, Per: time.Minute, Methods: []string{"/v1/documents/*", "/v1/documents:batchGet"}},
		{Name: "answers", Count: 10, Per: time.Minute, Methods: []string{"/v1:answerQuery"}},
		{Name: "daily answers", Count: 50, Per: 24 * time.Hour, Methods: []string{"/v1:answerQuery"}},
		{InFlight: 16},
	}})
	if err != nil {
		panic(err)
	}

	for _, l := range r.Usage().Limits {
		fmt.Println(l.Name, l.Used, l.Count)
	}
	// Output:
	// reads 0 100
	// answers 0 10
	// daily answers 0 50
	// 16 in flight 0 0
}

func ExampleLimit_tokensAMinute() {
	ctx := context.Background()
	generate := func(context.Context) error { return nil }

	r, err := retry.New(retry.Config{Limits: []quota.Limit{
		{Name: "tokens", Key: "large-model", Count: 30_000, Per: time.Minute, Weighted: true},
	}})
	if err != nil {
		panic(err)
	}
	ctx = retry.With(ctx, retry.Key("large-model"), retry.Cost(20_000))

	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	fmt.Println(r.Do(ctx, generate))
	if refusal, ok := errors.AsType[*quota.Refusal](r.Do(ctx, generate)); ok {
		fmt.Println(refusal)
	}
	// Output:
	// <nil>
	// not sent: the limit "tokens" has no room in time
}
