package tests

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testport"
)

// A shownCluster is what `cluster status --output json` prints.
type shownCluster struct {
	Offline int
	Brokers []struct {
		State    string
		Replicas int
	}
}

func (b *broker) showCluster() shownCluster {
	b.t.Helper()
	return parse[shownCluster](b.t, b.run("cluster", "status", "--output", "json"))[0]
}

func (s shownCluster) states() string {
	var states []string
	for _, b := range s.Brokers {
		states = append(states, b.State)
	}
	return strings.Join(states, " ")
}

// fillOrders makes a topic of four partitions that holds the numbers below 200.
func (b *broker) fillOrders(flags ...string) {
	b.t.Helper()
	b.run(append([]string{"topic", "create", "orders", "--partitions", "4"}, flags...)...)
	for p := range 4 {
		b.produce(numbers(50*p, 50*p+50), "orders", "--partition", fmt.Sprint(p))
	}
}

// hasOrders checks that the topic holds each number below n once.
func (b *broker) hasOrders(n int) {
	b.t.Helper()
	got, want := strings.Fields(b.run("consume", "orders")), strings.Fields(numbers(0, n))
	slices.Sort(got)
	slices.Sort(want)
	equal(b.t, "records", strings.Join(got, " "), strings.Join(want, " "))
}

type shownPartition struct {
	Leader            int
	Replicas, Leaving []int
	InSync            []int `json:"in_sync"`
}

func (b *broker) showOrders() []shownPartition {
	b.t.Helper()
	type topic struct {
		Partitions []shownPartition `json:"partition_status"`
	}
	partitions := parse[topic](b.t, b.run("topic", "describe", "orders", "--output", "json"))[0].Partitions
	equal(b.t, "partitions", len(partitions), 4)
	return partitions
}

// copiesOfOrders checks that each partition is already on n brokers and no other.
// Leaders may still be changing hands, and only a leader knows who is in sync.
func (b *broker) copiesOfOrders(n int) {
	b.t.Helper()
	for _, p := range b.showOrders() {
		if len(p.Replicas) != n || len(p.Leaving) > 0 {
			b.t.Fatalf("want %d copies, got %+v", n, p)
		}
	}
	eventually(b.t, "every copy is in sync", func() bool {
		return !slices.ContainsFunc(b.showOrders(), func(p shownPartition) bool {
			return len(p.InSync) != n || !slices.Contains(p.Replicas, p.Leader)
		})
	})
}

// declined runs a command that must ask, gives no answer, and checks its preview.
func (b *broker) declined(command string, preview ...string) {
	b.t.Helper()
	p := b.start(nil, strings.Fields(command)...)
	p.Fails("nothing was changed")
	contains(b.t, p.Stderr.String(), preview...)
}

func TestCommandsAddAndRemoveABroker(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	first := c.node(1)
	first.fillOrders()

	fourth := c.planNode()
	interrupted := first.start(nil, "cluster", "add", "4="+fourth.peerAddr)
	interrupted.Await(&interrupted.Stderr, `(?s)arus serve --node-id 4 --peers 1=.*waiting for broker 4 to start`)
	interrupted.Signal(os.Interrupt)
	interrupted.Fails("the work goes on")

	// The wait outlasts the broker that it began with.
	adding := first.start(nil, "cluster", "add", "4="+fourth.peerAddr, "--output", "json")
	adding.Await(&adding.Stderr, "waiting for broker 4 to start")
	first.Kill()
	fourth.boot()
	fourth.awaitReady()
	first.boot()
	equal(t, "result", adding.Succeeds(), `{"node_id":4,"done":true}`+"\n")
	c.awaitHealthy()
	equal(t, "replicas on the new broker", fourth.showCluster().Brokers[3].Replicas, 3)

	first.declined("cluster remove 1", "3 replicas will move")
	contains(t, first.run("cluster", "remove", "1", "--yes", "--output", "json"), `"done":true,"replicas":3,"dropped":0`)
	first.Succeeds()
	c.forget(first)
	equal(t, "brokers", len(fourth.showCluster().Brokers), 3)
	fourth.copiesOfOrders(3)
	fourth.hasOrders(200)
}

