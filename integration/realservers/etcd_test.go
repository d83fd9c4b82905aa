package realservers_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"google.golang.org/grpc"

	"github.com/retry/retry"
	"github.com/retry/retry/grpcinterceptor"
)

// etcd returns the address of a one-member cluster, and a function that starts it.
func etcd(t *testing.T) (string, func() process) {
	path, dir := program(t, "etcd", "etcd-server"), t.TempDir()
	address, peer := freeAddress(t), "http://"+freeAddress(t)
	return address, func() process {
		return start(t, address, path, "--data-dir", dir, "--heartbeat-interval", "20", "--election-timeout", "200",
			"--listen-client-urls", "http://"+address, "--advertise-client-urls", "http://"+address,
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	}
}

// everything is the start and the end of the range of all keys.
var everything = []byte{0}

// etcdLoad is the callers of one cluster, and what they were told.
type etcdLoad struct {
	t  *testing.T
	kv pb.KVClient
	// latest is the highest revision that a write has returned.
	latest atomic.Int64

	mu      sync.Mutex
	puts    map[string]put
	watched []int64 // revisions, in order of delivery
}

type put struct {
	marked bool
	// revision is 0 if the call ended without knowing.
	revision int64
}

func (l *etcdLoad) read(ctx context.Context, _ string) {
	floor := l.latest.Load()
	// Nothing in the name Range or its descriptor says that it only reads.
	resp, err := l.kv.Range(retry.With(ctx, retry.Idempotent()), &pb.RangeRequest{Key: []byte("any")})
	if assert.NoError(l.t, err, "a read") {
		assert.GreaterOrEqual(l.t, resp.Header.Revision, floor)
	}
}

func (l *etcdLoad) writer(marked bool) func(context.Context, string) {
	return func(ctx context.Context, key string) {
		if marked {
			ctx = retry.With(ctx, retry.Idempotent())
		}
		resp, err := l.kv.Put(ctx, &pb.PutRequest{Key: []byte(key)})
		if stopped, ok := errors.AsType[*retry.Error](err); marked || !ok || stopped.Reason != retry.Unsafe {
			assert.NoError(l.t, err, "a write that was safe to repeat")
		}
		revision := resp.GetHeader().GetRevision()
		l.mu.Lock()
		defer l.mu.Unlock()
		l.puts[key] = put{marked, revision}
		l.latest.Store(max(l.latest.Load(), revision))
	}
}

func (l *etcdLoad) watch(ctx context.Context, conn *grpc.ClientConn) error {
	stream, err := pb.NewWatchClient(conn).Watch(ctx, grpcinterceptor.Resume(func(req *pb.WatchRequest, got *pb.WatchResponse) bool {
		for _, event := range got.Events {
			req.GetCreateRequest().StartRevision = event.Kv.ModRevision + 1
		}
		return true
	}))
	if err != nil {
		return err
	}
	err = stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{
		CreateRequest: &pb.WatchCreateRequest{Key: everything, RangeEnd: everything, StartRevision: 1},
	}})
	for err == nil {
		var resp *pb.WatchResponse
		resp, err = stream.Recv()
		l.mu.Lock()
		for _, event := range resp.GetEvents() {
			l.watched = append(l.watched, event.Kv.ModRevision)
		}
		l.mu.Unlock()
	}
	return err
}

func (l *etcdLoad) awaitWatch(revision int64) {
	await(l.t, "the watch to catch up", func() bool {
		l.mu.Lock()
		defer l.mu.Unlock()
		return len(l.watched) > 0 && l.watched[len(l.watched)-1] >= revision
	})
}

// inDoubt reports whether a write has ended without knowing if it ran.
func (l *etcdLoad) inDoubt() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range l.puts {
		if p.revision == 0 {
			return true
		}
	}
	return false
}

// stops are the signals with which etcd is stopped, in turn.
var stops = []os.Signal{os.Kill}

func TestEtcdRestartsFailNoReadAndTheWatchMissesNothing(t *testing.T) {
	t.Parallel()
	address, startEtcd := etcd(t)
	server, conn := startEtcd(), dial(t, address)
	l := &etcdLoad{t: t, kv: pb.NewKVClient(conn), puts: map[string]put{}}

	var watcher, callers sync.WaitGroup
	ctx, cancel := context.WithCancel(t.Context())
	defer watcher.Wait()
	defer callers.Wait()
	defer cancel()
	watcher.Go(func() {
		if err := l.watch(ctx, conn); ctx.Err() == nil {
			t.Errorf("the watch ended: %v", err)
		}
	})
	var (
		enough atomic.Bool
		done   [12]atomic.Int64
	)
	defer enough.Store(true)
	for i := range done {
		call := []func(context.Context, string){l.read, l.writer(false), l.writer(true)}[i%3]
		callers.Go(func() {
			for ; !enough.Load(); done[i].Add(1) {
				call(ctx, fmt.Sprint(i, "/", done[i].Load()))
			}
		})
	}
	// The callers never pause, so a kill finds most of them in a call.
	awaitFullSpeed := func() {
		for i := range done {
			goal := done[i].Load() + 3
			await(t, "a caller to go on", func() bool { return done[i].Load() >= goal })
		}
		l.awaitWatch(l.latest.Load())
	}

	awaitFullSpeed()
	restarts := 0
	// Until a kill has caught a write, the test has shown nothing about writes.
	for ; restarts < len(stops) || !l.inDoubt(); restarts++ {
		require.Less(t, restarts, 20, "no kill caught a write")
		server.stop(stops[restarts%len(stops)])
		time.Sleep(time.Duration(restarts%2) * 1500 * time.Millisecond) // Some retries find it still down.
		server = startEtcd()
		awaitFullSpeed()
	}
	enough.Store(true)
	callers.Wait()

	final, err := l.kv.Range(ctx, &pb.RangeRequest{Key: everything, RangeEnd: everything}, grpc.MaxCallRecvMsgSize(1<<30))
	require.NoError(t, err)
	l.awaitWatch(final.Header.Revision)
	cancel()
	watcher.Wait()
	// An empty store is at revision 1, and each put makes the next.
	require.Len(t, l.watched, int(final.Header.Revision-1))
	for i, revision := range l.watched {
		require.Equal(t, int64(i+2), revision, "event %d", i)
	}

	var unknownRan, markedTwice int
	for _, kv := range final.Kvs {
		p := l.puts[string(kv.Key)]
		delete(l.puts, string(kv.Key))
		require.True(t, p.marked || kv.Version == 1, "%s was written %d times", kv.Key, kv.Version)
		if p.revision == 0 {
			unknownRan++
		} else {
			require.Equal(t, p.revision, kv.ModRevision, "%s", kv.Key)
		}
		if kv.Version > 1 {
			markedTwice++
		}
	}
	for key, p := range l.puts {
		require.Zero(t, p.revision, "%s was acknowledged and is not there", key)
	}
	unknown := unknownRan + len(l.puts)
	var reads int64
	for i := 0; i < len(done); i += 3 {
		reads += done[i].Load()
	}
	t.Logf("%d restarts, %d reads, %d events; %d unmarked writes were in doubt, of which %d had run; %d marked ones ran again",
		restarts, reads, len(l.watched), unknown, unknownRan, markedTwice)
}
