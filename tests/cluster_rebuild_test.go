package tests

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// segmentFiller is a line that fills a segment of 4 KiB.
var segmentFiller = strings.Repeat("x", 5000) + "\n"

func TestClusterRebuildsAnEmptiedFolder(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.createTopic("idle", nil)
	c.anyLive().produce(numbers(0, 100), "idle")
	w := c.startWorkload(load{})
	victim := c.leader("idle")
	victim.loseDisk()
	victim.boot()
	c.awaitHealthy()

	// With another broker down, nothing works unless the rebuilt one votes everywhere.
	other := c.others(victim)[0]
	other.Kill()
	w.flows()
	victim.produce("100\n", "idle")
	equal(t, "the idle topic", victim.run("consume", "idle"), numbers(0, 101))
	other.boot()
	w.verify()
}

// loseDisk kills the broker and empties its folder.
func (n *node) loseDisk() {
	n.t.Helper()
	n.Kill()
	check(n.t, os.RemoveAll(n.Dir))
	check(n.t, os.Mkdir(n.Dir, 0o700))
}

// An empty broker that voted would make a majority with one that missed acknowledged records.
func TestClusterGivesAnEmptiedFolderNoVote(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	w := c.startWorkload(load{stalls: true})
	stale, emptied, upToDate := c.nodes[0], c.nodes[1], c.nodes[2]
	stale.Kill()
	w.flows()
	upToDate.Kill()
	emptied.loseDisk()
	emptied.boot()
	stale.boot()

	emptied.Await(&emptied.Stderr, "waiting to found or join a cluster.*it needs 2 of its 3 replicas")
	for _, n := range []*node{stale, emptied} {
		if response, err := ask(t, n.api.Publish, &arusv1.PublishRequest{Topic: loadTopic, Batch: batchOf("usurper")}); err == nil {
			t.Fatalf("broker %d stored a record while the only whole replica was down: %v", n.id, response)
		}
	}
	upToDate.boot()
	w.verify()
}

// doomedValue is that of a record in the first, sealed segment of what createSealedTopic makes.
const doomedValue = "doomed"

var sealedBatches = []string{"before\n", doomedValue + "\n", segmentFiller, segmentFiller}

func (c *cluster) createSealedTopic(name string) {
	c.t.Helper()
	c.createTopic(name, &arusv1.TopicConfig{SegmentBytes: new(int64(4096))})
	for _, lines := range sealedBatches {
		c.anyLive().produce(lines, name)
	}
	c.awaitCopied(name)
}

func TestClusterMendsAFlippedByte(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	w := c.startWorkload(load{})
	c.createSealedTopic("on-follower")
	c.createSealedTopic("on-leader")

	// Nobody reads the follower's copy, so only the check at start-up can find the damage.
	follower := c.others(c.node(c.awaitBalanced("on-follower")[0].GetLeader()))[0]
	follower.Terminate()
	follower.flipSealed("on-follower", doomedValue)
	follower.boot()
	c.await("the follower is mended", func() error { return follower.holds("on-follower", 0, doomedValue) })
	c.awaitHealthy()

	leader := c.node(c.awaitBalanced("on-leader")[0].GetLeader())
	leader.flipSealed("on-leader", doomedValue)
	equal(t, "what the damaged leader serves", leader.run("consume", "on-leader"), strings.Join(sealedBatches, ""))
	leader.produce("after\n", "on-leader")
	c.await("the leader is mended", func() error { return leader.holds("on-leader", 0, doomedValue) })
	w.verify()
}

// A rebuild reads old segments, so that is just when their damage comes to light.
func TestClusterRebuildsAnEmptiedFolderWhoseLeaderIsDamaged(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	w := c.startWorkload(load{})
	c.createSealedTopic("t")
	leader := c.node(c.awaitBalanced("t")[0].GetLeader())
	emptied := c.others(leader)[0]
	emptied.loseDisk()
	leader.flipSealed("t", doomedValue)
	emptied.boot()
	for _, n := range []*node{emptied, leader} {
		c.await("both have the record", func() error { return n.holds("t", 0, doomedValue) })
	}
	w.verify()
}