func TestCommandsChangeReplicasAndReplaceABroker(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	first, lost := c.node(1), c.node(3)
	first.fillOrders("--replicas", "1")
	for _, n := range []int{3, 2, 3} {
		first.run("topic", "update", "orders", "--replicas", fmt.Sprint(n))
		first.copiesOfOrders(n)
	}

	first.start(nil, "cluster", "replace", "3", "--yes").Fails("3")
	lost.Kill()
	c.awaitDown(lost)
	first.declined("cluster replace 3", "given up for good", "4 replicas will be rebuilt")
	lost.Dir, lost.peerAddr = t.TempDir(), testport.Reserve(t)
	replacing := first.start(nil, "cluster", "replace", "3="+lost.peerAddr, "--yes")
	replacing.Await(&replacing.Stderr, "waiting for broker 3 to start at "+lost.peerAddr)
	for _, n := range c.others(lost) {
		n.Terminate() // Its --peers has the old address.
		n.boot()
	}
	lost.boot()
	replacing.Succeeds()
	lost.copiesOfOrders(3)
	lost.hasOrders(200)

	// With a partition that has no other copy, the cluster needs a recovery too.
	first.run("topic", "create", "single", "--partitions", "3", "--replicas", "1")
	lost.Kill()
	c.awaitDown(lost)
	first.declined("cluster replace 3", "1 partition will have no majority", "LOST")
	contains(t, first.run("cluster", "replace", "3", "--yes", "--output", "json"), `"done":false,"replicas":5,"stranded":1`)
	recovering := first.start(strings.NewReader("y\n"), "cluster", "recover")
	recovering.Succeeds()
	if said := recovering.Stderr.String(); !strings.HasPrefix(said, "1 partition with no survivor") || !strings.HasSuffix(said, "1 emptied.\n") {
		t.Fatalf("a recovery that gives up no broker said:\n%s", said)
	}
	first.hasOrders(200)
}

func TestCommandsStopBrokersAndRecover(t *testing.T) {
	t.Parallel()
	c := newCluster(t, 3)
	first, second, third := c.node(1), c.node(2), c.node(3)
	first.fillOrders()
	first.run("topic", "create", "single", "--partitions", "3", "--replicas", "1")
	contains(t, first.run("cluster", "recover", "--output", "json"), `"lost":[],"controller":false,"restored":0,"emptied":0`)
	third.declined("cluster stop 3", "1 partition will have no majority")
	first.run("topic", "delete", "single", "--yes")
	c.awaitStatus("the topic is gone", func(s *arusv1.DescribeClusterResponse) bool { return s.GetPartitions() == 4 })
	c.awaitHealthy()

	contains(t, third.run("cluster", "stop", "3", "--output", "json"), `"done":true,"stranded":0`)
	third.Succeeds()
	c.awaitDown(third)
	// With two brokers left, the first has every record that is acknowledged.
	for p := range 4 {
		first.produce(numbers(200+p, 201+p), "orders", "--partition", fmt.Sprint(p))
	}
	first.declined("cluster stop 2", "4 partitions will have no majority", "the cluster will have no majority")
	first.run("cluster", "stop", "2", "--yes")
	second.Succeeds()

	c.awaitStatus("all is offline", func(s *arusv1.DescribeClusterResponse) bool { return s.GetOffline() == 4 && s.GetController() == 0 })
	equal(t, "states", first.showCluster().states(), "ready down down")
	contains(t, strings.Join(strings.Fields(first.run("cluster", "status")), " "), "Controller none", "4 offline", "2 down "+second.Addr, "orders 3 - ")

	first.declined("cluster recover", "brokers 2 and 3", "4 partitions will go on from a survivor", "LOST")
	contains(t, first.run("cluster", "recover", "--yes", "--output", "json"), `"lost":[2,3],"controller":true,"restored":4,"emptied":0`)
	equal(t, "partitions offline", first.showCluster().Offline, 0)
	first.produce("204\n", "orders")
	first.hasOrders(205)

	first.run("cluster", "remove", "3", "--yes")
	stopping := first.start(nil, "cluster", "stop", "1", "--yes")
	stopping.Succeeds()
	contains(t, stopping.Stderr.String(), "stopped answering, as expected")
	first.Succeeds()
}

