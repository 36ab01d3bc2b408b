package tests

import (
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func TestClusterGrowsFromALoneBrokerThatThenLeaves(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 3)
	founder := c.nodes[0]
	founder.Start()
	founder.run("topic", "create", "old")
	founder.produce(numbers(0, 100), "old")
	equal(t, "the first half", founder.run("consume", "old", "--group", "g", "--max", "50"), numbers(0, 50))
	w := c.startWorkload(load{})

	founder.Terminate()
	founder.boot()
	w.flows()
	for _, n := range c.others(founder) {
		n.boot()
	}
	c.awaitHealthy()
	c.awaitCopied("old")
	c.await("each broker leads one of the topic's three partitions", func() error {
		leaders := map[uint64]bool{}
		for _, p := range c.awaitBalanced(loadTopic) {
			leaders[p.GetLeader()] = true
		}
		return unless(len(leaders) == 3, "the leaders are %v", leaders)
	})
	w.flows()

	demand(t, c.nodes[1].admin.RemoveBroker, &arusv1.RemoveBrokerRequest{NodeId: founder.id})
	founder.Succeeds()
	c.forget(founder)
	c.awaitHealthy()
	equal(t, "the second half", c.anyLive().run("consume", "--group", "g"), numbers(50, 100))
	w.verify()
}

func TestClusterAdmitsOnlyPeersWithItsSecret(t *testing.T) {
	t.Parallel()
	withSecret := func(secret string) []string {
		file := filepath.Join(t.TempDir(), "secret")
		check(t, os.WriteFile(file, []byte(secret), 0o600))
		return []string{"--peer-secret-file", file}
	}
	right := withSecret("the one that all three share")
	c := planCluster(t, 3)
	for _, n := range c.nodes {
		n.boot(right...)
	}
	c.awaitHealthy()
	w := c.startWorkload(load{through: c.nodes[:2]})

	outsider := c.nodes[2]
	outsider.Terminate()
	before, err := outsider.onDisk(loadTopic, 0)
	check(t, err)
	for _, flags := range [][]string{withSecret("one that is not the cluster's"), nil} {
		outsider.boot(flags...)
		outsider.Await(&outsider.Stderr, `level=(WARN|ERROR) .*secret`)
		w.flows()
		c.awaitDown(outsider)
		equal(t, "/readyz", outsider.probe("/readyz"), http.StatusServiceUnavailable)
		outsider.Terminate()
		after, err := outsider.onDisk(loadTopic, 0)
		check(t, err)
		equal(t, "it has no new record", slices.Equal(before, after), true)
	}
	outsider.boot(right...)
	w.verify()
}
