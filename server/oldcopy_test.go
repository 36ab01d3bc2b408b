package server_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/server"
)

// progressOf returns how far b knows a peer's boot to have got.
func (b *broker) progressOf(peer *broker) uint64 {
	b.t.Helper()
	chain := new(stored.BootChain)
	must(stored.Get(b.server.Node().State(), stored.Key("boot", "peer", fmt.Sprint(peer.server.Config.NodeID)), chain))(b.t)
	return chain.GetBoots()[0].GetProgress()
}

func TestASnapshotOfARunningBrokersDiskIsAnOldCopy(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	observer, restored := brokers[0], brokers[1]
	observer.topic("t", 1)
	observer.eventually("the two hear each other", func() bool { return observer.server.Node().Network.Live(2) })
	snapshot := restored.disk.CutPower()
	// One step may have been in the snapshot before the observer heard of it.
	later := observer.progressOf(restored) + 2
	var want []string
	observer.eventually("the broker has written more", func() bool {
		want = append(want, fmt.Sprint(len(want)))
		observer.put("t", 0, want[len(want)-1])
		return observer.progressOf(restored) >= later
	})
	restored.crash()

	restored = restored.restartOn(snapshot)
	if err := <-restored.server.Failed(); !errors.Is(err, server.ErrOldCopy) {
		t.Fatal(err)
	}
	restored.stop()

	// The power fails at one step of setting the data aside after another, and each start goes on from there.
	disk := restored.disk
	for step := 1; step < 20; step += 3 {
		cut := make(chan *simdisk.Disk, 1)
		disk.CutPowerAfter(step, func(d *simdisk.Disk) { cut <- d })
		restored.restartOn(disk).crash()
		disk = <-cut
	}
	restored = restored.restartOn(disk)
	restored.awaitReady()
	brokers[2].stop()
	equal(t, "the records", must(restored.values("t", 0))(t), want)

	copies := slices.DeleteFunc(must(disk.List("data"))(t), func(name string) bool { return !strings.HasPrefix(name, "old-copy") })
	equal(t, "folders that were set aside", len(copies), 1)
	must(disk.Stat("data/" + copies[0] + "/@catalog-0"))(t)
	must(disk.Pebble().Stat("data/" + copies[0] + "/state"))(t)
}
