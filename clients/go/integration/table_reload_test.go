package integration

import (
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

// putLarge stores eight records of the key "large", which a load that is stalled does not get past.
func putLarge(t *testing.T, client *arus.Client) {
	t.Helper()
	put(t, client, 0, slices.Repeat([]string{"large=" + strings.Repeat("x", 900_000)}, 8)...)
}

// A stalledLoad is a table that has lost its broker part of the way through its first load.
type stalledLoad struct {
	*arus.Table
	proxy   *proxy
	changes collector[string] // written as for keyedRecord, and cut short
}

func stallLoad(t *testing.T, addr string) *stalledLoad {
	t.Helper()
	s := &stalledLoad{proxy: startProxy(t, addr)}
	s.proxy.quota.Store(4 << 20)
	client := configuredClient(t, arus.Config{Servers: []string{s.proxy.addr()}, ServersOnly: true})
	s.Table = newTable(t, client, arus.TableConfig{OnChange: func(key string, value []byte) {
		s.changes.add(entryText(key, value[:min(len(value), 1)]))
	}})
	eventually(t, "the load is under way", s.proxy.overQuota)
	s.proxy.refusing.Store(true)
	s.proxy.cut()
	return s
}

// finish lets the load go on, and waits until the table has caught up.
func (s *stalledLoad) finish(t *testing.T) {
	t.Helper()
	s.proxy.quota.Store(0)
	s.proxy.refusing.Store(false)
	check(t, s.AwaitCaughtUp(bounded(t)))
}

func TestALoadThatMissesATombstoneStartsAgain(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"compaction", "trim"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := arustest.Start(t)
			client := broker.Client()
			createCompacted(t, client, 1, time.Hour)
			put(t, client, 0, "gone=1")
			putLarge(t, client)
			put(t, client, 0, "gone", "large=1")

			load := stallLoad(t, broker.Addr())
			updateTopic(t, client, &arusv1.TopicConfig{TombstoneRetention: durationpb.New(0)})
			tombstoneRemovers[name](t, client, 9)
			load.finish(t)
			wantEqual(t, entriesOf(load.Table), "large=1")
		})
	}
}

func TestALoadFromAFollowerThatHasYetToCompactMissesNoDeletion(t *testing.T) {
	t.Parallel()
	brokers, gates := testbroker.StartGatedCluster(t, 3, server.Config{})
	client := newClient(t, brokers[0].Config.Listen)
	createCompacted(t, client, 1, 0)
	status := func() *arusv1.PartitionStatus {
		described, err := client.Admin().DescribeTopic(bounded(t), "t")
		check(t, err)
		return described.GetPartitions()[0]
	}
	follower := status().GetLeader() % 3 // an index
	addr := brokers[follower].Config.Listen
	put(t, client, 0, "gone=1")
	putLarge(t, client)
	put(t, client, 0, "gone", "large=1")

	// The follower keeps the old value after the leader has compacted it away.
	gates[follower].Closed.Store(true)
	compacted := make(chan error, 1)
	go func() {
		_, err := client.Admin().CompactTopic(bounded(t), &arusv1.CompactTopicRequest{Name: "t"})
		compacted <- err
	}()
	eventually(t, "only the follower has yet to compact", func() bool {
		return status().GetCompactedOffset() == 11 && gates[follower].Attempts.Load() > 0
	})

	load := stallLoad(t, addr)
	gates[follower].Closed.Store(false)
	check(t, <-compacted)
	direct := configuredClient(t, arus.Config{Servers: []string{addr}, ServersOnly: true})
	eventually(t, "the tombstone is dropped", func() bool { return slices.Equal(storedTexts(t, direct), []string{"large=1"}) })
	load.finish(t)
	wantEqual(t, entriesOf(load.Table), "large=1")
}

func TestALoadThatSkipsNoNewTombstoneDoesNotStartAgain(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client := broker.Client()
	createCompacted(t, client, 1, 0)
	put(t, client, 0, "gone=1", "gone")
	tombstoneRemovers["compaction"](t, client, 1)
	for _, key := range []string{"a", "b", "c", "d", "e", "f"} {
		put(t, client, 0, key+"="+strings.Repeat("x", 900_000))
	}

	load := stallLoad(t, broker.Addr())
	compact(t, client)
	eventually(t, "tombstones are dropped up to the end", func() bool {
		described, err := client.Admin().DescribeTopic(bounded(t), "t")
		return err == nil && described.GetPartitions()[0].GetTombstonesDroppedOffset() == 8
	})
	put(t, client, 0, "late=1", "late=2") // A second load would show only the last of these.
	load.finish(t)
	eventually(t, "the table has the last record", func() bool { return slices.Contains(load.changes.all(), "late=2") })
	wantEqual(t, load.changes.all()[6:], "late=1", "late=2")
}

func TestARunningTableLosesAKeyThatIsErased(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client, proxy := broker.Client(), startProxy(t, broker.Addr())
	createCompacted(t, client, 2, time.Hour)
	put(t, client, 0, "a=1", "kept=1")
	put(t, client, 1, "b=1")
	_, changes := caughtUpTable(t, newClient(t, proxy.addr()))
	erase(t, client, "a")
	wantEqual(t, changes.await(t, 4)[3:], "a")

	proxy.refusing.Store(true)
	proxy.cut()
	erase(t, client, "b")
	proxy.refusing.Store(false)
	wantEqual(t, changes.await(t, 5)[4:], "b")

	put(t, client, 0, "late=1", "late=2", "late") // A table that went on reloading would not show each of these.
	wantEqual(t, changes.await(t, 8)[5:], "late=1", "late=2", "late")
}

func TestAnErasureDuringALoadLetsTheTableCatchUpFirst(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client := broker.Client()
	createCompacted(t, client, 1, time.Hour)
	put(t, client, 0, "a=1")
	putLarge(t, client)
	load := stallLoad(t, broker.Addr())
	erase(t, client, "a")
	load.finish(t)
	wantEqual(t, load.changes.await(t, 3)[2:], "a")
}
