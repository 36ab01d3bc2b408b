package server_test

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/stored"
)

// valuesHere returns the values that this broker's own reads give in a topic's first partition, with no call to its leader.
func (b *broker) valuesHere(topicID string) string {
	p := must(b.server.Node().Partition(b.ctx, topicID, 0))(b.t)
	var values []string
	for from := p.KnownBounds().Start; ; {
		run, _, err := p.Read(b.ctx, nil, from, 1<<20)
		if err != nil || len(run) == 0 {
			return strings.Join(values, " ")
		}
		for item, err := range batch.Items(run, from) {
			must(0, err)(b.t)
			values = append(values, string(item.Decode().Value))
		}
		from = batch.End(run)
	}
}

func TestASnapshotCarriesOpenAndAbortedTransactions(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	topic := brokers[0].topic("t", 1)
	leader, followers := byRole(brokers, "t")
	away := followers[0]
	away.crash()
	var aborted *arusv1.Transaction
	leader.eventually("a producer was opened", func() bool {
		opened, _ := leader.OpenProducer(leader.ctx, &arusv1.OpenProducerRequest{Name: "aborted"})
		aborted = opened.GetTransaction()
		return aborted != nil
	})
	kept, dropped := leader.begin("kept"), leader.begin("dropped")
	leader.enqueue("t", 0, "secret1")
	leader.sendIn(aborted, "t", 0, "x")
	leader.sendIn(kept, "t", 0, "k")
	leader.sendIn(dropped, "t", 0, "y")
	leader.abortAll(aborted)
	leader.erase("t", "secret", false) // The rewrite makes all of that history, which only a snapshot can carry.

	back := away.restartOn(away.disk)
	leader.eventually("the replica was in sync", func() bool { return len(leader.partition("t", 0).GetInSync()) == 3 })
	equal(t, "the records while two are open", back.valuesHere(topic.GetId()), "")
	leader.commitAll(kept)
	leader.abortAll(dropped)
	back.eventually("its replica had the markers", func() bool {
		end, _ := back.server.Node().EndHere(topic.GetId(), 0)
		return end == 4
	})
	equal(t, "the records", back.valuesHere(topic.GetId()), "k")
}

func TestManyInterleavedTransactionsAreToldApartAfterAPowerCut(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	long, short := b.begin("long"), b.begin("short")
	var want []string
	for i := range 150 { // There are more aborted ranges than are read at once, and the long one ends after all of them.
		b.sendIn(long, "t", 0, "x")
		b.sendIn(short, "t", 0, fmt.Sprint(i))
		if i%3 == 0 {
			short, want = b.commitAll(short), append(want, fmt.Sprint(i))
		} else {
			short = b.abortAll(short)
		}
	}
	b.abortAll(long)
	b = b.afterPowerCut()
	b.awaitValues("t", 0, strings.Join(want, " "))
	one := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: at(4), MaxBytes: 1}))(t)
	equal(t, "the first record of small reads", valuesOf(one.GetBatches()), []string{"3"})
}

func TestATransactionThatItsCoordinatorDoesNotKnowIsAborted(t *testing.T) {
	t.Parallel()
	b := start(t)
	p := must(b.server.Node().Partition(b.ctx, b.topic("t", 1).GetId(), 0))(t)
	appended := make(chan error, 1)
	orphan := &arusv1.Transaction{Producer: "lost", Epoch: 9, Number: 1}
	p.Append(cluster.Write{Frame: batch.New(batch.Header{}, batch.Record{Value: []byte("x")}), Transaction: orphan}, func(_ cluster.Stored, err error) { appended <- err })
	must(0, <-appended)(t)
	b.put("t", 0, "behind")
	b.awaitValues("t", 0, "behind")
}

func TestAnAbortedRecordReplacesNoValueInACompactedTopic(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", compacted(time.Hour))
	b.change("a=1", "b=1", "c=1")
	aborted, open := b.begin("aborted"), b.begin("open")
	must(0, b.trySendIn(aborted, "t", 0, changes("a=uncommitted", "b")))(t)
	committed := b.abortAll(aborted)
	must(0, b.trySendIn(committed, "t", 0, changes("c=2")))(t)
	b.commitAll(committed)
	must(0, b.trySendIn(open, "t", 0, changes("a=3")))(t)
	b.change("b=4")

	equal(t, "how far", b.compact()[0].GetCompactedOffset(), 6)
	b = b.afterPowerCut()
	b.awaitChangelog("0:a=1 1:b=1 5:c=2")
	b.abortAll(open) // Its batch is in a rewritten segment by now.
	b.expectChangelog("0:a=1 1:b=1 5:c=2 7:b=4")
	b.compact()
	b.expectChangelog("0:a=1 5:c=2 7:b=4")
	equal(t, "an aborted range is left", b.hasAbortedRange(), false)
}

func TestAnErasureReachesOpenTransactions(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	open := b.begin("p")
	must(0, b.trySendIn(open, "t", 0, changes("secret=x", "kept=y")))(t)
	b.erase("t", "secret", false)
	equal(t, "the files with the key", b.filesWith("secret"), nil)
	b.commitAll(open)
	b.expectChangelog("1:kept=y")
}

func TestAHoleThatSpansTheStableOffsetIsNoGap(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.change("first=1")
	b.change("secret=1")
	open := b.begin("p")
	must(0, b.trySendIn(open, "t", 0, changes("secret=2")))(t)
	must(0, b.trySendIn(open, "t", 0, changes("last=1")))(t)
	b.erase("t", "secret", false)
	s := b.open(reading(&arusv1.Source{Topic: "t"}))
	s.take(1)
	s.awaitPosition(2)
	b.commitAll(open)
	s.take(1)
	s.expectNoGap()
}

// A follower that copies the log can read trimmed records until it has applied the trim, so it needs their aborted ranges.
func TestAnAbortedRangeStaysUntilItsRecordsHaveLeftTheFiles(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	open := b.begin("p")
	b.sendIn(open, "t", 0, "x")
	b.abortAll(open)
	b.put("t", 0, "a", "b")
	must(b.TrimTopic(b.ctx, &arusv1.TrimTopicRequest{Name: "t", Before: at(2)}))(t)
	equal(t, "the range is kept while its segment is", b.hasAbortedRange(), true)
	must(b.TrimTopic(b.ctx, &arusv1.TrimTopicRequest{Name: "t", Before: theEnd}))(t)
	equal(t, "the range is kept afterwards", b.hasAbortedRange(), false)
}

func (b *broker) hasAbortedRange() bool {
	all := must(stored.Dump(b.server.Node().State(), stored.Key("raft")))(b.t)
	return slices.ContainsFunc(all, func(c *stored.Change) bool { return bytes.Contains(c.GetKey(), []byte("aborted")) })
}
