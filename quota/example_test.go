package quota_test

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
)

func ExampleUsage() {
	r, err := retry.New(retry.Config{Limits: []quota.Limit{{Name: "reads", Count: 100, Per: time.Minute}}})
	if err != nil {
		panic(err)
	}
	for range 3 {
		_ = r.Do(context.Background(), func(context.Context) error { return nil })
	}

	for _, l := range r.Usage().Limits {
		fmt.Println(l.Name, "has used", l.Used, "of", l.Count)
	}
	// Output: reads has used 3 of 100
}

func ExampleLimit_tokensAMinute() {
	ctx := context.Background()
	generate := func(context.Context) error {
		fmt.Println("generating")
		return nil
	}

	r, err := retry.New(retry.Config{Limits: []quota.Limit{
		{Name: "tokens", Key: "large-model", Count: 30_000, Per: time.Minute, Weighted: true},
	}})
	if err != nil {
		panic(err)
	}
	ctx = retry.With(ctx, retry.Key("large-model"), retry.Cost(20_000))

	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_ = r.Do(ctx, generate)
	if refusal, ok := errors.AsType[*quota.Refusal](r.Do(ctx, generate)); ok {
		fmt.Println(refusal)
	}
	// Output:
	// generating
	// not sent: the limit "tokens" has no room in time
}
