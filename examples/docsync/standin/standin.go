// Package standin imitates GetDocument and BatchGetDocuments of Google's
// Developer Knowledge API, and enforces their published rules: 100 requests a
// minute together, at most 20 names of at most 500 characters, answers in order,
// a batch that fails whole for one missing name, and field masks.
//
// It was never compared with the real service. The documents are invented, and
// the wording of errors and the kind of quota window are guesses. It guesses the
// hardest case: the window slides, failures count, and no error names a document.
package standin

import (
	"cmp"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

const (
	perMinute    = 100
	maxNames     = 20
	maxNameRunes = 500
)

// Service is an http.Handler. Every document exists unless its name holds
// "missing". The zero value is ready to use.
type Service struct {
	mu       sync.Mutex
	admitted []time.Time // in the last minute
	counts   Counts
}

// Counts is what a Service has seen.
type Counts struct {
	Requests, Throttled int
	// SentBytes is the size of the successful answers, and UnmaskedBytes what it
	// would have been without field masks.
	SentBytes, UnmaskedBytes int
}

// Counts returns the counts so far.
func (s *Service) Counts() Counts {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.counts
}

// Content returns the Markdown of the named document, 1 to 4 KB of it.
func Content(name string) string {
	paragraph := strings.Repeat("This page stands in for a real one. ", 14) + "\n\n"
	return "# " + name + "\n\n" + strings.Repeat(paragraph, 2+int(crc32.ChecksumIEEE([]byte(name))%7))
}

type object = map[string]any

func document(name string) object {
	address, content := strings.TrimPrefix(name, "documents/"), Content(name)
	host, _, _ := strings.Cut(address, "/")
	return object{
		"name": name, "uri": "https://" + address, "dataSource": host,
		"title": "A guide to " + address, "description": "Learn what " + address + " is for, and how to set it up.",
		"content": content, "contentLengthBytes": len(content),
		"updateTime": "2026-01-01T00:00:00Z", "view": "DOCUMENT_VIEW_CONTENT",
	}
}

// refusal is an error as Google's APIs write it.
type refusal struct {
	Code    int    `json:"code"`
	Status  string `json:"status"`
	Message string `json:"message"`
}

func invalid(format string, args ...any) *refusal {
	return &refusal{http.StatusBadRequest, "INVALID_ARGUMENT", fmt.Sprintf(format, args...)}
}

var notFound = &refusal{http.StatusNotFound, "NOT_FOUND", "Requested entity was not found."}

func (s *Service) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.counts.Requests++
	w.Header().Set("Content-Type", "application/json")
	body, refused := s.answer(r)
	if refused != nil {
		w.WriteHeader(refused.Code)
		body, _ = json.Marshal(object{"error": refused})
	}
	_, _ = w.Write(body) //nolint:gosec // It is JSON, and says so.
}

func (s *Service) answer(r *http.Request) ([]byte, *refusal) {
	query := r.URL.Query()
	if cmp.Or(query.Get("key"), r.Header.Get("X-Goog-Api-Key")) == "" {
		return nil, &refusal{http.StatusUnauthorized, "UNAUTHENTICATED", "The request has no API key."}
	}
	if !s.admit(time.Now()) {
		s.counts.Throttled++
		return nil, &refusal{http.StatusTooManyRequests, "RESOURCE_EXHAUSTED", "Quota exceeded: 100 requests per minute."}
	}
	batched := r.URL.Path == "/v1/documents:batchGet"
	if r.Method != http.MethodGet || !batched && !strings.HasPrefix(r.URL.Path, "/v1/documents/") {
		return nil, notFound
	}
	names := query["names"]
	if !batched {
		names = []string{strings.TrimPrefix(r.URL.Path, "/v1/")}
	}
	fields, refused := readMask(cmp.Or(query.Get("fields"), r.Header.Get("X-Goog-FieldMask")), batched)
	if refused = cmp.Or(refused, checkNames(names)); refused != nil {
		return nil, refused
	}
	body := render(names, fields, batched)
	s.counts.SentBytes += len(body)
	s.counts.UnmaskedBytes += len(render(names, nil, batched))
	return body, nil
}

func (s *Service) admit(now time.Time) bool {
	s.admitted = slices.DeleteFunc(s.admitted, func(t time.Time) bool { return now.Sub(t) >= time.Minute })
	if len(s.admitted) == perMinute {
		return false
	}
	s.admitted = append(s.admitted, now)
	return true
}

func checkNames(names []string) *refusal {
	if len(names) == 0 || len(names) > maxNames {
		return invalid("A batch takes 1 to %d names.", maxNames)
	}
	if slices.ContainsFunc(names, func(name string) bool {
		return !strings.HasPrefix(name, "documents/") || utf8.RuneCountInString(name) > maxNameRunes
	}) {
		return invalid("A name is malformed.")
	}
	if slices.ContainsFunc(names, func(name string) bool { return strings.Contains(name, "missing") }) {
		return notFound
	}
	return nil
}

var fieldList = regexp.MustCompile(`documents\([^()]*\)`)

// readMask returns the document's fields that text selects, or nil for all.
func readMask(text string, batched bool) (fields []string, _ *refusal) {
	if text == "" {
		return nil, nil
	}
	// Documents are flat, so the only list in parentheses is that of their fields.
	text = strings.NewReplacer(" ", "", "/", ".").Replace(text)
	text = fieldList.ReplaceAllStringFunc(text, func(list string) string {
		return strings.NewReplacer("(", ".", ",", ",documents.", ")", "").Replace(list)
	})
	for path := range strings.SplitSeq(text, ",") {
		field, nested := strings.CutPrefix(path, "documents.")
		if path == "*" || batched && (path == "documents" || field == "*") {
			return nil, nil
		}
		if nested != batched || document("")[field] == nil {
			return nil, invalid("Cannot find matching fields for path %q.", path)
		}
		fields = append(fields, field)
	}
	return fields, nil
}

func render(names, fields []string, batched bool) []byte {
	documents := make([]object, len(names))
	for i, name := range names {
		documents[i] = document(name)
		for field := range documents[i] {
			if fields != nil && !slices.Contains(fields, field) {
				delete(documents[i], field)
			}
		}
	}
	answer := documents[0]
	if batched {
		answer = object{"documents": documents}
	}
	body, _ := json.Marshal(answer) // Strings and numbers always encode.
	return body
}
