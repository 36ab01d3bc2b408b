package server_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/vfs"
)

func (b *broker) erase(topic, key string, dryRun bool) *arusv1.EraseKeyResponse {
	b.t.Helper()
	return must(b.EraseKey(b.ctx, &arusv1.EraseKeyRequest{Name: topic, KeyForm: &arusv1.EraseKeyRequest_Key{Key: key}, DryRun: dryRun}))(b.t)
}

// filesWith returns the logs' and the journal's files that have some text, now or as a power cut would leave them.
func (b *broker) filesWith(text string) []string {
	dir := b.server.Config.DataDir
	return slices.Compact(slices.Sorted(slices.Values(append(search(b.t, b.disk, dir, text), search(b.t, b.disk.CutPower(), dir, text)...))))
}

// search returns the files at or under name that have some text. It passes over those that are deleted meanwhile.
func search(t *testing.T, disk *simdisk.Disk, name, text string) (found []string) {
	info, err := disk.Stat(name)
	var children []string
	var contents []byte
	switch {
	case err != nil:
	case info.Dir:
		children, err = disk.List(name)
	default:
		contents, err = vfs.ReadFile(disk, name, math.MaxInt32)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
	if bytes.Contains(contents, []byte(text)) {
		return []string{name}
	}
	for _, child := range children {
		found = append(found, search(t, disk, path.Join(name, child), text)...)
	}
	return found
}

// useJournal writes to two partitions at once until the broker has begun to use its journal, which it then goes on doing.
func (b *broker) useJournal() {
	b.topic("journaled", 8)
	b.eventually("the journal was in use", func() bool {
		must(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "journaled", Batch: jobs("a1", "b1", "c1", "d1", "e1", "f1")}))(b.t)
		return second(b.disk.Stat(path.Join(b.server.Config.DataDir, "journal"))) == nil
	})
}

func (b *broker) giveUpOn(topic string, offset int64) {
	b.t.Helper()
	must(b.RejectRecord(b.ctx, &arusv1.RejectRecordRequest{Group: "q", Topic: topic, Offset: &offset}))(b.t)
}

func TestAnErasureLeavesNoCopyInAnyFile(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.useJournal()
	b.topic("t", 2)
	b.bound("q", queueMode, whole("t"))
	b.enqueue("t", 0, "kept1", "secret1", "secret2", "secret3")
	b.enqueue("t", 1, "secret4")
	for offset := range int64(4) {
		b.giveUpOn("t", offset)
	}
	// One dead letter is redriven, one is purged, and one is still listed. The first stays, so no trim wipes the journal meanwhile.
	must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "q", Offsets: []int64{1}}))(t)
	must(b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: "q", Offsets: []int64{2}}))(t)
	b.enqueue("t", 0, "secret5")
	if found := b.filesWith("secret"); len(found) < 5 {
		t.Fatalf("the records are only in %v", found)
	}

	refused(t, second(b.EraseKey(b.ctx, &arusv1.EraseKeyRequest{Name: "t"})), errs.InvalidRequest)
	preview := b.erase("t", "secret", true)
	equal(t, "the preview's records and copies", []int64{preview.GetRecords(), preview.GetCopies()}, []int64{5, 4})
	equal(t, "the records after the preview", len(must(b.values("t", 0))(t)), 5)
	equal(t, "the erased records", b.erase("t", "secret", false).GetRecords(), 5)
	equal(t, "the files that have the key", b.filesWith("secret"), nil)
	equal(t, "the dead letters", fmt.Sprint(len(b.deadLetters("q")), b.group("q").GetSummary().GetDeadLetters()), "1 1")

	b.enqueue("t", 0, "secret6")
	b = b.afterPowerCut()
	b.expectChangelog("0:kept=kept1 5:secret=secret6")
	w := b.joined(worker("w", 10, "t"))
	w.must(ack(w.expectOne("secret6")))
	b.awaitLag("q", 0)
	w.expectNoGap()
}

func TestAnErasureFindsTrimmedRecordsThatAreStillInAFile(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.change("secret=1", "kept=1")
	b.trimTopic(at(1), false)
	equal(t, "the files that have the key", len(b.filesWith("secret")) > 0, true)
	equal(t, "the records that can be read", b.erase("t", "secret", false).GetRecords(), 0)
	equal(t, "the files that still have the key", b.filesWith("secret"), nil)
	b.expectChangelog("1:kept=1")
}

