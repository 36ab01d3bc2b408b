package cluster

import (
	"errors"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/replication/peer"
)

var twoPeers = map[uint64]string{1: "127.0.0.1:1", 2: "127.0.0.1:2"} // A dataFolder dials nothing.

func openFolder(disk *simdisk.Disk, node uint64, peers map[uint64]string) (*dataFolder, error) {
	return openDataFolder(Options{Dir: "data", FS: disk, Logger: slog.New(slog.DiscardHandler), NodeID: node, Peers: peers}, time.Now)
}

// foundedFolder returns the open folder of broker 2, in a cluster of two at feature level 1.
func foundedFolder(t *testing.T, disk *simdisk.Disk) *dataFolder {
	t.Helper()
	f, err := openFolder(disk, 2, twoPeers)
	check(t, err)
	token := f.self().GetToken()
	founders := []*stored.Broker{{NodeId: 1, Token: "other", RaftId: stored.RaftID(1, 1)}, {NodeId: 2, Token: token, RaftId: stored.RaftID(1, 2)}}
	check(t, f.saveIdentity(&stored.Identity{NodeId: 2, Token: token, ClusterId: "cluster", RaftId: stored.RaftID(1, 2), Founders: founders}))
	return f
}

func TestAFolderInAClusterKeepsItsIdentityAndNeedsItsPeers(t *testing.T) {
	disk := simdisk.New(1)
	f := foundedFolder(t, disk)
	token := f.self().GetToken()
	after := disk.CutPower()
	check(t, f.closeFolder())

	if _, err := openFolder(after, 1, twoPeers); err == nil || !strings.Contains(err.Error(), "of broker 2, not 1") {
		t.Fatalf("under another id, got %v", err)
	}
	if _, err := openFolder(after, 0, nil); err == nil || !strings.Contains(err.Error(), "--node-id 2 and --peers") {
		t.Fatalf("with no peers, got %v", err)
	}
	f, err := openFolder(after, 2, twoPeers)
	check(t, err)
	if f.ClusterID() != "cluster" || f.self().GetToken() != token || len(f.catalog.Brokers()) != 2 {
		t.Errorf("it is %v in cluster %q, among %v", f.self(), f.ClusterID(), f.catalog.Brokers())
	}
	check(t, f.closeFolder())
}

func TestAFolderThatIsMarkedAsAnOldCopyOpensEmpty(t *testing.T) {
	disk := simdisk.New(1)
	f := foundedFolder(t, disk)
	token := f.self().GetToken()
	guard := &oldCopyGuard{folder: f, life: newLifecycle(f.options.Logger)}
	defer guard.life.stop()
	guard.markOldCopy(errors.New("a peer has seen a later boot"))
	if err := <-guard.life.Failed(); !errors.Is(err, ErrOldCopy) {
		t.Errorf("the node failed with %v", err)
	}
	check(t, f.closeFolder())

	f, err := openFolder(disk, 2, twoPeers)
	check(t, err)
	if f.ClusterID() != "" || f.self().GetToken() == token {
		t.Errorf("it is still %v in cluster %q", f.self(), f.ClusterID())
	}
	check(t, f.closeFolder())
}

func TestAFeatureGateSaysWhatAnUpgradeStillNeeds(t *testing.T) {
	f := foundedFolder(t, simdisk.New(1))
	defer func() { check(t, f.closeFolder()) }()
	old, upgraded := peer.State{Live: true, Level: feature.Release1}, peer.State{Live: true, Level: feature.Release2}
	for _, c := range []struct {
		states map[uint64]peer.State
		reason error
		advice string
	}{
		{map[uint64]peer.State{1: old, 2: upgraded}, errs.UpgradeRequired, "; upgrade broker 1"},
		{map[uint64]peer.State{2: old}, errs.UpgradeRequired, "start broker 1 with the new release, and upgrade broker 2"},
		{map[uint64]peer.State{1: upgraded, 2: upgraded}, errs.Unavailable, "about to reach; try again"},
	} {
		gate := &featureGate{catalog: f.catalog, state: func(node uint64) peer.State { return c.states[node] }}
		check(t, gate.Require(feature.Release1, "an old feature"))
		if err := gate.Require(feature.Release2, "a new feature"); !errors.Is(err, c.reason) || !strings.Contains(err.Error(), c.advice) {
			t.Errorf("got %v, want %q", err, c.advice)
		}
	}
}
