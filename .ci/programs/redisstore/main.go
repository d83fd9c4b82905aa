// This program checks that redisstore can be installed and used.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/retry/retry/cache"
	"github.com/retry/retry/contrib/redisstore"
)

func main() {
	server, err := miniredis.Run()
	if err != nil {
		log.Fatal(err)
	}
	store, err := redisstore.NewCache(redis.NewClient(&redis.Options{Addr: server.Addr()}), "check")
	if err != nil {
		log.Fatal(err)
	}
	var got string
	for _, loaded := range []string{"ok", "the first cache's entry was not shared"} {
		pages := cache.New[string](time.Hour, cache.WithStore(store, "pages"))
		got, err = pages.Get(context.Background(), "key", func(context.Context) (string, error) { return loaded, nil })
		if err != nil {
			log.Fatal(err)
		}
	}
	fmt.Println(got)
}