func TestAQueueGetsNoRecordThatWasErasedAfterItWasRead(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("secret1", "secret2", "kept1")
	w := b.joined(worker("w", 10, "t"))
	held := w.expect("secret1", "kept1")
	b.erase("t", "secret", false)
	w.must(discard(held[0]))
	w.must(ack(held[1]))
	b.awaitLag("q", 0)
	w.gotNothing("after the erasure")
	w.expectNoGap()
	equal(t, "the files that have the key", b.filesWith("secret"), nil)
}

func TestAnErasureLeavesOtherTopicsDeadLettersAlone(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.topic("other", 1)
	b.bound("q", queueMode, whole("t"), whole("other"))
	for _, topic := range []string{"t", "other"} {
		b.enqueue(topic, 0, "secret1")
		b.giveUpOn(topic, 0)
	}
	b.erase("t", "secret", false)
	equal(t, "the dead letters", fmt.Sprint(len(b.deadLetters("q")), b.deadLetters("q")[0].GetSourceTopic()), "1other")

	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "other"}))(t)
	equal(t, "the records erased from the group's own topic", b.erase("_dlq.q", "secret", false).GetRecords(), 1)
	equal(t, "the files that have the key", b.filesWith("secret"), nil)
	equal(t, "the dead letters", b.group("q").GetSummary().GetDeadLetters(), 0)
}

func TestABrokerThatWasDownServesNoErasedRecord(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	brokers[0].change("secret=1", "kept=1")
	leader, followers := byRole(brokers, "t")
	away := followers[0]
	away.awaitChangelog("0:secret=1 1:kept=1")
	away.eventually("it had stored the records", func() bool { return len(away.filesWith("secret")) > 0 })
	away.crash()
	var reply *arusv1.EraseKeyResponse
	leader.eventually("the key was erased", func() bool { // The broker may have been the coordinator or the controller.
		reply, _ = leader.EraseKey(leader.ctx, &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "secret"}})
		return reply != nil
	})
	equal(t, "the brokers that are down", reply.GetBrokersDown(), []uint64{away.server.Config.NodeID})
	equal(t, "the files of the others that have the key", append(leader.filesWith("secret"), followers[1].filesWith("secret")...), nil)

	// It has room to follow the catalog, and none to copy the partition.
	away.disk.SetFree(200 << 20)
	back := away.restartOn(away.disk)
	var words []string
	back.eventually("it served the topic", func() bool {
		var err error
		words, err = back.changelog()
		return err == nil
	})
	equal(t, "what it served", words, []string{"1:kept=1"})
	equal(t, "it still has the record", len(back.filesWith("secret")) > 0, true)
	away.disk.SetFree(1 << 40)
	back.eventually("it had erased the record", func() bool { return len(back.filesWith("secret")) == 0 })
}

func TestALoneReplicaThatWentDownInMidErasureErasesBeforeItServes(t *testing.T) {
	t.Parallel()
	brokers, gates := testbroker.StartGatedCluster(t, 3, Config{})
	coordinator := must(connectTo(t, brokers[0]).DescribeCluster(t.Context(), &arusv1.DescribeClusterRequest{}))(t).GetCoordinator()
	b, away := connectTo(t, brokers[coordinator-1]), brokers[coordinator%3]
	b.topicWith("t", &arusv1.TopicConfig{Partitions: new(int32(3)), Replicas: new(int32(1))})
	index := int32(slices.IndexFunc([]int{0, 1, 2}, func(i int) bool { return b.partition("t", i).GetLeader() == away.Config.NodeID }))
	must(b.publish("t", index, changes("secret=1", "kept=1")))(t)

	gate := gates[coordinator%3]
	gate.Closed.Store(true)
	var reply *arusv1.EraseKeyResponse
	erased := make(chan error, 1)
	go func() {
		var err error
		reply, err = b.EraseKey(b.ctx, &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "secret"}})
		erased <- err
	}()
	b.eventually("the replica was erasing", func() bool { return gate.Attempts.Load() > 1 })
	away.Stop()
	must(0, <-erased)(t)
	equal(t, "the brokers that are down", reply.GetBrokersDown(), []uint64{away.Config.NodeID})

	away.Start()
	away.AwaitReady()
	b.eventually("the replica led again", func() bool { return b.partition("t", int(index)).GetLeader() != 0 })
	fetch := &arusv1.FetchRequest{Topic: "t", Partition: index}
	impatient, cancel := context.WithTimeout(b.ctx, 300*time.Millisecond) // A broker tries for seconds before it refuses a fetch.
	defer cancel()
	if early, err := b.Fetch(impatient, fetch); err == nil {
		t.Fatalf("before it had erased the key, it served %v", changesIn(early.GetBatches()))
	}
	gate.Closed.Store(false)
	var fetched *arusv1.FetchResponse
	b.eventually("it served the partition", func() bool {
		fetched, _ = b.Fetch(b.ctx, fetch)
		return fetched != nil
	})
	equal(t, "what it served", changesIn(fetched.GetBatches()), []string{"1:kept=1"})
}

