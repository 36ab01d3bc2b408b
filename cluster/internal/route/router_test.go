package route

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/goleak"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/cluster/internal/replicamanager"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/peer"
	"github.com/arusmq/arus/replication/peerpb"
	"github.com/arusmq/arus/replication/raftlog"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var (
	testLog   = stored.Log("id", 0)
	errClosed = errors.New("closed")
)

// A testBroker is the router of broker 1, with real replicas on a simulated disk. It has no socket, so every other
// broker counts as down. The test writes its catalog.
type testBroker struct {
	*Router
	t  *testing.T
	db *pebble.DB
}

// newTestBroker returns a broker whose catalog places testLog on these nodes. Its replica is not open yet.
func newTestBroker(t *testing.T, nodes ...uint64) *testBroker {
	disk, logger := simdisk.New(1), slog.New(slog.NewTextHandler(t.Output(), nil))
	store, err := partitions.Open("data", partitions.Options{FS: disk, Logger: logger})
	check(t, err)
	db, err := pebble.Open("data/state", &pebble.Options{FS: disk.Pebble()})
	check(t, err)
	known, err := catalog.Load(db, store.RaiseFormat)
	check(t, err)

	b := &testBroker{t: t, db: db}
	network := peer.New(peer.Options{Node: 1, Logger: logger})
	network.SetHeartbeat(func(p *peerpb.Heartbeat) { p.Ready = true })
	host := multiraft.NewHost(multiraft.Options{Node: 1, Network: network, Logger: logger})
	replicas := replicamanager.New(replicamanager.Options{
		Disk: raftlog.Disk{Store: store, DB: db, Clock: time.Now}, Host: host, Catalog: known, Logger: logger,
		Changed: func(log string) { b.Changed(log) },
	})
	b.Router = New(Options{Catalog: known, Network: network, Host: host, Replicas: replicas})
	t.Cleanup(func() {
		err := replicas.Close(errClosed)
		b.Close(errClosed)
		network.Close()
		host.Close()
		check(t, errors.Join(err, db.Close(), store.Close()))
	})

	var ids []uint64
	for _, node := range nodes {
		ids = append(ids, stored.RaftID(1, node))
	}
	topic := &arusv1.Topic{Name: "t", Id: "id", Config: &arusv1.TopicConfig{Partitions: new(int32(2)), SegmentBytes: new(int64(1 << 20))}}
	b.changeCatalog(
		catalog.PutTopic(&stored.Topic{Topic: topic}),
		catalog.PutPlacement(testLog, &stored.Placement{Replicas: ids, Founders: ids, Version: 1}),
	)
	return b
}

// newLeader returns a broker that has the only replica of testLog, and leads it.
func newLeader(t *testing.T) *testBroker {
	b := newTestBroker(t, 1)
	b.openReplica()
	return b
}

func (b *testBroker) changeCatalog(changes ...*stored.Change) {
	b.t.Helper()
	check(b.t, stored.Write(b.db, pebble.Sync, changes...))
	check(b.t, b.Catalog.Reload())
	b.Replicas.Reconcile(b.t.Context())
}

// openReplica returns once the broker leads testLog.
func (b *testBroker) openReplica() {
	b.t.Helper()
	check(b.t, b.Replicas.Start(b.t.Context(), stored.RaftID(1, 1)))
	for began := time.Now(); !b.replicaState(testLog).Current; time.Sleep(time.Millisecond) {
		if time.Since(began) > time.Minute {
			b.t.Fatal("the replica never became the leader")
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func expectError(t *testing.T, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Fatalf("got %v, want %v", got, want)
	}
}

func TestAtLeaderRetriesOnlyWhatWasNotActedOn(t *testing.T) {
	b := newLeader(t)
	answers := []error{errs.Unavailable.New("electing"), errs.Draining.New("stopping"), errs.OutcomeUnknown.New("no answer"), nil}
	calls := 0
	err := b.atLeader(t.Context(), testLog, 0, func(uint64) error {
		calls++
		return answers[calls-1]
	})
	expectError(t, err, errs.OutcomeUnknown)
	if calls != 3 {
		t.Fatalf("it made %d calls, want 3", calls)
	}
}

func TestAtLeaderNamesTheBrokersThatAMajorityLacks(t *testing.T) {
	b := newTestBroker(t, 3, 1, 2)
	err := b.atLeader(t.Context(), testLog, 2, func(node uint64) error {
		if node != 1 {
			t.Errorf("it called broker %d, which is down", node)
		}
		return errs.Unavailable.New("not the leader")
	})
	expectError(t, err, errs.Unavailable)
	if want := "needs 2 of its 3 replicas, and broker 1 cannot reach broker 2 or broker 3"; !strings.Contains(err.Error(), want) {
		t.Fatalf("got %q, want it to say %q", err, want)
	}
}

func TestAtLeaderReportsAFailedDiskOnceAMajorityHasOne(t *testing.T) {
	failedDisk := func(uint64) error { return errs.StorageFailed.New("broken") }
	expectError(t, newTestBroker(t, 1).atLeader(t.Context(), testLog, 0, failedDisk), errs.StorageFailed)
	expectError(t, newTestBroker(t, 1, 2, 3).atLeader(t.Context(), testLog, 0, failedDisk), errs.Unavailable)
}

func TestAtLeaderStopsWithItsContextOrItsRouter(t *testing.T) {
	b := newTestBroker(t, 1)
	ctx, cancel := context.WithCancel(t.Context())
	expectError(t, b.atLeader(ctx, testLog, 0, func(uint64) error {
		cancel()
		return errs.Unavailable.New("electing")
	}), context.Canceled)

	b.Close(errClosed)
	expectError(t, b.atLeader(t.Context(), testLog, 0, func(uint64) error { return nil }), errClosed)
}

func TestWithNoLocalVoterTheLikelyLeaderIsTheFirstLiveReplica(t *testing.T) {
	if got := newTestBroker(t, 2, 1, 3).Leader(testLog); got != 1 {
		t.Errorf("with only broker 1 up, got %d", got)
	}
	if got := newTestBroker(t, 2, 3).Leader(testLog); got != 0 {
		t.Errorf("with no replica up, got %d", got)
	}
}

func TestADeletedTopicsPartitionIsForgotten(t *testing.T) {
	b := newLeader(t)
	p := b.Partition(testLog)
	b.changeCatalog(
		catalog.PutTopic(&stored.Topic{Topic: &arusv1.Topic{Name: "t", Id: "id"}, Deleted: true}),
		catalog.PutPlacement(testLog, nil),
	)
	if b.Partition(testLog) != nil {
		t.Error("the router still has the partition")
	}
	_, err := p.Bounds(t.Context())
	expectError(t, err, errs.TopicNotFound)
	expectError(t, (<-appendAsync(p, record("a"))).err, errs.TopicNotFound)
}
