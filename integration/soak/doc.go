// Package soak holds a long seeded run of mixed calls and faults, checked against
// a ledger that the servers keep. The servers are real and listen in memory, in
// virtual time. The seed fixes the calls and the faults, but not the order in
// which goroutines run. For a million calls:
//
//	go test -race -v -timeout 1h ./soak -calls 1000000 -seed 1
package soak
