// Package config tests that a retry.Config reads and writes the same through
// encoding/json and each of the common YAML libraries.
package config
