//go:build long

package realservers_test

import (
	"os"
	"syscall"
)

func init() { stops = []os.Signal{os.Kill, os.Kill, syscall.SIGTERM, os.Kill} }