func TestAFollowerThatMissesAnErasureClearsItsJournalWithTheSnapshot(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	leader, followers := byRole(brokers, "t")
	behind := followers[0]
	behind.useJournal()
	leader.change("secret=1")
	behind.eventually("its segment and its journal had the record", func() bool { return len(behind.filesWith("secret")) == 2 })
	behind.disk.SetFree(200 << 20) // It takes no more records.
	leader.eventually("it was known to be full", func() bool {
		return leader.server.Node().Network.State(behind.server.Config.NodeID).Full
	})
	leader.change("kept=1")
	refused(t, second(leader.EraseKey(leader.ctx, &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "secret"}})), errs.DiskFull)
	behind.disk.SetFree(1 << 40)
	behind.eventually("it had erased the record", func() bool { return len(behind.filesWith("secret")) == 0 })
}

func TestDeletingATopicOrPurgingDeadLettersClearsTheJournal(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.useJournal()
	b.withQueue("secret1")
	b.giveUpOn("t", 0)
	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	letters := path.Join(b.server.Config.DataDir, "_dlq.q-0", "00000000000000000000.log")
	equal(t, "the files that have the record", b.filesWith("secret"), []string{letters})

	b.topic("t", 1)
	b.enqueue("t", 0, "x1")
	b.giveUpOn("t", 0)
	must(b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: "q", All: true}))(t)
	b.eventually("no file had a dead letter", func() bool { return len(b.filesWith("arus-source-topic")) == 0 })
}

func TestAnErasureRemovesTheErrorsThatQuoteItsRecords(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	coordinator := brokers[0].cluster().GetCoordinator()
	b, away := brokers[coordinator-1], brokers[coordinator%3]
	b.withQueue("secret1", "kept1", "secret2")
	failWith := func(epoch uint64, offset int64, text string, reject bool) *arusv1.Command {
		return &arusv1.Command{Kind: &arusv1.Command_Fail{Fail: &arusv1.Fail{Epoch: epoch, Offset: offset, Error: text, Reject: reject, Delay: anHour}}}
	}
	w := b.joined(worker("w", 10))
	epoch := w.expect("secret1", "kept1")[0].delivery.GetEpoch()
	w.must(failWith(epoch, 0, "gave up on secret1", true))
	w.must(failWith(epoch, 1, "kept1 is late", false))
	w.expectOne("secret2")
	w.must(failWith(epoch, 2, "secret2 is late", false))
	s := b.join(member("stream", "m", "t"))
	s.must(failWith(s.delivery().GetEpoch(), 0, "secret1 is odd", false))
	away.eventually("it had the errors", func() bool { return len(away.filesWith("secret1 is odd")) > 0 })
	for _, each := range brokers { // Pebble then has them in a table too.
		must(0, each.server.Node().State().(*pebble.DB).Flush())(t)
	}
	away.crash()

	b.eventually("the key was erased", func() bool {
		return second(b.EraseKey(b.ctx, &arusv1.EraseKeyRequest{Name: "t", KeyForm: &arusv1.EraseKeyRequest_Key{Key: "secret"}})) == nil
	})
	equal(t, "the files of the coordinator", b.allFilesWith("secret"), nil)
	equal(t, "the files of the other broker", brokers[(coordinator+1)%3].allFilesWith("secret"), nil)
	equal(t, "the stream group's error", b.group("stream").GetPartitions()[0].GetLastError(), "the error was erased with its record")
	equal(t, "another key's error", b.group("q").GetPartitions()[0].GetBlocker().GetLastError(), "kept1 is late")
	back := away.restartOn(away.disk)
	back.eventually("the broker that was down had no copy", func() bool { return len(back.allFilesWith("secret")) == 0 })
}
