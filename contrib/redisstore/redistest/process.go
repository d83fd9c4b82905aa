package redistest

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

const startTimeout = 30 * time.Second

// process is a real redis-server.
type process struct {
	// config is added to the configuration file.
	config   string
	sentinel bool

	cmd *exec.Cmd
	dir string
}

// start waits until the server's log says that it is ready. Dialing the port would not do, as
// someone else's Redis might answer.
func (p *process) start(port int) error {
	log, err := p.launch(port)
	if err != nil {
		p.kill()
		return fmt.Errorf("redistest: %w", err)
	}
	running := p.cmd.Process
	defer time.AfterFunc(startTimeout, func() { _ = running.Kill() }).Stop()

	var last string
	for lines := bufio.NewScanner(log); lines.Scan(); {
		last = lines.Text()
		if strings.Contains(last, "Ready to accept connections") || strings.Contains(last, "+monitor") {
			go io.Copy(io.Discard, log) //nolint:errcheck // It ends with the process.
			return nil
		}
	}
	p.kill()
	return fmt.Errorf("redistest: %s did not start: %s", program, last)
}

func (p *process) launch(port int) (log io.Reader, err error) {
	if p.dir, err = os.MkdirTemp("", "redistest"); err != nil {
		return nil, err
	}
	config := fmt.Sprintf("bind 127.0.0.1\nport %d\nsave \"\"\n%s\n", port, p.config)
	if err = os.WriteFile(filepath.Join(p.dir, "redis.conf"), []byte(config), 0o600); err != nil {
		return nil, err
	}
	cmd := exec.Command(program, "redis.conf")
	if p.sentinel {
		cmd.Args = append(cmd.Args, "--sentinel")
	}
	cmd.Dir = p.dir
	if log, err = cmd.StdoutPipe(); err != nil {
		return nil, err
	}
	cmd.Stderr = cmd.Stdout
	if err = cmd.Start(); err != nil {
		return nil, err
	}
	p.cmd = cmd
	return log, nil
}

func (p *process) kill() {
	if p.cmd != nil {
		_ = p.cmd.Process.Kill()
		_ = p.cmd.Wait()
	}
	_ = os.RemoveAll(p.dir)
	p.cmd, p.dir = nil, ""
}

func (p *process) setFrozen(frozen bool) error {
	if p.cmd == nil {
		return errKilled
	}
	return suspend(p.cmd.Process, frozen)
}