// flipSealed flips a bit of text in a topic's first segment, in place, as a failing disk would.
func (n *node) flipSealed(topic, text string) {
	n.t.Helper()
	segments, err := filepath.Glob(filepath.Join(n.folderOf(topic, 0), "*.log"))
	check(n.t, err)
	equal(n.t, "the first segment is sealed", len(segments) > 1, true)
	data, err := os.ReadFile(segments[0])
	check(n.t, err)
	at := bytes.Index(data, []byte(text))
	check(n.t, os.Chmod(segments[0], 0o600))
	file, err := os.OpenFile(segments[0], os.O_WRONLY, 0)
	check(n.t, err)
	_, err = file.WriteAt([]byte{data[at] ^ 1}, int64(at))
	check(n.t, errors.Join(err, file.Close()))
}

func TestClusterCatchesUpABrokerThatWasDownPastRetention(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.createTopic("short", &arusv1.TopicConfig{SegmentBytes: new(int64(4096)), RetentionBytes: new(int64(12 << 10))})
	c.anyLive().produce("early\n", "short")
	w := c.startWorkload(load{})
	victim := c.node(c.awaitBalanced("short")[0].GetLeader()) // As the preferred leader, it will lead again.
	victim.Kill()
	w.flows()

	numbered := func(n *node, sequence uint64) *arusv1.Stored {
		t.Helper()
		records := batchOf("numbered")
		records.ProducerId, records.Sequence = 7, sequence
		request := &arusv1.PublishRequest{Topic: "short", Partition: new(int32(0)), Batch: records}
		return demand(t, n.api.Publish, request).GetOutcomes()[0].GetStored()
	}
	c.awaitPartitions("short", "has another leader", func(p *arusv1.PartitionStatus) bool { return p.GetLeader() != victim.id })
	first := numbered(c.anyLive(), 0)
	for range 6 {
		c.anyLive().produce(segmentFiller, "short")
	}
	c.awaitPartitions("short", "has lost the numbered batch", func(p *arusv1.PartitionStatus) bool {
		return p.GetStartOffset() > first.GetBaseOffset()
	})
	// From here on the log's start holds still, so that replicas can be compared.
	demand(t, c.anyLive().admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: "short", Config: &arusv1.TopicConfig{RetentionBytes: new(int64(0))}})

	victim.boot()
	c.awaitHealthy()
	end := c.awaitBalanced("short")[0].GetEndOffset()
	repeat := numbered(victim, 0)
	equal(t, "the leader", repeat.GetLeader(), victim.id)
	equal(t, "the repeat is known for one", repeat.GetDuplicate(), true)
	equal(t, "the repeat's offset", repeat.GetBaseOffset(), first.GetBaseOffset())
	equal(t, "the next batch's offset", numbered(victim, 1).GetBaseOffset(), end)
	w.verify()
}

func TestClusterTopicMadeAgainInheritsNothingFromABrokerThatWasDown(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	w := c.startWorkload(load{})
	victim, b := c.nodes[2], c.nodes[0]
	b.run("topic", "create", "again", "--partitions", "2")
	b.produce(numbers(0, 10), "again", "--partition", "0")
	b.produce("old\n", "again", "--partition", "1")
	b.run("consume", "again", "--group", "g")
	c.awaitCopied("again")
	victim.Kill()
	w.flows()
	c.controller()

	b.run("topic", "delete", "again", "--yes")
	b.run("topic", "create", "again")
	b.produce("new\n", "again")
	victim.boot()
	victim.awaitReady()
	equal(t, "what a reader gets", victim.run("consume", "again"), "new\n")
	equal(t, "what the old group gets", victim.run("consume", "again", "--group", "g"), "new\n")
	c.await("the old topic's other partition is deleted", func() error { return victim.lacks("again", 1) })
	w.verify()
}

// lacks returns an error if the broker has a folder for a partition.
func (n *node) lacks(topic string, partition int32) error {
	_, err := os.Stat(n.folderOf(topic, partition))
	return unless(errors.Is(err, fs.ErrNotExist), "broker %d has %s-%d", n.id, topic, partition)
}
