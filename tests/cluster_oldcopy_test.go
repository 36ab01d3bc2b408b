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
	check(n.t, os.CopyFS(backup, os.DirFS(n.dir)))
	return func() {
		n.t.Helper()
		check(n.t, os.RemoveAll(n.dir))
		check(n.t, os.CopyFS(n.dir, os.DirFS(backup)))
	}
}

// An old copy that voted would make a majority with a broker that missed the same records.
func TestClusterGivesAnOldCopyNoVoteAndRebuildsIt(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	whole, restored, behind := c.nodes[0], c.nodes[1], c.nodes[2]
	c.createTopic("t", nil)
	restored.terminate()
	putBack := restored.copyFolder()
	restored.boot()
	c.awaitHealthy()

	behind.kill()
	whole.produce(numbers(0, 1000), "t")
	whole.kill()
	restored.kill()
	putBack()
	restored.boot()
	behind.boot()
	kept := restored.await(&restored.stderr, `level=ERROR msg="the data folder was an old copy.* copy=(\S+)`)[1]
	restored.await(&restored.stderr, "waiting to found or join a cluster")

	whole.boot()
	c.awaitHealthy()
	whole.kill()
	equal(t, "the records, with the rebuilt broker in the majority", restored.run("consume", "t"), numbers(0, 1000))
	contains(t, offline(t, "inspect", kept).succeeds(), "t-0")
}

func TestClusterIsRestoredFromOneBackupOfAllItsFolders(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.createTopic("t", nil)
	c.witness().produce("before\n", "t")
	var putBacks []func()
	for _, n := range c.nodes {
		n.kill()
	}
	for _, n := range c.nodes {
		putBacks = append(putBacks, n.copyFolder())
	}
	for _, n := range c.nodes {
		n.boot()
	}
	c.awaitHealthy()
	c.witness().produce("after\n", "t")

	for i, n := range c.nodes {
		n.kill()
		putBacks[i]()
	}
	for _, n := range c.nodes {
		n.boot()
	}
	c.awaitHealthy()
	equal(t, "the records", c.witness().run("consume", "t"), "before\n")
	for _, n := range c.nodes {
		copies, err := filepath.Glob(filepath.Join(n.dir, "old-copy*"))
		check(t, err)
		equal(t, "folders that were set aside", len(copies), 0)
	}
}

func TestRepairLeavesAReplicaToItsPeers(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	c.createSealedTopic("t")
	n := c.nodes[0]
	n.terminate()
	n.flipSealed("t", doomedValue)
	for _, dir := range []string{n.dir, filepath.Join(n.dir, "t-0")} {
		offline(t, "repair", dir, "--yes").fails("other brokers have a copy", "start the broker", "--last-copy")
	}
	offline(t, "repair", n.dir).fails("other brokers have a copy") // It asks nothing first.

	lastCopy := t.TempDir()
	check(t, os.CopyFS(lastCopy, os.DirFS(n.dir)))
	contains(t, offline(t, "repair", lastCopy, "--yes", "--last-copy").succeeds(), "repaired")

	n.boot()
	c.await("the replica is rebuilt", func() error { return n.holds("t", 0, doomedValue) })
}
