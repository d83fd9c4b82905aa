//go:build long

package main

func init() { seeds = 2 }
