package tests

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"syscall"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/testsupport/loopback"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/internal/testsupport/testport"
)

// A cluster is brokers in processes of their own. Only its test's goroutine may change it.
type cluster struct {
	t     testing.TB
	nodes []*node // the members, by id
}

// A node is a broker that keeps its folder and its addresses from one process to the next.
type node struct {
	*broker  // with its latest process, or none before the first boot
	cluster  *cluster
	id       uint64
	peerAddr string

	admin arusv1connect.AdminServiceClient
	api   arusv1connect.BrokerServiceClient
	http  *http.Client

	links       map[uint64]*loopback.Link // the proxies that it dials its peers through, if any
	heals       []func()                  // of those that are cut
	unreachable bool                      // frozen or cut off, so not one to ask about the cluster
}

// currentProgram is a node's program unless a test gives it that of another release.
const currentProgram = ""

// newCluster founds a cluster, and waits until it is healthy.
func newCluster(t testing.TB, size int, flags ...string) *cluster {
	t.Helper()
	return planCluster(t, size, flags...).found()
}

// planCluster gives brokers their folders and addresses, and starts none.
func planCluster(t testing.TB, size int, flags ...string) *cluster {
	c := &cluster{t: t}
	for range size {
		c.planNode(flags...)
	}
	return c
}

// planNode adds a broker with the next id, which every later boot lists among the peers.
func (c *cluster) planNode(flags ...string) *node {
	n := &node{
		broker:   planBroker(c.t, flags...),
		cluster:  c,
		id:       1,
		peerAddr: testport.Reserve(c.t),
		http:     &http.Client{Transport: new(http.Transport)},
	}
	if len(c.nodes) > 0 {
		n.id = c.nodes[len(c.nodes)-1].id + 1
	}
	c.t.Cleanup(n.http.CloseIdleConnections)
	rpc := connect.NewClient(connecthttp.NewTransport(n.http, "http://"+n.Addr))
	n.admin, n.api = arusv1connect.NewAdminServiceClient(rpc), arusv1connect.NewBrokerServiceClient(rpc)
	c.nodes = append(c.nodes, n)
	return n
}

func (c *cluster) found() *cluster {
	c.t.Helper()
	for _, n := range c.nodes {
		n.boot()
	}
	c.awaitHealthy()
	return c
}

// forget takes a broker that was removed off the list of members.
func (c *cluster) forget(n *node) { c.nodes = c.others(n) }

// stop shuts all brokers down together. Each must exit 0.
func (c *cluster) stop() {
	c.t.Helper()
	for _, n := range c.nodes {
		n.Signal(syscall.SIGTERM)
	}
	for _, n := range c.nodes {
		n.Succeeds()
	}
}

// boot starts the broker as a member, and waits until it listens.
func (n *node) boot(flags ...string) {
	n.cluster.t.Helper()
	n.Start(append(n.memberFlags(), flags...)...)
}

// memberFlags returns the flags that give the broker its id and its peers.
func (n *node) memberFlags() []string {
	peers := map[uint64]string{}
	for _, peer := range n.cluster.nodes {
		peers[peer.id] = peer.peerAddr
		if link := n.links[peer.id]; link != nil {
			peers[peer.id] = link.Addr()
		}
	}
	return testbroker.PeerFlags(n.id, peers)
}

func (n *node) up() bool { return n.Process != nil && n.Running() }

// probe returns the status of GET path, or 0 if there is no answer.
func (n *node) probe(path string) int {
	ctx, cancel := context.WithTimeout(n.cluster.t.Context(), callTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+n.Addr+path, nil)
	check(n.cluster.t, err)
	response, err := n.http.Do(request)
	if err != nil {
		return 0
	}
	defer response.Body.Close()
	return response.StatusCode
}

func (n *node) awaitReady() {
	n.t.Helper()
	n.awaitReadiness(http.StatusOK)
}

func (n *node) awaitReadiness(want int) {
	n.t.Helper()
	n.cluster.await(fmt.Sprintf("/readyz of broker %d gives %d", n.id, want), func() error {
		status := n.probe("/readyz")
		return unless(status == want, "it gives %d", status)
	})
}

func (c *cluster) node(id uint64) *node {
	c.t.Helper()
	i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.id == id })
	if i < 0 {
		c.t.Fatalf("broker %d is not a member", id)
	}
	return c.nodes[i]
}

func (c *cluster) others(than ...*node) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return slices.Contains(than, n) })
}

// anyLive returns a running, reachable broker to ask about the cluster.
func (c *cluster) anyLive() *node {
	c.t.Helper()
	i := slices.IndexFunc(c.nodes, func(n *node) bool { return n.up() && !n.unreachable })
	if i < 0 {
		c.t.Fatal("no broker is running")
	}
	return c.nodes[i]
}

// callTimeout is the deadline of a unary call: several times what a broker waits for a leader.
const callTimeout = 30 * time.Second

// ask makes a unary call through a generated stub.
func ask[Request, Response any](t testing.TB, method func(context.Context, Request) (Response, error), request Request) (Response, error) {
	ctx, cancel := context.WithTimeout(t.Context(), callTimeout)
	defer cancel()
	return method(ctx, request)
}

