// Package realservers tests the library against etcd and nginx, in real time.
// Each test starts its own server on loopback. A test whose server is not
// installed skips, or fails if REQUIRE_SERVERS is 1. On Debian:
//
//	apt-get install etcd-server nginx
//	go test -v ./realservers
package realservers
