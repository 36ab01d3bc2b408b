package cluster

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"github.com/cockroachdb/pebble/v2"

	"github.com/arusmq/arus/cluster/internal/catalog"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

// A site is where a broker runs: a port on loopback and a disk, which both outlast it.
type site struct {
	*Node // nil while it is down
	t     *testing.T
	id    uint64
	peers map[uint64]string
	port  *net.TCPListener
	disk  *simdisk.Disk

	mu  sync.Mutex
	log bytes.Buffer // since it last started
}

func threeSites(t *testing.T) (s1, s2, s3 *site) {
	peers := map[uint64]string{}
	newSite := func(id uint64) *site {
		port, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
		check(t, err)
		peers[id] = port.Addr().String()
		s := &site{t: t, id: id, peers: peers, port: port, disk: simdisk.New(id)}
		t.Cleanup(func() { s.stop(); check(t, port.Close()) })
		return s
	}
	return newSite(1), newSite(2), newSite(3)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, so func() bool) {
	t.Helper()
	for began := time.Now(); !so(); time.Sleep(10 * time.Millisecond) {
		if time.Since(began) > time.Minute {
			t.Fatalf("waited in vain until %s", what)
		}
	}
}

func (s *site) Write(line []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(line)
}

func (s *site) logged(text string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return strings.Contains(s.log.String(), text)
}

func (s *site) open() (err error) {
	s.log.Reset()
	logger := slog.New(slog.NewTextHandler(io.MultiWriter(s, s.t.Output()), nil)).With("broker", s.id)
	s.Node, err = Open(Options{Dir: "data", FS: s.disk, Logger: logger, NodeID: s.id, Peers: s.peers})
	return err
}

func start(sites ...*site) {
	for _, s := range sites {
		s.t.Helper()
		check(s.t, s.open())
		check(s.t, s.port.SetDeadline(time.Time{}))
		check(s.t, s.Start(keptPort{s.port}, func(*connect.Server) {}))
	}
}

// A keptPort is a port that stays bound when its broker closes it, so that nothing else can take it.
type keptPort struct{ *net.TCPListener }

func (l keptPort) Close() error { return l.SetDeadline(time.Unix(1, 0)) }

func (l keptPort) Accept() (net.Conn, error) {
	conn, err := l.TCPListener.Accept()
	if err != nil {
		return nil, net.ErrClosed
	}
	return conn, nil
}

func (s *site) stop() {
	if s.Node != nil {
		check(s.t, s.Close())
		s.Node = nil
	}
}

func awaitReady(sites ...*site) {
	for _, s := range sites {
		s.t.Helper()
		await(s.t, "a broker is ready", func() bool {
			select {
			case <-s.Ready():
				return true
			default:
				return false
			}
		})
	}
}

// expectNoCluster fails unless the broker says that it waits for a cluster, and has none.
func (s *site) expectNoCluster() {
	s.t.Helper()
	await(s.t, "a broker waits for a cluster", func() bool { return s.ClusterID() != "" || s.logged("waiting to found or join") })
	if s.ClusterID() != "" {
		s.t.Fatalf("broker %d took a place in cluster %s", s.id, s.ClusterID())
	}
}

// retry calls try until a leader answers it.
func (s *site) retry(try func(context.Context) error) {
	s.t.Helper()
	var err error
	await(s.t, "a call is answered", func() bool {
		err = try(s.t.Context())
		return !errors.Is(err, errs.Unavailable) && !errors.Is(err, errs.OutcomeUnknown)
	})
	check(s.t, err)
}

// partition returns the one that the tests use, and the name of its log. It is made if need be.
func (s *site) partition() (p *Partition, log string) {
	s.t.Helper()
	s.retry(func(ctx context.Context) error {
		topic, err := s.EnsureTopic(ctx, "t", nil)
		if err == nil {
			log = stored.Log(topic.GetId(), 0)
			p, err = s.Partition(ctx, topic.GetId(), 0)
		}
		return err
	})
	return p, log
}

// writeOne stores the partition's only record.
func (s *site) writeOne() {
	s.t.Helper()
	p, _ := s.partition()
	s.retry(func(context.Context) error {
		done := make(chan error, 1)
		p.Append(Write{Frame: batch.New(batch.Header{ProducerID: 1}, batch.Record{})}, func(_ Stored, err error) { done <- err })
		return <-done
	})
}

// awaitVoter returns the broker's Raft id in a log, once it votes there.
func (s *site) awaitVoter(log string) (id uint64) {
	s.t.Helper()
	await(s.t, "a broker votes in "+log, func() bool {
		g := s.host.Group(log)
		if g != nil {
			id = g.ID()
		}
		return g != nil && g.Members().Votes(id)
	})
	return id
}

