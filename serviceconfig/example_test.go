package serviceconfig_test

import (
	"fmt"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/serviceconfig"
)

func ExampleParse() {
	published, err := os.ReadFile("testdata/library.json")
	if err != nil {
		log.Fatal(err)
	}

	cfg, err := serviceconfig.Parse(published)
	if err != nil {
		log.Fatal(err)
	}
	cfg.Limits = []quota.Limit{{Count: 100, Per: time.Minute}} // Amend it as you like.
	retrier, err := retry.New(cfg)
	if err != nil {
		log.Fatal(err)
	}
	conn, err := grpc.NewClient("localhost:50051",
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDisableRetry(), // gRPC's own retries would multiply with these.
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary(grpcinterceptor.WithRetrier(retrier))),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream(grpcinterceptor.WithRetrier(retrier))))
	if err != nil {
		log.Fatal(err)
	}
	defer func() { _ = conn.Close() }()

	for _, rule := range cfg.Rules {
		fmt.Println(rule.Methods, rule.MaxAttempts, rule.Timeout)
	}
	// Output:
	// [/books.v1.Library/Borrow] 1 20s
	// [/books.v1.Library/Find] 3 0s
	// [/books.v1.Library/*] 4 1m0s
	// [*] 1 0s
}

func ExampleParse_findAMistake() {
	_, err := serviceconfig.Parse([]byte(`{"methodConfig": [{"name": [{}], "timeout": "500ms"}]}`))
	fmt.Println(err)
	// Output: serviceconfig: methodConfig[0].timeout is "500ms"; it must be a number of seconds with an s, such as "0.1s"
}
