package integration

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func newTable(t *testing.T, client *arus.Client, cfg arus.TableConfig) *arus.Table {
	t.Helper()
	cfg.Topic = "t"
	table, err := client.NewTable(bounded(t), cfg)
	check(t, err)
	t.Cleanup(func() { check(t, table.Close()) })
	return table
}

// caughtUpTable returns a table of topic "t", and what its OnChange is told, written as for keyedRecord.
func caughtUpTable(t *testing.T, client *arus.Client) (*arus.Table, *collector[string]) {
	t.Helper()
	changes := new(collector[string])
	table := newTable(t, client, arus.TableConfig{OnChange: func(key string, value []byte) { changes.add(entryText(key, value)) }})
	check(t, table.AwaitCaughtUp(bounded(t)))
	return table, changes
}

func entriesOf(table *arus.Table) (texts []string) {
	for key, value := range table.Snapshot() {
		texts = append(texts, entryText(key, value))
	}
	slices.Sort(texts)
	return texts
}

func awaitEntries(t *testing.T, table *arus.Table, want ...string) {
	t.Helper()
	eventually(t, fmt.Sprint("the table has ", want), func() bool { return slices.Equal(entriesOf(table), want) })
}

func TestATableLoadsAndFollowsItsTopic(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createCompacted(t, client, 3, time.Hour) // Partition 2 stays empty.
	put(t, client, 0, "a=1", "b=1", "a=2", "b", "empty=")
	put(t, client, 1, "c=1")
	table, changes := caughtUpTable(t, client)
	wantEqual(t, entriesOf(table), "a=2", "c=1", "empty=")
	wantEqual(t, slices.Sorted(slices.Values(changes.all())), "a=2", "c=1", "empty=")

	snapshot := table.Snapshot()
	put(t, client, 0, "unknown", "a", "b=2")
	wantEqual(t, changes.await(t, 5)[3:], "a", "b=2")
	value, hasB := table.Get("b")
	_, hasA := table.Get("a")
	wantEqual(t, []any{string(value), hasB, hasA, table.Len(), string(snapshot["a"])}, "2", true, false, 3, "2")

	check(t, table.Close())
	await(t, table.Done())
	check(t, table.Err())
	wantEqual(t, entriesOf(table), "b=2", "c=1", "empty=")
}

func TestATableCatchesUpWithATopicThatEndsInHoles(t *testing.T) {
	t.Parallel()
	_, client := withHoles(t)
	table, _ := caughtUpTable(t, client)
	wantEqual(t, entriesOf(table), "a=2", "b=5", "c=6")

	for _, key := range []string{"a", "b", "c"} {
		erase(t, client, key)
	}
	table, _ = caughtUpTable(t, client)
	wantEqual(t, entriesOf(table))
}

func TestATableSkipsRecordsWithNoKey(t *testing.T) {
	t.Parallel()
	_, client := withRecords(t, 3)
	_, err := client.NewTable(bounded(t), arus.TableConfig{Topic: "t"})
	wantError(t, err, arus.ErrInvalidRequest, false)
	wantEqual(t, []bool{strings.Contains(err.Error(), "needs a compacted topic")}, true)

	updateTopic(t, client, &arusv1.TopicConfig{Compact: new(true)})
	table, _ := caughtUpTable(t, client)
	wantEqual(t, entriesOf(table))
}

func TestATableTakesTheLatestRecordOfAKeyThatMoved(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createCompacted(t, client, 2, time.Hour)
	put(t, client, 0, "a=old", "b=old")
	put(t, client, 1, "c=old", "d=old")
	following, _ := caughtUpTable(t, client)

	updateTopic(t, client, &arusv1.TopicConfig{Partitions: new(int32(3)), Compact: new(false)})
	updateTopic(t, client, &arusv1.TopicConfig{Compact: new(true)})
	time.Sleep(time.Millisecond) // Append times are in milliseconds.
	put(t, client, 2, "e=new")
	put(t, client, 1, "a=new", "b")
	put(t, client, 0, "c=new", "d")
	awaitEntries(t, following, "a=new", "c=new", "e=new")
	loaded, _ := caughtUpTable(t, client)
	wantEqual(t, entriesOf(loaded), "a=new", "c=new", "e=new")
}

