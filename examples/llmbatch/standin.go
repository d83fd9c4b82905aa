package main

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// bytesPerToken is the usual rule of thumb for English.
const bytesPerToken = 4

// madeUpPrompts returns n prompts of 200 to 6,000 tokens.
func madeUpPrompts(seed uint64, n int) []string {
	random, prompts := rand.New(rand.NewPCG(seed, 0)), make([]string, n)
	for i := range prompts {
		prompts[i] = strings.Repeat("why ", 200+random.IntN(5801))
	}
	return prompts
}

// bucket refills steadily, from empty to full in a minute.
type bucket struct {
	unit       string
	size, used float64
	at         time.Time
}

func (b *bucket) timeFor(amount float64) time.Duration {
	return time.Duration(amount / b.size * float64(time.Minute)).Round(time.Millisecond)
}

func (b *bucket) refill() {
	b.used, b.at = max(b.used-time.Since(b.at).Minutes()*b.size, 0), time.Now()
}

func (b *bucket) describe(h http.Header) {
	h.Set("X-Ratelimit-Limit-"+b.unit, strconv.Itoa(int(b.size)))
	h.Set("X-Ratelimit-Remaining-"+b.unit, strconv.Itoa(int(b.size-b.used)))
	h.Set("X-Ratelimit-Reset-"+b.unit, b.timeFor(b.used).String())
}

// standIn answers chat completions. Its headers follow OpenAI's guide, and its
// errors follow users' reports. It charges for the prompt alone, fails 2% of
// requests with a 500, and takes 0.5 to 3 s over an answer.
type standIn struct {
	mu               sync.Mutex
	random           *rand.Rand
	requests, tokens bucket
}

func newStandIn(seed uint64, requests, tokens int) *standIn {
	return &standIn{
		random:   rand.New(rand.NewPCG(seed, 1)),
		requests: bucket{unit: "requests", size: float64(requests)},
		tokens:   bucket{unit: "tokens", size: float64(tokens)},
	}
}

func (s *standIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	var chat struct{ Messages []struct{ Content string } }
	if json.NewDecoder(r.Body).Decode(&chat) != nil || len(chat.Messages) == 0 {
		fail(w, http.StatusBadRequest, "invalid_value", "There are no messages.")
		return
	}
	tokens := len(chat.Messages[0].Content)/bytesPerToken + 1
	if delay, ok := s.admit(w, float64(tokens)); ok {
		select {
		case <-time.After(delay):
			fmt.Fprintf(w, `{"choices":[{"message":{"role":"assistant","content":"Because."}}],"usage":{"total_tokens":%d}}`, tokens)
		case <-r.Context().Done():
		}
	}
}

// admit returns how long the answer takes, or else writes an error.
func (s *standIn) admit(w http.ResponseWriter, tokens float64) (time.Duration, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.random.IntN(50) == 0 {
		fail(w, http.StatusInternalServerError, "server_error", "The server had an error.")
		return 0, false
	}
	s.requests.refill()
	s.tokens.refill()
	short, wanted := &s.tokens, tokens
	if s.requests.used+1 > s.requests.size {
		short, wanted = &s.requests, 1
	}
	lack := short.used + wanted - short.size
	if lack <= 0 {
		s.requests.used, s.tokens.used = s.requests.used+1, s.tokens.used+tokens
	}
	s.requests.describe(w.Header())
	s.tokens.describe(w.Header())
	if lack > 0 {
		fail(w, http.StatusTooManyRequests, "rate_limit_exceeded", fmt.Sprintf(
			"Rate limit reached on %s per min: Limit %.0f, Used %.0f, Requested %.0f. Please try again in %v.",
			short.unit, short.size, short.used, wanted, short.timeFor(lack)))
	}
	return time.Duration(500+s.random.IntN(2500)) * time.Millisecond, lack <= 0
}

func fail(w http.ResponseWriter, status int, code, message string) {
	w.WriteHeader(status)
	fmt.Fprintf(w, `{"error":{"code":%q,"message":%q}}`, code, message)
}
