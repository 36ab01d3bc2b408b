package chaos

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"runtime/pprof"
	"sync"
	"time"

	"google.golang.org/protobuf/encoding/prototext"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/tests/chaos/history"
)

// farBehind is the lag, over both native groups, at which producers slow down.
const farBehind = 1000

// watch has the latest that each group has shown of its partitions, and when that was asked for.
type watch struct {
	mu    sync.Mutex
	shown map[string]showing
}

type showing struct {
	asked      time.Time
	partitions []*arusv1.GroupPartitionStatus
}

// watchGroups writes down the groups' positions, as any broker shows them.
func (r *run) watchGroups() {
	for ; r.ctx.Err() == nil; r.sleep(50 * time.Millisecond) {
		for group := range history.TopicOf {
			r.askAbout(group, r.anyBroker())
		}
		if err := r.Brake(r.watch.lag() > farBehind); err != nil {
			r.t.Error(err)
		}
	}
}

func (w *watch) lag() (records int64) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for group := range history.TopicOf {
		for _, p := range w.shown[group].partitions {
			records += p.GetLag()
		}
	}
	return records
}

func (r *run) askAbout(group string, b *broker) {
	asked := time.Now()
	r.Add(history.Event{Op: history.Ask, Who: "run", Group: group})
	described, err := call(r, b.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: group})
	if err != nil {
		return
	}
	for _, p := range described.GetPartitions() {
		r.Add(history.Event{Op: history.Position, Who: "run", Group: group, Topic: p.GetTopic(), Partition: p.GetPartition(), Offset: p.GetCommittedOffset()})
	}
	letters, err := call(r, b.admin.DescribeTopic, &arusv1.DescribeTopicRequest{Name: names.DeadLetterTopic(group)})
	if err == nil && letters.GetPartitions()[0].GetError() == nil {
		r.Add(history.Event{Op: history.Letters, Who: "run", Group: group, Offset: letters.GetPartitions()[0].GetEndOffset()})
	}
	r.watch.show(group, showing{asked, described.GetPartitions()})
}

// watchKafkaGroups writes down the Kafka groups' offsets, as Arus's own API shows them on any broker.
func (r *run) watchKafkaGroups() {
	for ; r.ctx.Err() == nil; r.sleep(100 * time.Millisecond) {
		for _, group := range history.KafkaGroups {
			r.askAboutKafkaGroup(group, r.anyBroker())
		}
	}
}

func (r *run) askAboutKafkaGroup(group string, b *broker) {
	asked, id := time.Now(), r.kafkaRequests.Add(1)
	r.Add(history.Event{Op: history.OffsetsAsked, Who: "run", ID: id})
	described, err := call(r, b.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: group})
	// The group's members make it, and it may lack partitions until they have committed in each.
	if err != nil || len(described.GetPartitions()) < partitions {
		return
	}
	for _, p := range described.GetPartitions() {
		r.Add(history.Event{Op: history.OffsetShown, Who: "run", ID: id, Group: group, Partition: p.GetPartition(), Offset: p.GetCommittedOffset()})
	}
	r.watch.show(group, showing{asked, described.GetPartitions()})
}

func (w *watch) show(group string, latest showing) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.shown == nil {
		w.shown = map[string]showing{}
	}
	w.shown[group] = latest
}

// awaitGroups waits until a condition holds of each partition of each group, as shown from now on.
func (r *run) awaitGroups(what string, holds func(*arusv1.GroupPartitionStatus) bool) {
	since, reached := time.Now(), map[string]int64{}
	r.await(what, func() (obstacle error) {
		r.watch.mu.Lock()
		defer r.watch.mu.Unlock()
		for _, group := range append([]string{history.StreamGroup, history.QueueGroup}, history.KafkaGroups...) {
			shown := r.watch.shown[group]
			if shown.asked.Before(since) {
				return fmt.Errorf("group %s cannot be described", group)
			}
			for _, p := range shown.partitions {
				if p.GetError() == nil && holds(p) {
					continue
				}
				obstacle = errors.Join(obstacle, fmt.Errorf("group %s has %v", group, p))
				if place := group + placeOf(p); p.GetCommittedOffset() > reached[place] {
					obstacle, reached[place] = errors.Join(obstacle, errShrinking), p.GetCommittedOffset()
				}
			}
		}
		return obstacle
	})
}

func placeOf(p *arusv1.GroupPartitionStatus) string {
	return fmt.Sprint(p.GetTopic(), p.GetPartition())
}

// awaitProgress waits until each partition has taken another record, and its group has finished that.
func (r *run) awaitProgress() {
	ends := map[string]int64{}
	r.awaitGroups("the groups get past what is stored now", func(p *arusv1.GroupPartitionStatus) bool {
		place := placeOf(p)
		if _, known := ends[place]; !known {
			ends[place] = p.GetEndOffset()
		}
		return p.GetCommittedOffset() > ends[place]
	})
}

// awaitHealthy waits until every broker sees all of them ready, and every replica in place and in sync.
func (r *run) awaitHealthy() {
	for _, b := range r.brokers {
		r.await(fmt.Sprint(b, " finds the cluster healthy"), func() error {
			s, err := call(r, b.admin.DescribeCluster, new(arusv1.DescribeClusterRequest))
			ready := 0
			for _, other := range s.GetBrokers() {
				if other.GetState() == arusv1.BrokerState_BROKER_STATE_READY {
					ready++
				}
			}
			healthy := ready == r.size && s.GetController() != 0 && s.GetCoordinator() != 0 && s.GetSettled() && len(s.GetTroubled()) == 0
			return errors.Join(err, unless(healthy, "it is %v", s))
		})
	}
}

// keepEvidence saves what each broker of a stuck run thinks, and what its goroutines are doing.
func (r *run) keepEvidence() {
	f, err := os.Create(filepath.Join(r.dir, "stuck.txt"))
	if err != nil {
		r.t.Error(err)
		return
	}
	defer f.Close()
	for _, b := range r.brokers {
		status, err := call(r, b.admin.DescribeCluster, new(arusv1.DescribeClusterRequest))
		fmt.Fprintln(f, b, prototext.Format(status), err)
		if stacks, err := (&http.Client{Timeout: callTimeout}).Get("http://" + b.addr + "/debug/pprof/goroutine?debug=1"); err == nil {
			_, _ = io.Copy(f, stacks.Body) // Any part of it helps.
			stacks.Body.Close()
		}
	}
	if r.simulated {
		_ = pprof.Lookup("goroutine").WriteTo(f, 1)
	}
}