// tombstoneRemovers are the ways in which the tombstone of the key "gone" can disappear, given its offset.
var tombstoneRemovers = map[string]func(t *testing.T, client *arus.Client, tombstone int64){
	"compaction": func(t *testing.T, client *arus.Client, _ int64) {
		compact(t, client)
		eventually(t, "the tombstone is dropped", func() bool { return !slices.Contains(storedTexts(t, client), "gone") })
	},
	"trim": func(t *testing.T, client *arus.Client, tombstone int64) {
		_, err := client.Admin().TrimTopic(bounded(t), &arusv1.TrimTopicRequest{Name: "t", Before: arus.AtOffset(tombstone + 1).Proto()})
		check(t, err)
	},
	"erasure": func(t *testing.T, client *arus.Client, _ int64) { erase(t, client, "gone") },
}

func TestATableThatMissesATombstoneReloads(t *testing.T) {
	t.Parallel()
	for name, remove := range tombstoneRemovers {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := arustest.Start(t)
			client, proxy := broker.Client(), startProxy(t, broker.Addr())
			createCompacted(t, client, 1, 0)
			put(t, client, 0, "gone=1", "same=1")
			table, changes := caughtUpTable(t, newClient(t, proxy.addr()))

			proxy.refusing.Store(true)
			proxy.cut()
			put(t, client, 0, "gone", "same=1")
			remove(t, client, 2)
			proxy.refusing.Store(false)
			awaitEntries(t, table, "same=1")

			put(t, client, 0, "later=1")
			wantEqual(t, changes.await(t, 4)[2:], "gone", "later=1")
		})
	}
}

func TestATableFollowsThroughTheLossOfEachBroker(t *testing.T) {
	t.Parallel()
	cluster := arustest.StartCluster(t, 3)
	client := cluster.Client()
	createCompacted(t, client, 1, time.Hour)
	_, changes := caughtUpTable(t, client)
	for i, broker := range cluster.Brokers {
		broker.Stop()
		put(t, client, 0, fmt.Sprint("a=", i), "a")
		changes.await(t, 2*(i+1))
		broker.Restart()
		broker.AwaitReady()
	}
	wantEqual(t, changes.all(), "a=0", "a", "a=1", "a", "a=2", "a")
}

func TestATableStopsIfItsTopicIsMadeAgain(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client, proxy := broker.Client(), startProxy(t, broker.Addr())
	createCompacted(t, client, 1, time.Hour)
	put(t, client, 0, "a=1")
	away, _ := caughtUpTable(t, newClient(t, proxy.addr()))
	present, _ := caughtUpTable(t, client)

	proxy.refusing.Store(true)
	proxy.cut()
	check(t, client.Admin().DeleteTopic(bounded(t), "t"))
	createCompacted(t, client, 1, time.Hour)
	put(t, client, 0, "b=1", "c=1")
	proxy.refusing.Store(false)
	for _, table := range []*arus.Table{away, present} {
		await(t, table.Done())
		wantError(t, table.Err(), arus.ErrTopicNotFound, false)
		wantEqual(t, entriesOf(table), "a=1")
	}
}

func TestATableStopsAtItsLimit(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createCompacted(t, client, 1, time.Hour)
	twoKeys := arus.TableConfig{MaxBytes: 2 * (128 + 2)}
	put(t, client, 0, "a=1", "b=1", "a=2", "b", "c=1")
	table := newTable(t, client, twoKeys)
	check(t, table.AwaitCaughtUp(bounded(t)))

	put(t, client, 0, "a=3", "c", "d=1", "e=1")
	await(t, table.Done())
	wantError(t, table.Err(), arus.ErrLimitExceeded, false)
	wantEqual(t, entriesOf(table), "a=3", "d=1")
	wantError(t, newTable(t, client, twoKeys).AwaitCaughtUp(bounded(t)), arus.ErrLimitExceeded, false)
}

func TestAwaitCaughtUpEndsWithItsContextOrTheClient(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client := newClient(t, broker.Addr())
	createCompacted(t, client, 1, time.Hour)
	put(t, client, 0, "a=1", "b=1")
	g := newGate()
	table := newTable(t, client, arus.TableConfig{OnChange: func(string, []byte) {
		g.reached <- struct{}{}
		<-g.opened
	}})
	await(t, g.reached)
	wantError(t, table.AwaitCaughtUp(within(t, 0)), context.DeadlineExceeded, false)

	check(t, client.Close())
	g.open()
	wantError(t, table.AwaitCaughtUp(bounded(t)), arus.ErrClosed, false)
	wantError(t, table.Err(), arus.ErrClosed, false)
}
