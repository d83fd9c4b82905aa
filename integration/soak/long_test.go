//go:build long

package soak_test

func init() { *calls = 1_000_000 }
