package batch_test

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry/batch"
)

type Doc struct{ Title string }

// batchGet stands for an API's batch method, which fails whole for one missing name.
func batchGet(_ context.Context, names []string) ([]Doc, error) {
	fmt.Println("request for", names)
	if slices.Contains(names, "gone") {
		return nil, status.Error(codes.NotFound, "no document: gone")
	}
	docs := make([]Doc, len(names))
	for i, name := range names {
		docs[i].Title = "All about " + name
	}
	return docs, nil
}

func Example() {
	ctx := context.Background()

	docs := batch.New(20, batchGet) // func(ctx context.Context, names []string) ([]Doc, error)
	doc, err := docs.Get(ctx, "buckets")
	fmt.Println(doc.Title, err)

	for _, result := range docs.GetMany(ctx, []string{"queues", "topics", "queues"}) {
		fmt.Println(result.Value.Title, result.Err)
	}
	// Output:
	// request for [buckets]
	// All about buckets <nil>
	// request for [queues topics]
	// All about queues <nil>
	// All about topics <nil>
	// All about queues <nil>
}

func Example_readTheMissingKeyFromTheError() {
	docs := batch.New(20, batchGet, batch.Culprit(func(err error) (string, bool) {
		return strings.CutPrefix(status.Convert(err).Message(), "no document: ")
	}))
	for _, result := range docs.GetMany(context.Background(), []string{"queues", "gone", "topics"}) {
		fmt.Println(status.Code(result.Err))
	}
	// Output:
	// request for [queues gone topics]
	// request for [queues topics]
	// OK
	// NotFound
	// OK
}

type tokenKey struct{}

func Example_keepUsersApart() {
	fetchAsUser := func(ctx context.Context, names []string) ([]Doc, error) {
		fmt.Println("as", ctx.Value(tokenKey{}))
		return batchGet(ctx, names)
	}
	docs := batch.New(20, fetchAsUser, batch.Partition(func(ctx context.Context) string {
		token, _ := ctx.Value(tokenKey{}).(string)
		return token
	}))
	_, _ = docs.Get(context.WithValue(context.Background(), tokenKey{}, "token-1"), "buckets")
	// Output:
	// as token-1
	// request for [buckets]
}
