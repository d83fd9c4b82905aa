package grpcinterceptor

import (
	"context"
	"fmt"
	"hash/maphash"
	"reflect"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/metadata"

	"github.com/retry/retry/internal/layer"
	"github.com/retry/retry/internal/pattern"
	"github.com/retry/retry/policy"
)

const fieldMaskKey = "x-goog-fieldmask"

// credentialKeys are the metadata that tell one caller's quota from another's.
var credentialKeys = [...]string{"authorization", "x-goog-api-key", "x-goog-user-project", "x-api-key", "api-key"}

// request is the engine's retry.Request.
type request struct {
	interceptor *interceptor
	cc          *grpc.ClientConn
	// opts are the caller's, with the connection's defaults first.
	opts []grpc.CallOption
}

func (r *request) Effect(method string) policy.Effect { return r.interceptor.methods.effect(method) }

// Disconnected reports whether the channel is waiting to try the server again.
func (r *request) Disconnected() bool {
	return r.cc != nil && r.cc.GetState() == connectivity.TransientFailure
}

func (r *request) Credential(ctx context.Context) string {
	var parts []string
	for _, key := range credentialKeys {
		parts = append(parts, metadata.ValueFromOutgoingContext(ctx, key)...)
	}
	if opt, ok := lastOption[grpc.PerRPCCredsCallOption](r.opts); ok && opt.Creds != nil {
		parts = append(parts, identity(r.interceptor.seed, opt.Creds))
	}
	return strings.Join(parts, "\n")
}

// identity tells credentials apart without asking them for a token, which may
// block, and without following pointers to state that may be changing.
func identity(seed maphash.Seed, creds credentials.PerRPCCredentials) string {
	switch v := reflect.ValueOf(creds); {
	case v.Comparable():
		return strconv.FormatUint(maphash.Comparable(seed, creds), 16)
	case v.Kind() == reflect.Struct:
		return v.Type().String()
	default:
		return fmt.Sprintf("%p", creds)
	}
}

// lastOption finds the option of a type that is in force.
func lastOption[T any](opts []grpc.CallOption) (found T, ok bool) {
	for i := len(opts) - 1; i >= 0 && !ok; i-- {
		found, ok = opts[i].(T)
	}
	return found, ok
}

func targetOf(cc *grpc.ClientConn) string {
	if cc == nil {
		return ""
	}
	return cc.Target()
}

// serverOf finds the server's name in a connection's target.
func serverOf(target string) string {
	if _, rest, ok := strings.Cut(target, "://"); ok {
		// The authority names the resolver, unless nothing follows it.
		if target, rest, _ = strings.Cut(rest, "/"); rest != "" {
			target = rest
		}
	} else if scheme, rest, _ := strings.Cut(target, ":"); scheme == "dns" || scheme == "passthrough" {
		target = strings.TrimPrefix(rest, "/")
	}
	return pattern.Host(target)
}

// withMetadata adds what an attempt tells the server: how many came before it,
// and the field mask unless the caller set one.
func withMetadata(ctx context.Context, previous int, mask string) context.Context {
	if mask != "" && metadata.ValueFromOutgoingContext(ctx, fieldMaskKey) == nil {
		ctx = metadata.AppendToOutgoingContext(ctx, fieldMaskKey, mask)
	}
	if previous == 0 {
		return ctx
	}
	if metadata.ValueFromOutgoingContext(ctx, layer.PreviousMetadata) == nil {
		return metadata.AppendToOutgoingContext(ctx, layer.PreviousMetadata, strconv.Itoa(previous))
	}
	// A proxy has passed on its own caller's count, and a server expects one value.
	md, _ := metadata.FromOutgoingContext(ctx)
	md.Set(layer.PreviousMetadata, strconv.Itoa(previous))
	return metadata.NewOutgoingContext(ctx, md)
}
