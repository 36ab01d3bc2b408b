package multiraft_test

import (
	"errors"
	"log/slog"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2"
	"go.uber.org/goleak"

	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/partitions"
	"github.com/arusmq/arus/replication/multiraft"
	"github.com/arusmq/arus/replication/raftlog"
	"github.com/arusmq/arus/replication/replica"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// All time in these tests is fake: it passes only when every broker has nothing left to do.
const (
	// promptly is less than the shortest election timeout.
	promptly = 600 * time.Millisecond
	// aWhile is several of the longest.
	aWhile = 10 * time.Second
)

var (
	folder     = partitions.ID{Topic: "t", TopicID: "id"}
	errStopped = errors.New("the test stopped it")
)

// A rig is three brokers that share one Raft group. Hosts, replicas, logs and
// Pebble are real; the disks, the network and the clock are the test's.
type rig struct {
	*testing.T
	*network
	b1, b2, b3 *broker
	placement  *stored.Placement
	open       func(*broker)        // starts a broker's replica of the group
	level      func() feature.Level // nil for the latest
	// retention gives each batch a segment of its own by default, so that trims are exact.
	retention replica.Retention
}

// A broker keeps its disk from one start to the next.
type broker struct {
	*replica.Replica // unless the group is a key-value store
	rig              *rig
	node, id         uint64
	disk             *disk
	storage          raftlog.Disk
	host             *multiraft.Host // nil while it is down
	group            *multiraft.Group
	kvOwner          *kvOwner // if the group is a key-value store
	changed          func()   // if set, what its replica calls
}

// script runs a test whose brokers have yet to start. The first of them found the group.
func script(t *testing.T, founders int, play func(r *rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, network: newNetwork(), placement: &stored.Placement{Version: 1}, open: (*broker).openReplica}
		r.retention.SegmentBytes = 1
		for i, b := range []**broker{&r.b1, &r.b2, &r.b3} {
			node := uint64(i + 1)
			*b = &broker{rig: r, node: node, id: stored.RaftID(1, node), disk: &disk{Disk: simdisk.New(node)}}
			if i < founders {
				r.placement.Founders = append(r.placement.Founders, (*b).id)
			}
		}
		r.placement.Replicas = r.placement.Founders
		var carrying sync.WaitGroup
		carrying.Go(r.carry)
		defer carrying.Wait()
		defer close(r.wire)
		defer r.stop(r.b1, r.b2, r.b3)
		defer r.logRecentMessages()
		play(r)
	})
}

// trio runs a test on three voters, which broker 1 leads and which have quiesced.
func trio(t *testing.T, play func(r *rig)) {
	script(t, 3, func(r *rig) {
		r.start(r.b1, r.b2, r.b3)
		r.awaitLeader(r.b1)
		r.pass(aWhile)
		play(r)
	})
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) expect(ok bool, format string, args ...any) {
	r.Helper()
	if !ok {
		r.Fatalf(format, args...)
	}
}

// pass lets time go by.
func (r *rig) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

// within lets time go by until something is so.
func (r *rig) within(limit time.Duration, what string, so func() bool) {
	r.Helper()
	began := time.Now()
	for synctest.Wait(); !so(); r.pass(latency) {
		r.expect(time.Since(began) < limit, "waited %v in vain until %s", limit, what)
	}
}

func (r *rig) await(what string, so func() bool) {
	r.Helper()
	r.within(3*aWhile, what, so)
}

// awaitLeader returns the first of some brokers to serve as leader.
func (r *rig) awaitLeader(among ...*broker) (leader *broker) {
	r.Helper()
	r.await("there is a leader", func() bool {
		for _, leader = range among {
			if leader.term() != 0 {
				return true
			}
		}
		return false
	})
	return leader
}

// place sets where the replicas should be, the preferred leader first.
func (r *rig) place(brokers ...*broker) {
	r.placement = &stored.Placement{Founders: r.placement.Founders, Version: r.placement.Version + 1}
	for _, b := range brokers {
		r.placement.Replicas = append(r.placement.Replicas, b.id)
	}
	for _, b := range []*broker{r.b1, r.b2, r.b3} {
		if b.host != nil {
			b.group.SetTarget(r.placement)
		}
	}
}

func (r *rig) start(brokers ...*broker) {
	r.Helper()
	for _, b := range brokers {
		b.boot()
		r.setLive(b, true)
	}
}

func (r *rig) stop(brokers ...*broker) {
	r.Helper()
	for _, b := range brokers {
		r.setLive(b, false)
		b.halt()
	}
}

// cutPower stops brokers, whose disks may lose whatever was not synced.
func (r *rig) cutPower(brokers ...*broker) {
	r.Helper()
	for _, b := range brokers {
		r.setLive(b, false)
		survivor := b.disk.CutPower()
		b.halt()
		b.disk = &disk{Disk: survivor}
	}
}

// boot starts a broker, and tells no other.
func (b *broker) boot() {
	r := b.rig
	r.Helper()
	logger := slog.New(slog.NewTextHandler(r.Output(), nil)).With("broker", b.node)
	store, err := partitions.Open("data", partitions.Options{FS: b.disk, Logger: logger})
	r.check(err)
	db, err := pebble.Open("state", &pebble.Options{FS: b.disk.Pebble(), Logger: quietPebble{pebble.DefaultLogger}})
	r.check(err)
	b.storage, b.Replica, b.group = raftlog.Disk{Store: store, DB: db}, nil, nil
	b.host = multiraft.NewHost(multiraft.Options{Node: b.node, Network: port{r.network, b.node}, Level: r.level, Logger: logger})
	r.setHost(b.node, b.host)
	r.open(b)
}

type quietPebble struct{ pebble.Logger }

func (quietPebble) Infof(string, ...any) {}

func (b *broker) openReplica() {
	b.rig.Helper()
	changed := b.changed
	if changed == nil {
		changed = func() {}
	}
	opened, err := replica.Open(b.host, b.storage, folder, b.id, b.rig.placement, b.rig.retention, changed)
	b.rig.check(err)
	b.Replica, b.group = opened, opened.Group
}

// halt stops a broker, and tells no other.
func (b *broker) halt() {
	if b.host == nil {
		return
	}
	b.rig.setHost(b.node, nil)
	b.disk.logSyncs.release()
	b.disk.stateSyncs.release()
	synctest.Wait()
	var err error
	if b.Replica != nil {
		err = b.Close(errStopped)
	} else if b.group != nil {
		b.group.Stop(errStopped)
	}
	b.host.Close()
	b.host = nil
	if err := errors.Join(err, b.storage.DB.Close(), b.storage.Store.Close()); err != nil && !errors.Is(err, errDisk) {
		b.rig.Error(err)
	}
}

// term returns the term in which the broker serves as leader, or 0.
func (b *broker) term() uint64 { return b.group.Status().GetLeads() }

// claimsLead reports whether Raft has it as leader, whether or not it serves yet.
func (b *broker) claimsLead() bool { return b.group.ReplicaState().Leader == b.node }

func (b *broker) lastIndex() uint64 { return b.group.Status().GetLastIndex() }
