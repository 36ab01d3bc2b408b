package server_test

import (
	"fmt"
	"net"
	"net/http"
	"testing"

	"connectrpc.com/grpchealth"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
)

// startCluster returns brokers 1 to n, on simulated disks, once all are ready.
func startCluster(t *testing.T, n uint64, config Config) (brokers []*broker) {
	t.Helper()
	config.Peers = testbroker.ReservePeers(t, int(n))
	for config.NodeID = 1; config.NodeID <= n; config.NodeID++ {
		brokers = append(brokers, must(startOn(t, simdisk.New(config.NodeID), config))(t))
	}
	for _, b := range brokers {
		b.awaitReady()
	}
	return brokers
}

func (b *broker) awaitReady() {
	b.t.Helper()
	b.server.AwaitReady()
}

// crash stops a broker without draining it or transferring its leaderships.
func (b *broker) crash() {
	b.server.Crash()
	b.stop()
}

// restartOn returns a broker with the settings of b, which has stopped.
func (b *broker) restartOn(disk *simdisk.Disk) *broker {
	b.t.Helper()
	return must(startOnWithClock(b.t, disk, b.server.Clock, b.server.Config))(b.t)
}

func (b *broker) partition(topic string, index int) *arusv1.PartitionStatus {
	b.t.Helper()
	return must(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: topic}))(b.t).GetPartitions()[index]
}

func (b *broker) cluster() *arusv1.DescribeClusterResponse {
	b.t.Helper()
	return must(b.DescribeCluster(b.ctx, new(arusv1.DescribeClusterRequest)))(b.t)
}

func (b *broker) readiness() string {
	b.t.Helper()
	res, err := http.Get("http://" + b.server.Addr() + "/readyz")
	if err != nil {
		b.t.Fatal(err)
	}
	defer http.DefaultClient.CloseIdleConnections()
	defer res.Body.Close()
	health := must(grpchealth.NewClient(http.DefaultClient, "http://"+b.server.Addr()).Check(b.ctx, new(grpchealth.CheckRequest)))(b.t)
	return fmt.Sprint(res.StatusCode, " ", health.Status)
}

func TestABrokerIsNotReadyUntilItsClusterIs(t *testing.T) {
	t.Parallel()
	config := Config{NodeID: 1, Peers: testbroker.ReservePeers(t, 2)}
	first := must(startOn(t, simdisk.New(1), config))(t)
	equal(t, "alone", first.readiness(), "503 not_serving")
	refused(t, second(first.ListTopics(first.ctx, new(arusv1.ListTopicsRequest))), errs.Unavailable)

	config.NodeID = 2
	other := must(startOn(t, simdisk.New(2), config))(t)
	first.awaitReady()
	equal(t, "with its peer", first.readiness(), "200 serving")
	other.stop()
	first.eventually("it is not ready without a majority", func() bool { return first.readiness() == "503 not_serving" })
}

func TestAFolderKeepsItsPlaceInItsCluster(t *testing.T) {
	t.Parallel()
	b := startCluster(t, 2, Config{})[1]
	b.stop()
	for want, config := range map[string]Config{
		"data is the data folder of broker 2, not 1; use --node-id 2, or another folder":          {NodeID: 1, Peers: testbroker.ReservePeers(t, 2)},
		"data is the data folder of broker 2 of a cluster; start it with --node-id 2 and --peers": {},
	} {
		equal(t, "the error", second(startOn(t, b.disk, config)).Error(), want)
	}
}

func TestNoWildcardIsAdvertised(t *testing.T) {
	t.Parallel()
	wildcard := &net.TCPAddr{IP: net.IPv4zero, Port: 7450}
	equal(t, "on a wildcard", Config{}.Advertised(wildcard), "")
	equal(t, "with an address to give", Config{Advertise: "arus.example:1"}.Advertised(wildcard), "arus.example:1")
	refused(t, Config{Advertise: "[::]:7450"}.CheckCluster(), errs.InvalidRequest)

	b := start(t)
	brokers := must(b.Metadata(b.ctx, new(arusv1.MetadataRequest)))(t).GetBrokers()
	equal(t, "on loopback", brokers[0].GetAddress(), b.server.Addr())
}

func TestANewClusterKnowsEveryAddressForItsFirstClient(t *testing.T) {
	t.Parallel()
	config := Config{NodeID: 1, Peers: testbroker.ReservePeers(t, 2), DiskReserveBytes: 1 << 62} // With no room, the catalog stays as it was founded.
	first := must(startOn(t, simdisk.New(1), config))(t)
	config.NodeID = 2
	other := must(startOn(t, simdisk.New(2), config))(t)
	first.eventually("the cluster is founded", func() bool { return first.server.Node().Catalog.Broker(2) != nil })
	equal(t, "the other's address", first.server.Node().Catalog.Broker(2).GetAddress(), other.server.Addr())
}

func TestUnnumberedBatchesKeepTheirOrderThroughAHandover(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	leader, others := byRole(brokers, "t")
	entry := others[0]
	stream := must(entry.Produce(entry.ctx))(t)
	defer stream.Close()

	stopped := make(chan struct{})
	var want []string
	for round, last := 0, false; !last; round++ {
		if round == 5 {
			go func() {
				defer close(stopped)
				_ = leader.server.Shutdown(leader.ctx) // stop reports it.
			}()
		}
		select {
		case <-stopped:
			last = true
		default:
		}
		const inFlight = 8
		for range inFlight {
			want = append(want, fmt.Sprint(len(want)))
			send := &arusv1.Send{Topic: "t", Batch: batchOf(want[len(want)-1])}
			if err := stream.Send(&arusv1.ProduceRequest{Sends: []*arusv1.Send{send}}); err != nil {
				t.Fatal(err)
			}
		}
		for answered := 0; answered < inFlight; {
			for _, result := range must(stream.Receive())(t).GetResults() {
				if answered++; result.GetOutcomes()[0].GetStored() == nil {
					t.Fatalf("a send ended as %v", result)
				}
			}
		}
	}
	equal(t, "the records", must(entry.values("t", 0))(t), want)
}

func TestMoreIdlePartitionsThanCampaignAtOnceAllGetLeaders(t *testing.T) {
	t.Parallel()
	const partitions = 300
	brokers := startCluster(t, 2, Config{})
	brokers[0].topic("t", partitions)
	for _, b := range brokers {
		b.crash()
	}
	for i, b := range brokers {
		brokers[i] = b.restartOn(b.disk)
	}
	brokers[0].eventually("each has a leader, though no call wakes it", func() bool {
		status, err := brokers[0].DescribeCluster(brokers[0].ctx, new(arusv1.DescribeClusterRequest))
		return err == nil && status.GetPartitions() == partitions && status.GetOffline() == 0
	})
}
