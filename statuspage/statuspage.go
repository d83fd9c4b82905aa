// Package statuspage serves one page that shows what a Retrier's calls are doing
// now: who waits for what, which holds are on, how much of each quota is used,
// and each target's calls and failures.
//
//	http.Handle("/debug/retry", statuspage.Handler(r))
//
// Importing the package registers nothing. The page has no authentication of its
// own and names your hosts and keys, so serve it only where you would serve
// net/http/pprof.
package statuspage

import (
	"bytes"
	"encoding/json"
	"html/template"
	"mime"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/retry/retry"
)

// Handler returns a handler that shows [retry.Retrier.Usage], at whatever path you mount it. It
// answers GET and HEAD with a page that updates itself every 2 s, and shows 20 rows of each table,
// or all of them with ?all. The page loads nothing from elsewhere and can't be put in a frame. If r
// is nil, it says that nothing is counted.
//
// With ?format=json, or an Accept header that prefers JSON, the answer is an object with the keys
// time, totals, waits, holds, quotas and targets. It has every row, and leaves out what is not
// known. Durations are rounded strings that [time.ParseDuration] reads.
//
// Both forms cut a name to 120 characters and mask what looks like a secret in it: a URL's user,
// password, query and fragment, random parts of a path, the value after "token=" and the like, and
// all but the start of a long random string. A short secret used as a retry.Key does show.
func Handler(r *retry.Retrier) http.Handler { return newHandler(r) }

type handler struct {
	retrier        *retry.Retrier
	template       *template.Template
	securityPolicy string
}

func (h *handler) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	header := w.Header()
	header.Set("Cache-Control", "no-store")
	header.Set("Content-Security-Policy", h.securityPolicy)
	header.Set("X-Content-Type-Options", "nosniff")
	header.Add("Vary", "Accept")
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		header.Set("Allow", "GET, HEAD")
		http.Error(w, "statuspage: the method must be GET or HEAD", http.StatusMethodNotAllowed)
		return
	}

	var (
		body bytes.Buffer
		err  error
	)
	query := req.URL.Query()
	switch format := query.Get("format"); {
	case format == "json", format == "" && quality(req, "application/json") > quality(req, "text/html"):
		header.Set("Content-Type", "application/json")
		encoder := json.NewEncoder(&body)
		encoder.SetIndent("", "  ")
		err = encoder.Encode(h.report())
	case format == "html", format == "":
		header.Set("Content-Type", "text/html; charset=utf-8")
		err = h.template.Execute(&body, view{report: h.report(), All: query.Has("all"), NoRetrier: h.retrier == nil})
	default:
		http.Error(w, "statuspage: format must be html or json", http.StatusBadRequest)
		return
	}
	if err != nil {
		http.Error(w, "statuspage: "+err.Error(), http.StatusInternalServerError)
		return
	}
	header.Set("Content-Length", strconv.Itoa(body.Len()))
	if req.Method == http.MethodGet {
		_, _ = body.WriteTo(w) // It fails only if the client has gone.
	}
}

func (h *handler) report() report { return newReport(h.retrier.Usage(), time.Now()) }

// quality is the weight that the Accept header gives to a media type by name.
// Wildcards favor neither form, so they count for nothing.
func quality(req *http.Request, mediaType string) float64 {
	for accepted := range strings.SplitSeq(strings.Join(req.Header.Values("Accept"), ","), ",") {
		if name, params, _ := mime.ParseMediaType(accepted); name == mediaType {
			if q, err := strconv.ParseFloat(params["q"], 64); err == nil {
				return q
			}
			return 1
		}
	}
	return 0
}
