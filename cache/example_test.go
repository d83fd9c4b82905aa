package cache_test

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/clock"
)

type Doc struct{ Title string }

func fetch(_ context.Context, name string) (Doc, error) {
	fmt.Println("fetching", name)
	return Doc{Title: "All about " + name}, nil
}

func Example() {
	ctx, name := context.Background(), "buckets"

	pages := cache.New[Doc](time.Hour)
	doc, err := pages.Get(ctx, name, func(ctx context.Context) (Doc, error) {
		return fetch(ctx, name)
	})
	fmt.Println(doc.Title, err)

	getPage := pages.Wrap(fetch)
	doc, err = getPage(ctx, name)
	fmt.Println(doc.Title, err)
	// Output:
	// fetching buckets
	// All about buckets <nil>
	// All about buckets <nil>
}

func Example_rideOutAnOutage() {
	ctx, now := context.Background(), new(clock.Fake)
	opts := []cache.Option{cache.ServeStale(24 * time.Hour), cache.RememberNotFound(time.Minute)}
	pages := cache.New[Doc](time.Hour, append(opts, cache.WithClock(now))...)
	_, _ = pages.Wrap(fetch)(ctx, "buckets")

	now.Advance(2 * time.Hour)
	doc, err := pages.Get(ctx, "buckets", func(context.Context) (Doc, error) {
		return Doc{}, status.Error(codes.ResourceExhausted, "quota spent")
	})
	if err == nil {
		fmt.Println("served stale:", doc.Title)
	}
	// Output:
	// fetching buckets
	// served stale: All about buckets
}

func ExampleKey() {
	ctx, name := context.Background(), "buckets"
	pages := cache.New[Doc](time.Hour)

	for _, user := range []string{"ann", "bob", "ann"} {
		fmt.Println(user, "asks")
		key := cache.Key(user, name)
		_, _ = pages.Get(ctx, key, func(ctx context.Context) (Doc, error) { return fetch(ctx, name) })
	}
	// Output:
	// ann asks
	// fetching buckets
	// bob asks
	// fetching buckets
	// ann asks
}
