package policy

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	"google.golang.org/grpc/status"
)

// readStatus reads the google.rpc details of a gRPC status.
func readStatus(st *status.Status) report {
	r := report{message: clip(st.Message())}
	for _, detail := range st.Details() {
		switch d := detail.(type) {
		case *errdetails.RetryInfo:
			r.wait = max(r.wait, d.GetRetryDelay().AsDuration())
		case *errdetails.QuotaFailure:
			for _, v := range d.GetViolations() {
				limit := ""
				if v.GetQuotaValue() != 0 { // On the wire, 0 and absent look the same.
					limit = strconv.FormatInt(v.GetQuotaValue(), 10)
				}
				r.addQuota(cmp.Or(v.GetQuotaId(), v.GetQuotaMetric()), "", limit)
			}
		case *errdetails.ErrorInfo:
			metadata := make(map[string]string, len(d.GetMetadata()))
			for key, value := range d.GetMetadata() {
				metadata[fold(key)] = value
			}
			r.addErrorInfo(d.GetReason(), func(key string) string { return metadata[key] })
		}
	}
	return r
}

// addDetail reads one google.rpc detail in its JSON form. Unknown types are skipped.
func (r *report) addDetail(detail node) {
	typeURL := detail.get("@type").text
	switch typeURL[strings.LastIndexByte(typeURL, '/')+1:] {
	case "google.rpc.RetryInfo":
		delay := detail.get("retrydelay")
		r.wait = max(r.wait, parseWait(cmp.Or(delay.text, delay.get("seconds").text), time.Second))
	case "google.rpc.QuotaFailure":
		// The subject is no name: it often holds a project or an address.
		for _, v := range detail.get("violations").children {
			r.addQuota(cmp.Or(v.get("quotaid").text, v.get("quotametric").text), "", v.get("quotavalue").text)
		}
	case "google.rpc.ErrorInfo":
		metadata := detail.get("metadata")
		r.addErrorInfo(detail.get("reason").text, func(key string) string { return metadata.get(key).text })
	}
}

// addErrorInfo takes a function that looks up the detail's metadata by folded key.
func (r *report) addErrorInfo(reason string, metadata func(key string) string) {
	r.addSymbol(reason)
	name := cmp.Or(metadata("quotalimit"), metadata("quotametric"))
	if unit, limit := metadata("quotaunit"), metadata("quotalimitvalue"); name+unit+limit != "" {
		r.addQuota(name, unit, limit)
	}
}
