package tests

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// An upgrade is a cluster on its way from release 1 to the source under test. It carries
// two loads: one from the current Go client, and one from that of release 1.
type upgrade struct {
	*cluster
	old      release
	workload *workload
	jobs     *jobLoad
}

func TestUpgradeFromRelease1UnderLoad(t *testing.T) {
	t.Parallel()
	u := startRelease1(t)
	first, second, third := u.nodes[0], u.nodes[1], u.nodes[2]
	u.exercise(feature.Release1)

	u.upgradeBroker(first)
	u.moveRolesTo(currentProgram)
	u.exercise(feature.Release1)

	// Release 1 must now go on from what the new release wrote.
	u.moveRolesTo(u.old.arus())
	u.exercise(feature.Release1)

	u.upgradeBroker(second)
	u.moveRolesTo(currentProgram)
	u.exercise(feature.Release1)

	// Every broker that runs is upgraded, but the one that is down may come back with release 1.
	third.Terminate()
	u.awaitDown(third)
	u.exercise(feature.Release1)

	third.Program = currentProgram
	third.boot()
	u.awaitHealthy()
	u.awaitLevel(feature.Latest)
	u.exercise(feature.Latest)

	u.checkRefusesTheFolder(third)
	u.checkRefusesAJoiner()
	u.jobs.verify()
	u.workload.verify()

	u.found() // The workload has stopped the brokers, to compare their disks.
	u.runOldScripts(t)
}

func startRelease1(t *testing.T) *upgrade {
	t.Helper()
	u := &upgrade{cluster: planCluster(t, 3), old: release1(t)}
	for _, n := range u.nodes {
		n.Program = u.old.arus()
	}
	u.found()
	u.workload = u.startWorkload(load{})
	u.jobs = u.startJobs(u.old)
	return u
}

func (u *upgrade) upgradeBroker(n *node) {
	u.t.Helper()
	n.Terminate()
	u.workload.flows() // It now has something to catch up with.
	n.Program = currentProgram
	n.boot()
	u.awaitHealthy()
}

// moveRolesTo restarts the controller and the coordinator until both run this program.
// A broker that stops hands its roles to the one with the lowest id.
func (u *upgrade) moveRolesTo(program string) {
	u.t.Helper()
	u.await("the controller and the coordinator are on one release", func() error {
		for _, holder := range []*node{u.controller(), u.coordinator()} {
			if holder.Program != program {
				holder.Terminate()
				holder.boot()
				u.awaitHealthy()
				return fmt.Errorf("broker %d had a role", holder.id)
			}
		}
		return nil
	})
}

// exercise has the cluster, as it is now, change its catalog and carry each kind of work. It then checks the feature level.
func (u *upgrade) exercise(level feature.Level) {
	u.t.Helper()
	// Each broker makes a topic and a group, and the next one reads them. So calls pass both ways between the releases.
	running := slices.DeleteFunc(slices.Clone(u.nodes), func(n *node) bool { return !n.up() })
	for i, n := range running {
		name := fmt.Sprint("made-", u.jobs.poisoned, "-", n.id)
		next := running[(i+1)%len(running)]
		n.run("topic", "create", name)
		n.produce("a\nb\n", name)
		equal(u.t, "records of "+name, u.old.run(u.t, next.Addr, "consume", name, "--group", name), "a\nb\n")
	}
	u.checkLetterFilter(running, level)
	u.jobs.redriveAndPoison()
	u.workload.flows()
	for _, n := range running {
		if n.Program == currentProgram {
			u.checkLevels(n, level)
			u.checkTopicID(n, level)
			u.checkSeekAndReject(n, level)
			u.checkKafka(n, level)
			u.checkTrim(n, level)
			u.checkCompaction(n, level)
		}
	}
}

// checkTopicID checks that a deletion with a wrong id is refused at any level, and that the command line can change a topic at any.
func (u *upgrade) checkTopicID(n *node, level feature.Level) {
	u.t.Helper()
	name := fmt.Sprint("with-id-", u.jobs.poisoned, "-", n.id)
	n.run("topic", "create", name)
	refusal := "was deleted and made again"
	if level == feature.Release1 {
		refusal = "needs feature level 2"
	}
	_, err := ask(u.t, n.admin.DeleteTopic, &arusv1.DeleteTopicRequest{Name: name, TopicId: "another"})
	contains(u.t, fmt.Sprint(err), refusal)
	n.run("topic", "update", name, "--retention", "forever")
}

// checkLetterFilter checks that no broker or coordinator of either release ignores the filter of a purge.
// The redrive that follows it finds every dead letter still there.
func (u *upgrade) checkLetterFilter(running []*node, level feature.Level) {
	u.t.Helper()
	filter := &arusv1.DeadLetterFilter{ErrorForm: &arusv1.DeadLetterFilter_ErrorContains{ErrorContains: "no such error"}}
	for _, n := range running {
		req := &arusv1.PurgeDeadLettersRequest{Group: "workers", Selection: &arusv1.DeadLetterSelection{Filter: filter}}
		res, err := ask(u.t, n.admin.PurgeDeadLetters, req)
		equal(u.t, fmt.Sprint("a filtered purge through broker ", n.id, " was refused"), err != nil, level == feature.Release1)
		equal(u.t, "purged", res.GetCount(), 0)
	}
}