// demand makes a unary call that must succeed.
func demand[Request, Response any](t testing.TB, method func(context.Context, Request) (Response, error), request Request) Response {
	t.Helper()
	response, err := ask(t, method, request)
	check(t, err)
	return response
}

// unless returns an error if a condition does not hold.
func unless(holds bool, format string, args ...any) error {
	if holds {
		return nil
	}
	return fmt.Errorf(format, args...)
}

// await waits until obstacle returns nil. It gives up at once if a broker has crashed.
func (c *cluster) await(what string, obstacle func() error) {
	c.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		for _, n := range c.nodes {
			if n.Process != nil && !n.Running() && n.Wait() > 0 {
				c.t.Fatalf("broker %d exited with status %d before %s", n.id, n.Wait(), what)
			}
		}
		err := obstacle()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			c.t.Fatalf("gave up waiting until %s: %v", what, err)
		}
	}
}

// awaitStatus waits until a condition holds of the cluster, and returns what it held of.
func (c *cluster) awaitStatus(what string, holds func(*arusv1.DescribeClusterResponse) bool) (status *arusv1.DescribeClusterResponse) {
	c.t.Helper()
	c.await(what, func() (err error) {
		if status, err = ask(c.t, c.anyLive().admin.DescribeCluster, &arusv1.DescribeClusterRequest{}); err != nil {
			return err
		}
		return unless(holds(status), "the cluster is %v", status)
	})
	return status
}

// awaitHealthy waits until every member is ready and every replica is in place and in sync.
func (c *cluster) awaitHealthy() {
	c.t.Helper()
	for _, n := range c.nodes {
		n.awaitReady()
	}
	c.awaitStatus("the cluster is healthy", func(s *arusv1.DescribeClusterResponse) bool {
		unready := func(b *arusv1.BrokerStatus) bool { return b.GetState() != arusv1.BrokerState_BROKER_STATE_READY }
		return len(s.GetBrokers()) == len(c.nodes) && !slices.ContainsFunc(s.GetBrokers(), unready) &&
			s.GetController() != 0 && s.GetCoordinator() != 0 && s.GetSettled() && len(s.GetTroubled()) == 0
	})
}

// awaitDown waits until the cluster counts a broker as down.
func (c *cluster) awaitDown(n *node) {
	c.t.Helper()
	c.awaitStatus(fmt.Sprintf("broker %d counts as down", n.id), func(s *arusv1.DescribeClusterResponse) bool {
		return slices.Contains(down(s), n.id)
	})
}

func down(s *arusv1.DescribeClusterResponse) (ids []uint64) {
	for _, b := range s.GetBrokers() {
		if b.GetState() == arusv1.BrokerState_BROKER_STATE_DOWN {
			ids = append(ids, b.GetNodeId())
		}
	}
	return ids
}

// awaitPartitions waits until a condition holds of each of a topic's partitions, and returns them.
func (c *cluster) awaitPartitions(topic, what string, holds func(*arusv1.PartitionStatus) bool) (partitions []*arusv1.PartitionStatus) {
	c.t.Helper()
	c.await(fmt.Sprintf("each partition of %s %s", topic, what), func() error {
		response, err := ask(c.t, c.anyLive().admin.DescribeTopic, &arusv1.DescribeTopicRequest{Name: topic})
		partitions = response.GetPartitions()
		for _, p := range partitions {
			if p.GetLeader() == 0 || p.GetError() != nil || !holds(p) {
				return fmt.Errorf("one is %v", p)
			}
		}
		return err
	})
	return partitions
}

// partitions returns a topic's partitions, once each has a leader.
func (c *cluster) partitions(topic string) []*arusv1.PartitionStatus {
	c.t.Helper()
	return c.awaitPartitions(topic, "has a leader", func(*arusv1.PartitionStatus) bool { return true })
}

// awaitBalanced waits until a topic's leaders have no more reason to move.
func (c *cluster) awaitBalanced(topic string) []*arusv1.PartitionStatus {
	c.t.Helper()
	return c.awaitPartitions(topic, "is in sync under its preferred leader", func(p *arusv1.PartitionStatus) bool {
		return len(p.GetInSync()) == min(3, len(c.nodes)) && p.GetLeader() == p.GetReplicas()[0]
	})
}

// leader returns the leader of a topic's partition 0.
func (c *cluster) leader(topic string) *node {
	c.t.Helper()
	return c.node(c.partitions(topic)[0].GetLeader())
}

func (c *cluster) controller() *node {
	c.t.Helper()
	return c.holder("controller", (*arusv1.DescribeClusterResponse).GetController)
}

func (c *cluster) coordinator() *node {
	c.t.Helper()
	return c.holder("coordinator", (*arusv1.DescribeClusterResponse).GetCoordinator)
}

// holder waits until a running broker has a role, and returns it.
func (c *cluster) holder(role string, id func(*arusv1.DescribeClusterResponse) uint64) *node {
	c.t.Helper()
	return c.node(id(c.awaitStatus("there is a "+role, func(s *arusv1.DescribeClusterResponse) bool {
		return id(s) != 0 && c.node(id(s)).up()
	})))
}
