package mcpretry

import (
	"encoding/base64"
	"errors"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const (
	headerSession = "Mcp-Session-Id"
	headerVersion = "Mcp-Protocol-Version"
	headerMethod  = "Mcp-Method"
	headerName    = "Mcp-Name"

	firstRevisionWithHeaders = "2026-07-28"

	encodedPrefix, encodedSuffix = "=?base64?", "?="
)

// isPlain reports whether a header may carry name as it is.
func isPlain(name string) bool {
	return !strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }) &&
		strings.TrimSpace(name) == name &&
		(!strings.HasPrefix(name, encodedPrefix) || !strings.HasSuffix(name, encodedSuffix))
}

func encodeName(name string) string {
	return encodedPrefix + base64.StdEncoding.EncodeToString([]byte(name)) + encodedSuffix
}

func isHeaderMismatch(err error) bool {
	rpc, ok := errors.AsType[*jsonrpc.Error](err)
	return ok && rpc.Code == mcp.CodeHeaderMismatch
}
