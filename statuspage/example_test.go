package statuspage_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/retry/retry"
	"github.com/retry/retry/quota"
	"github.com/retry/retry/statuspage"
)

func ExampleHandler() {
	r, err := retry.New(retry.Config{
		Limits: []quota.Limit{{Name: "documents", Count: 100, Per: time.Minute}},
	})
	if err != nil {
		log.Fatal(err)
	}
	debug := http.NewServeMux()
	debug.Handle("/debug/retry", statuspage.Handler(r))
	server := httptest.NewServer(debug) // A program would listen on a port such as 127.0.0.1:6060.
	defer server.Close()

	_ = r.Do(context.Background(), func(context.Context) error {
		return status.Error(codes.NotFound, "no such document")
	}, retry.Key("library"))

	// A browser gets the page. A script asks for JSON.
	resp, err := http.Get(server.URL + "/debug/retry?format=json")
	if err != nil {
		fmt.Println(err)
		return
	}
	defer resp.Body.Close() //nolint:errcheck // It is only read.
	var page struct{ Quotas, Targets []map[string]any }
	if err := json.NewDecoder(resp.Body).Decode(&page); err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println(page.Quotas[0]["name"], page.Quotas[0]["window"], "per", page.Quotas[0]["per"])
	fmt.Println(page.Targets[0]["name"], page.Targets[0]["failures"])
	// Output:
	// documents map[limit:100 used:1] per 1m
	// library map[NOT_FOUND:1]
}
