package tests

import (
	"os"
	"path/filepath"
	"testing"
)

// copyFolder returns a function that puts back the stopped broker's folder as it is now.
func (n *node) copyFolder() (putBack func()) {
	n.t.Helper()
	backup := n.t.TempDir()
	check(n.t, os.CopyFS(backup, os.DirFS(n.Dir)))
	return func() {
		n.t.Helper()
		check(n.t, os.RemoveAll(n.Dir))
		check(n.t, os.CopyFS(n.Dir, os.DirFS(backup)))
	}
}

// An old copy that voted would make a majority with a broker that missed the same records.
func TestClusterGivesAnOldCopyNoVoteAndRebuildsIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	whole, restored, behind := c.nodes[0], c.nodes[1], c.nodes[2]
	c.createTopic("t", nil)
	restored.Terminate()
	putBack := restored.copyFolder()
	restored.boot()
	c.awaitHealthy()

	behind.Kill()
	whole.produce(numbers(0, 1000), "t")
	whole.Kill()
	restored.Kill()
	putBack()
	restored.boot()
	behind.boot()
	kept := restored.Await(&restored.Stderr, `level=ERROR msg="the data folder was an old copy.* copy=(\S+)`)[1]
	restored.Await(&restored.Stderr, "waiting to found or join a cluster")

	whole.boot()
	c.awaitHealthy()
	whole.Kill()
	equal(t, "the records, with the rebuilt broker in the majority", restored.run("consume", "t"), numbers(0, 1000))
	contains(t, offline(t, "inspect", kept).Succeeds(), "t-0")
}

func TestClusterIsRestoredFromOneBackupOfAllItsFolders(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.createTopic("t", nil)
	c.anyLive().produce("before\n", "t")
	var putBacks []func()
	for _, n := range c.nodes {
		n.Kill()
	}
	for _, n := range c.nodes {
		putBacks = append(putBacks, n.copyFolder())
	}
	for _, n := range c.nodes {
		n.boot()
	}
	c.awaitHealthy()
	c.anyLive().produce("after\n", "t")

	for i, n := range c.nodes {
		n.Kill()
		putBacks[i]()
	}
	for _, n := range c.nodes {
		n.boot()
	}
	c.awaitHealthy()
	equal(t, "the records", c.anyLive().run("consume", "t"), "before\n")
	for _, n := range c.nodes {
		copies, err := filepath.Glob(filepath.Join(n.Dir, "old-copy*"))
		check(t, err)
		equal(t, "folders that were set aside", len(copies), 0)
	}
}

func TestRepairLeavesAReplicaToItsPeers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.createSealedTopic("t")
	n := c.nodes[0]
	n.Terminate()
	n.flipSealed("t", doomedValue)
	for _, dir := range []string{n.Dir, filepath.Join(n.Dir, "t-0")} {
		offline(t, "repair", dir, "--yes").Fails("other brokers have a copy", "start the broker", "--last-copy")
	}
	offline(t, "repair", n.Dir).Fails("other brokers have a copy") // It asks for no confirmation.

	lastCopy := t.TempDir()
	check(t, os.CopyFS(lastCopy, os.DirFS(n.Dir)))
	contains(t, offline(t, "repair", lastCopy, "--yes", "--last-copy").Succeeds(), "repaired")

	n.boot()
	c.await("the replica is rebuilt", func() error { return n.holds("t", 0, doomedValue) })
}
