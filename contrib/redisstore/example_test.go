package redisstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/retry/retry"
	"github.com/retry/retry/cache"
	"github.com/retry/retry/contrib/redisstore"
	"github.com/retry/retry/contrib/redisstore/redistest"
	"github.com/retry/retry/quota"
)

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func throwawayRedis() (client *redis.Client, stop func()) {
	server, err := redistest.Start()
	check(err)
	client = redis.NewClient(&redis.Options{Addr: server.Addr})
	return client, func() { _ = client.Close(); server.Kill() }
}

func ExampleNewLimits() {
	client, stop := throwawayRedis()
	defer stop()

	limits, err := redisstore.NewLimits(client, "my-project")
	if err != nil {
		log.Panic(err)
	}
	r, err := retry.New(retry.Config{
		Limits:     []quota.Limit{{Name: "answers", Count: 50, Per: 24 * time.Hour}},
		LimitStore: limits,
	})
	check(err)

	check(r.Do(context.Background(), func(context.Context) error { return nil }))
	answers := r.Usage().Limits[0]
	fmt.Println("all processes have used", answers.Used, "of", answers.Count)
	// Output: all processes have used 1 of 50
}

func ExampleNewCache() {
	client, stop := throwawayRedis()
	defer stop()

	store, err := redisstore.NewCache(client, "my-service")
	if err != nil {
		log.Panic(err)
	}
	pages := cache.New[string](time.Hour, cache.WithStore(store, "pages/v1"))

	page, err := pages.Get(context.Background(), "intro", func(context.Context) (string, error) { return "Welcome", nil })
	check(err)
	fmt.Println(page)
	// Output: Welcome
}

func Example_shareAQuota() {
	client, stop := throwawayRedis()
	defer stop()

	for _, process := range []string{"first", "second"} {
		limits, err := redisstore.NewLimits(client, "my-project", redisstore.WithTimeout(time.Minute))
		check(err)
		r, err := retry.New(retry.Config{
			Limits:     []quota.Limit{{Name: "answers", Count: 50, Per: 24 * time.Hour}},
			LimitStore: limits,
		})
		check(err)

		answers := 0
		for range 30 {
			_ = r.Do(context.Background(), func(context.Context) error { answers++; return nil })
		}
		fmt.Println("the", process, "process got", answers)
	}
	// Output:
	// the first process got 30
	// the second process got 20
}

func Example_shareACache() {
	client, stop := throwawayRedis()
	defer stop()

	for _, process := range []string{"first", "second"} {
		store, err := redisstore.NewCache(client, "my-service", redisstore.WithTimeout(time.Minute))
		check(err)
		pages := cache.New[string](time.Hour, cache.WithStore(store, "pages"), cache.StoreTimeout(time.Minute))

		page, err := pages.Get(context.Background(), "intro", func(context.Context) (string, error) {
			return "fetched by the " + process + " process", nil
		})
		check(err)
		fmt.Println(page)
	}
	// Output:
	// fetched by the first process
	// fetched by the first process
}
