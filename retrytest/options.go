package retrytest

import (
	"cmp"
	"net/http"

	"google.golang.org/grpc"
)

// An Option sets up a server. A [Step] or a [Script] is an Option that adds to
// the server's script, and a [ScriptFunc] is one that replaces it.
type Option interface{ apply(*settings) }

type settings struct {
	script      Script
	choose      ScriptFunc
	network     network
	http2       bool
	handler     http.Handler
	register    func(*grpc.Server)
	grpcOptions []grpc.ServerOption
}

type optionFunc func(*settings)

func (f optionFunc) apply(to *settings) { f(to) }
func (s Step) apply(to *settings)       { to.script = append(to.script, s) }
func (s Script) apply(to *settings)     { to.script = append(to.script, s...) }
func (f ScriptFunc) apply(to *settings) { to.choose = f }

// Loopback listens on a free TCP port of 127.0.0.1, which any client can reach.
// It is not for use under testing/synctest.
func Loopback() Option { return optionFunc(func(s *settings) { s.network = &loopback{} }) }

// On listens on n, so that one client can reach several servers. By default, or if n
// is nil, a server has a [Network] of its own.
func On(n *Network) Option {
	return optionFunc(func(s *settings) { s.network = cmp.Or(n, &Network{}) })
}

// HTTP2 makes [Server.Transport] speak unencrypted HTTP/2 rather than HTTP/1.1.
// An HTTP server always accepts both.
func HTTP2() Option { return optionFunc(func(s *settings) { s.http2 = true }) }

// Handler gives an HTTP server a handler for the requests that their [Step] does not answer. The
// default handler answers "ok".
func Handler(h http.Handler) Option { return optionFunc(func(s *settings) { s.handler = h }) }

// Services lets register add your own services to a gRPC server. They get the calls that their
// [Step] does not answer. Other methods still echo.
func Services(register func(*grpc.Server)) Option {
	return optionFunc(func(s *settings) { s.register = register })
}

// ServerOptions passes opts to [grpc.NewServer]. It is only for a gRPC server.
func ServerOptions(opts ...grpc.ServerOption) Option {
	return optionFunc(func(s *settings) { s.grpcOptions = append(s.grpcOptions, opts...) })
}
