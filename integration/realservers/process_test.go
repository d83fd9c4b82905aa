package realservers_test

import (
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/retry/retry/grpcinterceptor"
)

// longestWait bounds every wait that should be short, however busy the machine.
const longestWait = 2 * time.Minute

// program finds a server, also where an ordinary user's PATH doesn't lead.
func program(t *testing.T, name, debianPackage string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	missing := t.Skipf
	if os.Getenv("REQUIRE_SERVERS") == "1" {
		missing = t.Fatalf
	}
	missing("%s is not installed; Debian has it in %s", name, debianPackage)
	return ""
}

// portsTried keeps parallel tests from picking a port whose server has yet to listen.
var portsTried sync.Map

// freeAddress picks a port below those that systems hand out by themselves, and
// below those of redistest, so that nothing else takes it while its server is down.
func freeAddress(t *testing.T) (address string) {
	t.Helper()
	await(t, "a free port", func() bool {
		address = "127.0.0.1:" + strconv.Itoa(10_000+rand.IntN(2000))
		if _, tried := portsTried.LoadOrStore(address, true); tried {
			return false
		}
		l, err := net.Listen("tcp", address)
		return err == nil && l.Close() == nil
	})
	return address
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(longestWait); !done(); time.Sleep(10 * time.Millisecond) {
		require.False(t, t.Failed() || time.Now().After(deadline), "gave up waiting for %s", what)
	}
}

type process struct {
	*os.Process
	exited chan struct{}
}

// start runs a program until the test ends, and waits for it to listen.
func start(t *testing.T, address, path string, args ...string) process {
	t.Helper()
	log, err := os.Create(filepath.Join(t.TempDir(), "log"))
	require.NoError(t, err)
	cmd := exec.Command(path, args...)
	cmd.Stdout, cmd.Stderr = log, log
	require.NoError(t, cmd.Start())
	p := process{cmd.Process, make(chan struct{})}
	go func() {
		defer close(p.exited)
		_ = cmd.Wait()
	}()
	t.Cleanup(func() {
		p.stop(os.Kill)
		_ = log.Close()
		if text, _ := os.ReadFile(log.Name()); t.Failed() {
			t.Logf("the end of %s's log:\n%s", path, text[max(len(text)-2000, 0):])
		}
	})
	await(t, path+" to listen", func() bool {
		select {
		case <-p.exited:
			t.Fatalf("%s ended at once: %v", path, cmd.ProcessState)
		default:
		}
		conn, err := net.Dial("tcp", address)
		return err == nil && conn.Close() == nil
	})
	return p
}

func (p process) stop(signal os.Signal) {
	_ = p.Signal(signal)
	<-p.exited
}

// dial returns a connection with the interceptors and no configuration.
func dial(t *testing.T, address string) *grpc.ClientConn {
	t.Helper()
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithNoProxy(),
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithChainUnaryInterceptor(grpcinterceptor.Unary()),
		grpc.WithChainStreamInterceptor(grpcinterceptor.Stream()))
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

// startNginx serves config, the inside of an http block that listens at address.
// It is a single process, so killing it leaves no worker behind, and root's
// files stay within its reach.
func startNginx(t *testing.T, address, config string) {
	t.Helper()
	path, dir := program(t, "nginx", "nginx"), t.TempDir()
	file := filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(file, []byte(`
		daemon off; master_process off; pid nginx.pid; error_log stderr crit;
		events { worker_connections 2048; }
		http {
			access_log off;
			client_body_temp_path body; proxy_temp_path proxy;
			fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
			`+config+`
		}`), 0o600))
	start(t, address, path, "-e", "stderr", "-p", dir, "-c", file)
}