// checkLevels checks what an upgraded broker reports of the cluster's feature level and of each broker's.
func (u *upgrade) checkLevels(n *node, level feature.Level) {
	u.t.Helper()
	status := demand(u.t, n.admin.DescribeCluster, &arusv1.DescribeClusterRequest{})
	equal(u.t, fmt.Sprint("the feature level on broker ", n.id), status.GetFeatureLevel(), uint32(level))
	for _, b := range status.GetBrokers() {
		other, knows := u.node(b.GetNodeId()), feature.Release1
		if other.Program == currentProgram {
			knows = feature.Latest
		}
		if b.GetState() != arusv1.BrokerState_BROKER_STATE_DOWN {
			equal(u.t, fmt.Sprint("the level that broker ", other.id, " knows"), b.GetFeatureLevel(), uint32(knows))
		}
	}
}

func (u *upgrade) awaitLevel(level feature.Level) {
	u.t.Helper()
	for _, n := range u.nodes {
		u.await(fmt.Sprintf("broker %d is at feature level %d", n.id, level), func() error {
			status, err := ask(u.t, n.admin.DescribeCluster, &arusv1.DescribeClusterRequest{})
			return unless(status.GetFeatureLevel() == uint32(level), "the cluster is %v: %v", status, err)
		})
	}
}

// checkRefusesTheFolder starts release 1 on an upgraded broker's folder, and then that broker again.
func (u *upgrade) checkRefusesTheFolder(n *node) {
	u.t.Helper()
	n.Terminate()
	cmd := serveCommand(u.t, n.Dir, n.memberFlags()...)
	cmd.Path = u.old.arus()
	start(u.t, cmd).Fails("written by a newer Arus")
	n.boot()
	u.awaitHealthy()
}

// checkRefusesAJoiner starts release 1 with an empty folder, as a broker that the cluster expects.
func (u *upgrade) checkRefusesAJoiner() {
	u.t.Helper()
	joiner := u.planNode()
	joiner.Program = u.old.arus()
	demand(u.t, u.nodes[0].admin.AddBroker, &arusv1.AddBrokerRequest{NodeId: joiner.id, PeerAddress: joiner.peerAddr})
	joiner.boot()
	joiner.Await(&joiner.Stderr, `the cluster is at feature level \d+.*upgrade Arus`)
	brokers := demand(u.t, u.nodes[0].admin.DescribeCluster, &arusv1.DescribeClusterRequest{}).GetBrokers()
	equal(u.t, "the joiner's state", brokers[len(brokers)-1].GetState(), arusv1.BrokerState_BROKER_STATE_AWAITED)

	joiner.Kill()
	demand(u.t, u.nodes[0].admin.RemoveBroker, &arusv1.RemoveBrokerRequest{NodeId: joiner.id})
	u.forget(joiner)
	u.awaitHealthy()
}

// oldScripts are those of release 1 that suit a cluster. The others start brokers of
// their own, expect a lone one, or test what CHANGELOG.md lists as changed.
var oldScripts = []string{"produce", "consume", "exec", "filter", "group", "dlq"}

// runOldScripts tests release 1's command line as that release did. The scripts expect
// to have a broker to themselves, so they take turns, and each begins with an empty cluster.
func (u *upgrade) runOldScripts(t *testing.T) {
	for i, name := range oldScripts {
		u.deleteGroupsAndTopics()
		server := u.nodes[i%len(u.nodes)].Addr
		testscript.RunT(serialT{t}, testscript.Params{
			Files: []string{u.old.script(name)},
			Setup: func(env *testscript.Env) error {
				path := u.old.binDir() + string(os.PathListSeparator) + os.Getenv("PATH")
				env.Vars = append(testbroker.Environment(t, server), "PATH="+path, "WORK="+env.WorkDir)
				return nil
			},
			Cmds: map[string]func(*testscript.TestScript, bool, []string){"status": exitsWith, "until": printsInTime},
		})
	}
}

func (u *upgrade) deleteGroupsAndTopics() {
	u.t.Helper()
	admin := u.anyLive().admin
	for _, summary := range demand(u.t, admin.ListGroups, &arusv1.ListGroupsRequest{}).GetGroups() {
		demand(u.t, admin.DeleteGroup, &arusv1.DeleteGroupRequest{Name: summary.GetGroup().GetName()})
	}
	for _, topic := range demand(u.t, admin.ListTopics, &arusv1.ListTopicsRequest{}).GetTopics() {
		if !strings.HasPrefix(topic.GetName(), "_") { // A group's own topics go with it.
			demand(u.t, admin.DeleteTopic, &arusv1.DeleteTopicRequest{Name: topic.GetName()})
		}
	}
}

// A serialT runs scripts at once, where testscript would defer them to run in parallel.
type serialT struct{ *testing.T }

func (serialT) Parallel()     {}
func (serialT) Verbose() bool { return false } // A script that fails shows its log all the same.

func (s serialT) Run(name string, script func(testscript.T)) {
	s.T.Run(name, func(t *testing.T) { script(serialT{t}) })
}
