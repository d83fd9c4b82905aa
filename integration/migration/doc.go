// Package migration holds the code of docs/migrating.md. Its tests run each
// other library's set-up and its translation against the same faults, and check
// the defaults that the page says differ.
package migration
