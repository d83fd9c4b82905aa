// Package redistest starts throwaway Redis servers for tests, benchmarks and examples, each on a
// free loopback port and with nothing kept on disk.
//
//	server := redistest.New(t)
//	client := redis.NewClient(&redis.Options{Addr: server.Addr})
//
// It runs the redis-server on PATH. Without one it runs miniredis in this process, unless the
// environment sets REQUIRE_REDIS, which makes that an error.
package redistest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"os/exec"
	"strconv"
)

const program = "redis-server"

// TB is the part of testing.TB that this package uses.
type TB interface {
	Helper()
	Cleanup(func())
	Fatal(args ...any)
	Skip(args ...any)
}

// Server is a running Redis. Its methods are not safe for concurrent use.
type Server struct {
	// Addr is the host and port.
	Addr string

	backend backend
}

type backend interface {
	// start listens on a loopback port, with no data.
	start(port int) error
	kill()
	setFrozen(frozen bool) error
}

// Start starts a server that the caller must Kill.
func Start() (*Server, error) {
	installed, err := findProgram()
	if err != nil {
		return nil, err
	}
	if !installed {
		return listen(&imitation{})
	}
	return listen(&process{})
}

// New starts a server that is killed when the test ends.
func New(t TB) *Server {
	t.Helper()
	s, err := Start()
	return keep(t, s, err)
}

// NewReal is [New], but skips the test rather than use miniredis.
func NewReal(t TB) *Server {
	t.Helper()
	return newProcess(t, &process{})
}

func newProcess(t TB, p *process) *Server {
	t.Helper()
	switch installed, err := findProgram(); {
	case err != nil:
		t.Fatal(err)
	case !installed:
		t.Skip(program + " is not on PATH")
	}
	s, err := listen(p)
	return keep(t, s, err)
}

func keep(t TB, s *Server, err error) *Server {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Kill)
	return s
}

func findProgram() (installed bool, err error) {
	_, err = exec.LookPath(program)
	if err != nil && os.Getenv("REQUIRE_REDIS") != "" {
		return false, fmt.Errorf("redistest: REQUIRE_REDIS is set: %w", err)
	}
	return err == nil, nil
}

// Kill stops the server at once, frozen or not. It may be called again.
func (s *Server) Kill() { s.backend.kill() }

// Restart kills the server and starts an empty one at the same address.
func (s *Server) Restart() error {
	s.Kill()
	return s.backend.start(int(netip.MustParseAddrPort(s.Addr).Port()))
}

// Freeze makes the server accept connections and answer nothing until Thaw.
// For a real server on Windows it returns [errors.ErrUnsupported].
func (s *Server) Freeze() error { return s.backend.setFrozen(true) }

// Thaw lets a frozen server go on, with the requests that it received meanwhile.
func (s *Server) Thaw() error { return s.backend.setFrozen(false) }

var errKilled = errors.New("redistest: the server is not running")

// listen tries ports below the range that systems give to outgoing connections,
// one of which could otherwise take the port between Kill and Restart. A cluster
// node also listens 10,000 higher.
func listen(b backend) (*Server, error) {
	var err error
	for range 10 {
		port := 12000 + rand.IntN(10000)
		if err = b.start(port); err == nil {
			return &Server{Addr: address(port), backend: b}, nil
		}
	}
	return nil, err
}

func address(port int) string { return "127.0.0.1:" + strconv.Itoa(port) }