// A trial is a running `arus cluster local`.
type trial struct {
	*process
	t       *testing.T
	brokers []trialBroker
}

type trialBroker struct {
	PID     int
	Address string
}

func startTrial(t *testing.T, dir string, port int) *trial {
	t.Helper()
	cmd := testbroker.Command(t, anyPort, "cluster", "local", "--data-dir", dir, "--port", fmt.Sprint(port), "--output", "json")
	cmd.Env = append(cmd.Env, "ARUS_DISK_RESERVE=1MiB")
	l := &trial{t: t, process: start(t, cmd)}
	lines := l.Await(&l.Stdout, `^(.*\n){3}`)[0]
	l.brokers = parse[trialBroker](t, lines)
	return l
}

func (l *trial) broker(id int) *broker {
	return brokerAt(l.t, l.process, l.brokers[id-1].Address)
}

// reservePorts returns the first of n ports in a row, claimed as testport.Reserve does.
func reservePorts(t *testing.T, n int) int {
	t.Helper()
search:
	for {
		_, text, _ := net.SplitHostPort(testport.Reserve(t))
		first, err := strconv.Atoi(text)
		check(t, err)
		for port := first + 1; port < first+n; port++ {
			addr := fmt.Sprint("127.0.0.1:", port)
			claim, err := net.ListenPacket("udp", addr)
			if err != nil {
				continue search
			}
			t.Cleanup(func() { claim.Close() })
			if testport.TryListening(addr) != nil {
				continue search
			}
		}
		return first
	}
}

func TestCommandsRunALocalCluster(t *testing.T) {
	t.Parallel()
	dir, port := filepath.Join(t.TempDir(), "it's a $trial"), reservePorts(t, 6)
	l := startTrial(t, dir, port)
	equal(t, "first address", l.broker(1).Addr, fmt.Sprint("127.0.0.1:", port))
	equal(t, "states", l.broker(1).showCluster().states(), "ready ready ready")
	l.Await(&l.Stderr, `(?m)^\[node 3\] .*msg=ready`)
	l.broker(1).fillOrders()

	offline(t, "cluster", "local", "--data-dir", t.TempDir(), "--port", fmt.Sprint(port)).Fails(l.broker(1).Addr, "--port")
	fewer := offline(t, "cluster", "local", "--data-dir", dir, "--port", fmt.Sprint(port), "--brokers", "2")
	equal(t, "exit status", fewer.Wait(), 2)
	contains(t, fewer.Stderr.String(), "pass --brokers 3")

	victim, err := os.FindProcess(l.brokers[1].PID)
	check(t, err)
	check(t, victim.Kill())
	again := l.Await(&l.Stderr, `(?s)Broker 2 has exited.*?\n  ([^\n]+)\n`)[1]
	l.broker(3).produce(numbers(200, 210), "orders")
	shell := exec.Command("sh", "-c", "exec "+again)
	shell.Env = append(testbroker.Environment(t, anyPort), "ARUS_DISK_RESERVE=1MiB")
	byHand := start(t, shell)
	byHand.Await(&byHand.Stderr, "msg=ready")
	l.broker(2).hasOrders(210)
	byHand.Terminate()

	l.Terminate()
	for _, b := range l.brokers {
		child, err := os.FindProcess(b.PID)
		if err == nil && child.Signal(syscall.Signal(0)) == nil {
			t.Fatalf("process %d is still there", b.PID)
		}
	}

	// The data is kept, and the brokers do not outlive even a kill of their parent.
	l = startTrial(t, dir, port)
	l.broker(1).hasOrders(210)
	l.Kill()
	for id := 1; id <= 3; id++ {
		eventually(t, "the broker has let go of its folder", func() bool {
			return offline(t, "repair", filepath.Join(dir, fmt.Sprint("node-", id)), "--yes").Wait() == 0
		})
		check(t, testport.TryListening(l.broker(id).Addr))
	}
}
