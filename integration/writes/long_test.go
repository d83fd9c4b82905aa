//go:build long

package writes_test

func init() { *chains = 300 }
