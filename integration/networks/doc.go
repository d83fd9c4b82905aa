// Package networks tests the faults of connections, proxies and token endpoints,
// in which a retry needs more than a wait.
package networks
