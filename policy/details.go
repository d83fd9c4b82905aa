package policy

import (
	"cmp"
	"encoding/base64"
	"strconv"
	"strings"
	"time"

	"google.golang.org/genproto/googleapis/rpc/errdetails"
	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/anypb"
)

// readStatus reads the google.rpc details of a gRPC status.
func readStatus(st *status.Status) report {
	r := report{message: clip(st.Message())}
	r.addDetails(st)
	return r
}

func (r *report) addDetails(st *status.Status) {
	for _, detail := range st.Details() {
		switch d := detail.(type) {
		case *errdetails.RetryInfo:
			r.stated = max(r.stated, d.GetRetryDelay().AsDuration())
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
}

// packDetail takes a detail as Connect has it: a message's name and its encoding.
func packDetail(name string, encoded []byte) *anypb.Any {
	return &anypb.Any{TypeUrl: "type.googleapis.com/" + name, Value: encoded}
}

// addDetail reads one google.rpc detail in its JSON form. Unknown types are skipped.
func (r *report) addDetail(detail node) {
	typeURL := detail.get("@type").text
	switch typeURL[strings.LastIndexByte(typeURL, '/')+1:] {
	case "":
		if encoded, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(detail.get("value").text, "=")); err == nil && len(encoded) > 0 {
			r.addDetails(status.FromProto(&spb.Status{Code: int32(codes.Unknown), Details: []*anypb.Any{packDetail(detail.get("type").text, encoded)}}))
		}
	case "google.rpc.RetryInfo":
		delay := detail.get("retrydelay")
		r.stated = max(r.stated, parseWait(cmp.Or(delay.text, delay.get("seconds").text), time.Second))
	case "google.rpc.QuotaFailure":
		// Don't use the subject as a name: it often holds a project or an address.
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
