package server_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

var clusterCutSeeds = flag.Uint64("cluster-cut-seeds", 2, "how many seeds the cluster's power-cut test runs")

// TestAClusterLosesNothingToPowerCutsWhileReplicasMove cuts the power of all brokers at
// once, and empties disks, while records come in and the replica count keeps changing.
func TestAClusterLosesNothingToPowerCutsWhileReplicasMove(t *testing.T) {
	t.Parallel()
	for seed := range *clusterCutSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			s := &storm{t: t, random: rand.New(rand.NewPCG(seed, 0)), brokers: startCluster(t, 4, Config{})}
			s.brokers[0].topicWith("log", &arusv1.TopicConfig{Partitions: new(int32(len(s.stored))), SegmentBytes: new(int64(4096))})
			for range 6 {
				s.round()
			}
			s.check()
		})
	}
}

// A storm is a workload, and the records that the cluster has acknowledged.
type storm struct {
	t       *testing.T
	random  *rand.Rand
	brokers []*broker
	stored  [3]int64 // by partition, batches of one record whose value is its offset
}

func (s *storm) any() *broker { return s.brokers[s.random.IntN(len(s.brokers))] }

func (s *storm) round() {
	if s.random.IntN(4) == 0 {
		s.emptyADisk()
	} else {
		s.setReplicas(1 + s.random.Int32N(4))
	}
	// A broker runs on after its cut, on a disk that is thrown away. So acknowledgements after the cut do not count.
	var powerOff atomic.Bool
	var producers sync.WaitGroup
	for p := range s.stored {
		entry := s.any()
		producers.Go(func() { s.produce(entry, int32(p), &powerOff) })
	}
	cut, trigger := make(chan struct{}), s.any()
	trigger.disk.CutPowerAfter(1+s.random.IntN(3000), func(*simdisk.Disk) { close(cut) })
	select {
	case <-cut:
	case <-time.After(time.Second): // It has no replica, and nothing to write.
	}
	powerOff.Store(true)
	disks := simdisk.CutPowerTogether(s.brokers[0].disk, s.brokers[1].disk, s.brokers[2].disk, s.brokers[3].disk)
	for _, b := range s.brokers {
		b.crash()
	}
	producers.Wait()
	for i, b := range s.brokers {
		s.brokers[i] = b.restartOn(disks[i])
	}
	s.check()
}

func (s *storm) setReplicas(n int32) {
	b := s.any()
	b.eventually("the replica count is set", func() bool {
		return second(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "log", Config: &arusv1.TopicConfig{Replicas: &n}})) == nil
	})
}

func (s *storm) emptyADisk() {
	s.setReplicas(3)
	b := s.any()
	b.eventually("the cluster has settled", func() bool { c := b.cluster(); return c.GetSettled() && c.GetUnderReplicated() == 0 })
	i := s.random.IntN(len(s.brokers))
	s.brokers[i].crash()
	s.brokers[i] = s.brokers[i].restartOn(simdisk.New(s.random.Uint64()))
}

// produce resends the batch that the last cut left in doubt, and goes on from there.
func (s *storm) produce(b *broker, partition int32, powerOff *atomic.Bool) {
	for !powerOff.Load() {
		n := s.stored[partition]
		stored, err := b.publish("log", partition, numbered(7, uint64(n), strconv.FormatInt(n, 10)))
		switch refusal, _ := errs.FromConnect(err); {
		case powerOff.Load(), refusal != nil && refusal.Retryable:
		case err != nil || stored.GetBaseOffset() != n:
			s.t.Errorf("batch %d of partition %d: %v, %v", n, partition, stored, err)
			return
		default:
			s.stored[partition]++
		}
	}
}

func (s *storm) check() {
	for p, acknowledged := range s.stored {
		b := s.any()
		values, err := b.values("log", int32(p))
		for ; err != nil && b.ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			values, err = b.values("log", int32(p))
		}
		if err != nil {
			for _, b := range s.brokers {
				status, err := b.server.Node().Admin().DescribeCluster(s.t.Context())
				s.t.Log(status, err)
			}
			s.t.Fatalf("partition %d never came back: %v", p, err)
		}
		if int64(len(values)) < acknowledged {
			s.t.Fatalf("partition %d has %d records, but %d were acknowledged", p, len(values), acknowledged)
		}
		for offset, value := range values {
			equal(s.t, fmt.Sprint("offset ", offset, " of partition ", p), value, strconv.Itoa(offset))
		}
	}
}
