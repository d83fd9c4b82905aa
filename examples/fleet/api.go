package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"time"
)

// api stands in for a service that allows quota requests in any span of per.
type api struct {
	*httptest.Server
	quota int
	per   time.Duration

	mu              sync.Mutex
	recent          []time.Time
	served, refused int
}

func startAPI(quota int, per time.Duration) *api {
	a := &api{quota: quota, per: per}
	a.Server = httptest.NewServer(a)
	return a
}

func (a *api) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	if !a.admit() {
		w.WriteHeader(http.StatusTooManyRequests)
		return
	}
	fmt.Fprint(w, "a document")
}

func (a *api) admit() bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	for len(a.recent) > 0 && time.Since(a.recent[0]) >= a.per {
		a.recent = a.recent[1:]
	}
	if len(a.recent) >= a.quota {
		a.refused++
		return false
	}
	a.recent = append(a.recent, time.Now())
	a.served++
	return true
}

func (a *api) counts() (served, refused int) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.served, a.refused
}
