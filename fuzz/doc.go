// Package fuzz holds the fuzz targets for the delay and for every parser. Their
// seeds run with the other tests. To explore with one:
//
//	go test ./fuzz -run '^$' -fuzz FuzzResponse -fuzztime 10s
package fuzz
