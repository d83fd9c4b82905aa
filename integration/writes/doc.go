// Package writes tests that a write runs once, and that retries add up and don't
// multiply, through real servers and clients and chains of them.
package writes
