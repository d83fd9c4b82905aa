package policy

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
)

// readShape recognizes the errors of SDKs by their shape, that is, their exported fields and
// methods. That way the library need not import the SDKs.
func (w *walk) readShape(err error) (known bool) {
	if isNil(err) {
		return false
	}
	defer func() {
		if recover() != nil { // A method of an incomplete error may panic.
			known = false
		}
	}()
	if name := reflect.TypeOf(err).String(); name == "*errors.errorString" || name == "*fmt.wrapError" {
		return false // The commonest errors have no shape, and looking for one is slow.
	}
	fields := structOf(reflect.ValueOf(err))
	if inner := field(fields, "ErrStatus"); inner.IsValid() { // Kubernetes.
		fields = structOf(inner)
	}
	return w.readHTTPShape(err, fields) || w.readSQLShape(err, fields) || w.readRPCShape(err) || w.readWaitShape(fields)
}

// readHTTPShape puts together as much of the response as the error kept.
func (w *walk) readHTTPShape(err error, fields reflect.Value) bool {
	resp := responseIn(fields) //nolint:bodyclose // It is the error's.
	code := statusIn(err, fields)
	if code == 0 && resp != nil {
		code = resp.StatusCode
	}
	if code < http.StatusBadRequest || code > 599 {
		return false
	}
	header, _ := as[http.Header](field(fields, "Header"))
	var body string
	if resp != nil {
		header, body = resp.Header, bufferedBody(resp.Body)
	}
	if wait := waitIn(fields); wait > 0 && !statesWait(header) {
		if header = header.Clone(); header == nil {
			header = http.Header{}
		}
		header.Set("Retry-After", wait.String())
	}
	if body == "" {
		body = bodyIn(err, fields)
	}
	w.Failure = readResponse(code, header, clip(body), time.Now)
	return true
}

func responseIn(fields reflect.Value) *http.Response {
	for _, name := range [...]string{"Response", "RawResponse", "HTTPResponse"} {
		v := field(fields, name)
		if inner := field(structOf(v), "Response"); inner.IsValid() { // AWS wraps it.
			v = inner
		}
		if resp, _ := as[*http.Response](v); resp != nil {
			return resp
		}
	}
	return nil
}

func statusIn(err error, fields reflect.Value) int {
	for _, name := range [...]string{"StatusCode", "HTTPStatusCode"} {
		if v := field(fields, name); v.CanInt() {
			return int(v.Int())
		}
	}
	switch e := err.(type) { //nolint:errorlint // One step of the walk.
	case interface{ StatusCode() int }:
		return e.StatusCode()
	case interface{ HTTPStatusCode() int }:
		return e.HTTPStatusCode()
	}
	// Alone, a Code may be another protocol's: SMTP's 450 means to try later.
	if v := field(fields, "Code"); v.CanInt() {
		for _, name := range [...]string{"Status", "Header", "RetryAfter"} {
			if field(fields, name).IsValid() {
				return int(v.Int())
			}
		}
	}
	return 0
}

// bufferedBody returns a body that is in memory, without using it up.
func bufferedBody(body io.Reader) string {
	if inner, ok := as[io.Reader](field(structOf(reflect.ValueOf(body)), "Reader")); ok { // io.NopCloser.
		body = inner
	}
	switch b := body.(type) {
	case interface{ Bytes() []byte }:
		return clip(b.Bytes())
	case *bytes.Reader:
		head := make([]byte, min(b.Size(), maxText))
		n, _ := b.ReadAt(head, 0)
		return string(head[:n])
	}
	return ""
}

// bodyIn returns the error's copy of the body, or else makes one from its fields.
func bodyIn(err error, fields reflect.Value) string {
	if e, ok := err.(interface{ RawJSON() string }); ok && e.RawJSON() != "" {
		return e.RawJSON()
	}
	if body := textOf(field(fields, "Body")); body != "" {
		return body
	}
	var made struct {
		Code, ErrorCode, Status, Type, Reason, Message string           `json:",omitempty"`
		Details                                        []map[string]any `json:",omitempty"`
	}
	made.Code, made.ErrorCode = textOf(field(fields, "Code")), textOf(field(fields, "ErrorCode"))
	made.Status, made.Type, made.Reason = textOf(field(fields, "Status")), textOf(field(fields, "Type")), textOf(field(fields, "Reason"))
	if made.Message = textOf(field(fields, "Message")); strings.HasPrefix(made.Message, "{") || strings.HasPrefix(made.Message, "[") {
		return made.Message // It is a body that the SDK could not take apart.
	}
	made.Details, _ = as[[]map[string]any](field(fields, "Details"))
	if e, ok := find[codedError](err, new(0), nil); ok {
		made.ErrorCode, made.Message = e.ErrorCode(), e.ErrorMessage()
	}
	if e, ok := err.(interface{ Code() string }); ok {
		made.Code = e.Code()
	}
	body, _ := json.Marshal(made) // If it fails, the status alone counts.
	return string(body)
}

// codedError is what AWS wraps in its response error.
type codedError interface {
	error
	ErrorCode() string
	ErrorMessage() string
}

// waitIn finds the wait in an error that has lost the headers, or that the SDK made
// up without sending a request.
func waitIn(fields reflect.Value) time.Duration {
	v := reflect.Indirect(field(fields, "RetryAfter"))
	if wait, ok := as[time.Duration](v); ok {
		return wait
	}
	if !v.IsValid() {
		v = field(structOf(field(fields, "Details")), "RetryAfterSeconds")
	}
	if v.CanInt() {
		return times(float64(max(v.Int(), 0)), time.Second)
	}
	// go-github's refusal has a response with no headers.
	reset, ok := as[time.Time](field(structOf(field(structOf(field(fields, "Rate")), "Reset")), "Time"))
	if resp := responseIn(fields); ok && resp != nil && len(resp.Header) == 0 { //nolint:bodyclose // It is the error's.
		return max(time.Until(reset), time.Millisecond)
	}
	return 0
}

// readWaitShape takes an error that has only a wait, such as Slack's, for a rate limit. It does not
// prove that the request did not run.
func (w *walk) readWaitShape(fields reflect.Value) bool {
	wait := waitIn(fields)
	if wait > 0 {
		w.Failure = Failure{Code: codes.ResourceExhausted, Wait: wait}
	}
	return wait > 0
}

// structOf follows a pointer. The result is invalid unless it is a struct.
func structOf(v reflect.Value) reflect.Value {
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
		return reflect.Value{}
	}
	return v
}

// field returns an invalid value unless the struct has that field and exports it.
func field(fields reflect.Value, name string) reflect.Value {
	if fields.IsValid() {
		if f, ok := fields.Type().FieldByName(name); ok {
			if v, err := fields.FieldByIndexErr(f.Index); err == nil && v.CanInterface() {
				return v
			}
		}
	}
	return reflect.Value{}
}

func as[T any](v reflect.Value) (value T, ok bool) {
	if !v.IsValid() {
		return value, false
	}
	return reflect.TypeAssert[T](v)
}

func textOf(v reflect.Value) string {
	if v.Kind() == reflect.String {
		return v.String()
	}
	text, _ := as[[]byte](v)
	return clip(text)
}
