// This program checks that the root module can be installed and used.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"

	"github.com/retry/retry/httptransport"
	"github.com/retry/retry/retrytest"
)

func main() {
	server, err := retrytest.StartHTTP(retrytest.Loopback(), retrytest.Step{Status: 503}, retrytest.Step{})
	check(err)
	client := &http.Client{Transport: httptransport.New(nil)}
	resp, err := client.Get(server.URL)
	check(err)
	body, err := io.ReadAll(resp.Body)
	check(err)
	check(resp.Body.Close())
	fmt.Println(string(body))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