// expectRebuilt fails unless the broker votes in a log under a new id, in place of its old one.
func (s *site) expectRebuilt(log string, old uint64) {
	s.t.Helper()
	if id := s.awaitVoter(log); id == old || slices.Contains(s.host.Group(log).Members().All(), old) {
		s.t.Fatalf("its id in %s was %d, and is %d among %v", log, old, id, s.host.Group(log).Members())
	}
}

func (s *site) awaitRecord(log string) {
	s.t.Helper()
	await(s.t, "a broker's own replica has the record", func() bool {
		r, err := s.replicas.Replica(log)
		return err == nil && r.Committed() == Bounds{Start: 0, End: 1}
	})
}

func TestFoundingAClusterNeedsEveryPeerButOnlyOnce(t *testing.T) {
	t.Parallel()
	s1, s2, s3 := threeSites(t)
	start(s1, s2)
	s1.expectNoCluster()
	s2.expectNoCluster()

	start(s3)
	awaitReady(s1, s2, s3)
	cluster := s3.ClusterID()
	s1.stop()
	s2.stop()
	s3.stop()

	start(s1, s2)
	awaitReady(s1, s2)
	if s1.ClusterID() != cluster || s2.ClusterID() != cluster {
		t.Fatalf("the brokers are in the clusters %s, %s and %s", s1.ClusterID(), s2.ClusterID(), cluster)
	}
}

func TestAnEmptiedFolderNeverVotesUnderItsOldIDs(t *testing.T) {
	t.Parallel()
	s1, s2, s3 := threeSites(t)
	start(s1, s2, s3)
	awaitReady(s1, s2, s3)
	_, log := s1.partition()
	inCatalog, inPartition := s1.awaitVoter(stored.CatalogLog), s1.awaitVoter(log)
	s3.stop()
	s1.writeOne()
	s1.stop()
	s2.stop()

	// Broker 3 lacks the record, and would be elected if broker 1 could vote.
	s1.disk = simdisk.New(0)
	start(s1, s3)
	s1.expectNoCluster()

	start(s2)
	awaitReady(s1, s2, s3)
	s1.expectRebuilt(stored.CatalogLog, inCatalog)
	s1.expectRebuilt(log, inPartition)
	s1.awaitRecord(log)
	s3.awaitRecord(log)
}

func TestAReplicaWhoseFilesAreMissingIsRebuiltUnderANewID(t *testing.T) {
	t.Parallel()
	s1, s2, s3 := threeSites(t)
	start(s1, s2, s3)
	awaitReady(s1, s2, s3)
	s1.writeOne()
	_, log := s3.partition()
	old := s3.awaitVoter(log)
	s3.stop()

	check(t, s3.disk.Remove("data/t-0"))
	start(s3)
	s3.expectRebuilt(log, old)
	s3.awaitRecord(log)
}

// A replica that is leaving is not replaced, so its id stays the latest that the placement has for its broker.
func TestAnEmptiedFolderDoesNotTakeUpAReplicaThatWasLeavingTheOldOne(t *testing.T) {
	t.Parallel()
	s, _, _ := threeSites(t)
	check(t, s.open())
	old, renewed, elsewhere := stored.RaftID(2, s.id), stored.RaftID(5, s.id), stored.RaftID(2, 9)
	placement := func(log string, replicas ...uint64) *stored.Change {
		return catalog.PutPlacement(log, &stored.Placement{
			Replicas: replicas, Leaving: []uint64{old}, Founders: []uint64{old, elsewhere}, Version: 5, Moving: true,
		})
	}
	topic := &stored.Topic{Topic: &arusv1.Topic{Name: "t", Id: "id"}}
	check(t, stored.Write(s.Node.disk.DB, pebble.Sync, catalog.PutTopic(topic), placement("id/0", elsewhere), placement("id/1", elsewhere, renewed)))
	check(t, s.Catalog.Reload())

	check(t, s.replicas.Start(t.Context(), renewed))
	if g := s.host.Group("id/0"); g != nil {
		t.Errorf("it took up the id %d, among %v", g.ID(), g.Members())
	}
	if g := s.host.Group("id/1"); g == nil || g.ID() != renewed || g.Members().Votes(renewed) {
		t.Error("the replica that was placed on it anew did not start blank")
	}
}

func TestAFolderWithLogsAndNoStateIsRefused(t *testing.T) {
	t.Parallel()
	s, _, _ := threeSites(t)
	s.peers = map[uint64]string{1: s.peers[1]}
	start(s)
	awaitReady(s)
	s.stop()

	check(t, s.disk.Pebble().RemoveAll("data/state"))
	if err := s.open(); err == nil || !strings.Contains(err.Error(), "state is missing") {
		t.Fatalf("got %v", err)
	}
}
