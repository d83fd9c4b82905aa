//go:build long

package mcpretry_test

func init() { *seeds, chaosModes = 60, append(chaosModes, allModes[3]) }
