package layer

import (
	"context"
	"reflect"
	"sync/atomic"

	"google.golang.org/grpc/metadata"
)

// serverStream is grpc.ServerTransportStream. Importing package grpc for it would
// add 5 MB to a program that speaks only HTTP, and register pages on
// http.DefaultServeMux that make a pattern such as "GET /" panic.
type serverStream interface {
	SetTrailer(metadata.MD) error
}

// liveStream is grpc-go's own, whose context ends with the RPC.
type liveStream interface{ Context() context.Context }

// streamKey is the unexported context key under which grpc-go keeps a handler's stream. It never
// changes, but has to be discovered at run time.
var streamKey atomic.Value

// LearnStreamKey finds the key by watching grpc.ServerTransportStreamFromContext ask for it.
func LearnStreamKey[S any](fromContext func(context.Context) S) {
	fromContext(keyRecorder{context.Background()})
}

type keyRecorder struct{ context.Context }

func (keyRecorder) Value(key any) any {
	streamKey.Store(key)
	return nil
}

// streamOf returns nil unless ctx is that of a gRPC handler.
func streamOf(ctx context.Context) serverStream {
	if streamKey.Load() == nil {
		// The program has no gRPC client of ours, but may have a server.
		if metadata.ValueFromIncomingContext(ctx, ":authority") == nil || !findStreamKey(reflect.ValueOf(ctx), 0) {
			return nil
		}
	}
	stream, _ := ctx.Value(streamKey.Load()).(serverStream)
	return stream
}

// findStreamKey looks for the key's type among a context's ancestors. It reads only
// their parents and keys, which never change.
func findStreamKey(v reflect.Value, depth int) bool {
	const maxDepth = 256
	if v = reflect.Indirect(v); v.Kind() != reflect.Struct || depth > maxDepth {
		return false
	}
	for i := range v.NumField() {
		switch field, value := v.Type().Field(i), v.Field(i); {
		case field.Type == reflect.TypeFor[context.Context]():
			if findStreamKey(value.Elem(), depth+1) {
				return true
			}
		case v.Type().PkgPath() != "context":
		case field.Anonymous:
			if findStreamKey(value, depth+1) {
				return true
			}
		case field.Name == "key" && value.Kind() == reflect.Interface && !value.IsNil():
			if key := value.Elem().Type(); key.PkgPath() == "google.golang.org/grpc" && key.Name() == "streamKey" {
				streamKey.Store(reflect.Zero(key).Interface())
				return true
			}
		}
	}
	return false
}
