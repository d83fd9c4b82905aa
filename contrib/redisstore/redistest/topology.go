package redistest

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

// NewCluster starts a cluster of three real servers, which takes about two
// seconds. It skips the test if there is no redis-server.
func NewCluster(t TB) []*Server {
	t.Helper()
	const size, slots = 3, 16384
	ctx, cancel := context.WithTimeout(context.Background(), startTimeout)
	defer cancel()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(fmt.Errorf("redistest: forming a cluster: %w", err))
		}
	}

	nodes, clients := make([]*Server, size), make([]*redis.Client, size)
	for i := range nodes {
		nodes[i] = newProcess(t, &process{config: "cluster-enabled yes"})
		clients[i] = redis.NewClient(&redis.Options{Addr: nodes[i].Addr})
		defer clients[i].Close() //nolint:errcheck // Nothing is pending.
		check(clients[i].ClusterAddSlotsRange(ctx, i*slots/size, (i+1)*slots/size-1).Err())
		for _, earlier := range nodes[:i] {
			host, port, _ := net.SplitHostPort(earlier.Addr)
			check(clients[i].ClusterMeet(ctx, host, port).Err())
		}
	}
	for _, client := range clients {
		for {
			info, err := client.ClusterInfo(ctx).Result()
			check(err)
			if strings.Contains(info, "cluster_state:ok") {
				break
			}
			time.Sleep(50 * time.Millisecond)
		}
	}
	return nodes
}

// NewSentinel starts a real Sentinel that knows master by the given name. It
// skips the test if there is no redis-server.
func NewSentinel(t TB, name string, master *Server) *Server {
	t.Helper()
	host, port, _ := net.SplitHostPort(master.Addr)
	return newProcess(t, &process{sentinel: true, config: fmt.Sprintf("sentinel monitor %q %s %s 1", name, host, port)})
}
