package policy

import (
	"net/http"
	"slices"
	"strings"
	"sync"

	"google.golang.org/grpc/codes"
)

// This file spots the responses that say no more than their status, which need not be read in full.

// PlainCode returns the code of a response that the default table stops on, and whose headers add
// nothing to its status: no wait, rate limit or error code. Most 404s are such. For any other
// response it returns OK. It is far cheaper than [FromHTTP].
func PlainCode(status int, header http.Header) codes.Code {
	plain := plainResponses()
	if status < 0 || status >= len(plain.codes) || plain.codes[status] == codes.OK {
		return codes.OK
	}
	for name, values := range header {
		if name == "" {
			continue
		}
		for _, known := range plain.unless[name[len(name)-1]%32] {
			if matches(known.name, name) && (known.value == "" || matches(known.value, strings.TrimSpace(first(values)))) {
				return codes.OK
			}
		}
	}
	return plain.codes[status]
}

// plainTable has the code of each status that can be plain, and the headers that keep it from being
// so. Those are indexed as signHeaders is.
type plainTable struct {
	codes  [600]codes.Code
	unless [32][]headerLine
}

var plainResponses = sync.OnceValue(func() *plainTable {
	t := &plainTable{}
	for status := http.StatusBadRequest; status < len(t.codes); status++ {
		if f := readResponse(status, nil, "", nil); !NeedsBody(status) && f == (Failure{Code: f.Code, HTTPStatus: status, Answered: true}) {
			t.codes[status] = f.Code
		}
	}
	add := func(name, value string) {
		if name != "" {
			bucket := &t.unless[name[len(name)-1]%32]
			*bucket = append(*bucket, headerLine{name, value})
		}
	}
	for _, name := range slices.Concat([]string{"Retry-After", "Ratelimit", PassedOnHeader}, waitsInMs, codeHeaders) {
		add(name, "")
	}
	for _, c := range slices.Concat(counters, buckets) {
		add(c.remaining, "")
	}
	for i := range signs {
		add(signs[i].header, signs[i].value)
	}
	return t
})

// readOutage reads a response such as a 503 without parsing its JSON, which would take most of the
// time. It reports false if the JSON could matter. That takes a wait, details, or a word that means
// something other than code, which is the status's own.
func (r *report) readOutage(code codes.Code, header http.Header, body string) bool {
	if code != codes.Unavailable && code != codes.DeadlineExceeded || strings.Contains(body, `\u`) {
		return false
	}
	if mayBeJSON(body) {
		// Each key or value without an escape is one of these parts.
		for part := range strings.SplitSeq(body, `"`) {
			word := fold(part[strings.LastIndexByte(part, '#')+1:])
			if word == "" || word[0] < 'a' || word[0] > 'z' {
				continue
			}
			if means := r.meaningOf(word); means != (effects{}) && means != (effects{code: code}) || word == "details" || waitUnit(word) != 0 {
				return false
			}
		}
	}
	r.addResponse(header, body)
	return r.code == codes.OK || r.code == code
}
