package main

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/retry/retry"
	"github.com/retry/retry/statuspage"
)

// serveStatus listens only on loopback, as the page has no authentication.
func serveStatus(r *retry.Retrier, port string, out io.Writer) (*http.Server, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	if err != nil {
		return nil, fmt.Errorf("serving the status page: %w", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/debug/retry", statuspage.Handler(r))
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	go server.Serve(listener) //nolint:errcheck // It ends with Close.
	fmt.Fprintf(out, "status page at http://%s/debug/retry\n", listener.Addr())
	return server, nil
}
