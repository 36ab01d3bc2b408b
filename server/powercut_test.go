package server_test

import (
	"errors"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

var powerCutSeeds = flag.Uint64("power-cut-seeds", 12, "how many seeds the power-cut test runs")

const (
	cutsPerSeed     = 6
	trialPartitions = 2
	recordsPerBatch = 3
	poisonEvery     = 11
)

// TestPowerCutsLoseNothingAcknowledged cuts the power of a whole broker, Pebble
// included, at random points: while it starts, stores records, commits,
// dead-letters, redrives, trims, and makes and deletes topics.
func TestPowerCutsLoseNothingAcknowledged(t *testing.T) {
	for seed := range *powerCutSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			if err := newTrial(t, seed).run(); err != nil {
				t.Fatal(err)
			}
		})
	}
}

// TestPowerCutsFindAMissingFsync checks that the power-cut test fails when an fsync is missing.
func TestPowerCutsFindAMissingFsync(t *testing.T) {
	for seed := range uint64(3) {
		trial := newTrial(t, seed)
		trial.withoutFsync = true
		err := trial.run()
		if err == nil {
			t.Fatalf("seed %d: nothing was lost although no fsync was made", seed)
		}
		t.Logf("seed %d: %v", seed, err)
	}
}

// A trial is a workload and what the broker has promised it. A promise counts
// only if it was seen while the power was still on.
type trial struct {
	t            *testing.T
	random       *rand.Rand
	disk         *simdisk.Disk
	withoutFsync bool
	powerOff     atomic.Bool

	mu        sync.Mutex
	stored    [trialPartitions]int64 // batches, each of the offsets that are its values
	committed map[string]int64       // by topic and partition
	topics    map[string]bool        // whether each exists; one in doubt is absent
	redriven  map[int64]string       // the source of each offset of the retry topic
	failures  []error
}

func newTrial(t *testing.T, seed uint64) *trial {
	return &trial{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), disk: simdisk.New(seed),
		committed: map[string]int64{}, topics: map[string]bool{}, redriven: map[int64]string{},
	}
}

func (tr *trial) run() error {
	b := must(startOn(tr.t, tr.disk, Config{}))(tr.t)
	b.topicWith("log", &arusv1.TopicConfig{Partitions: new(int32(trialPartitions)), SegmentBytes: new(int64(4096))})
	must(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "g", Bindings: []*arusv1.Binding{{Topic: "log"}}}))(tr.t)
	b.stop()
	for cut := range cutsPerSeed {
		if err := tr.runUntilCut(cut); err != nil {
			return fmt.Errorf("after %d cuts: %w", cut, err)
		}
	}
	return tr.finish()
}

func (tr *trial) runUntilCut(round int) error {
	if tr.withoutFsync {
		tr.disk.IgnoreSyncs()
	}
	operations := 1 + tr.random.IntN(1500)
	if tr.random.IntN(4) == 0 {
		operations = 1 + tr.random.IntN(60) // During recovery.
	}
	tr.powerOff.Store(false)
	after := make(chan *simdisk.Disk, 1)
	tr.disk.CutPowerAfter(operations, func(d *simdisk.Disk) {
		tr.powerOff.Store(true)
		after <- d
	})
	b, err := startOn(tr.t, tr.disk, Config{})
	if err != nil {
		return err
	}
	if err := tr.check(b); err != nil {
		b.stop()
		return err
	}
	var clients sync.WaitGroup
	for p := range int32(trialPartitions) {
		tr.spawn(&clients, func() error { return tr.produce(b, p) })
	}
	tr.spawn(&clients, func() error { return tr.consume(b) })
	tr.spawn(&clients, func() error { return tr.administer(b, round) })
	select {
	case tr.disk = <-after:
	case <-b.ctx.Done():
		tr.promised(func() { tr.failures = append(tr.failures, errors.New("the workload stopped before the cut")) })
	}
	b.stop()
	clients.Wait()
	return errors.Join(tr.failures...)
}

// spawn runs a client, whose calls may fail only once the power is off.
func (tr *trial) spawn(clients *sync.WaitGroup, client func() error) {
	clients.Go(func() {
		err := client()
		tr.promised(func() { tr.failures = append(tr.failures, err) })
	})
}

// promised runs note, unless the power is off.
func (tr *trial) promised(note func()) bool {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.powerOff.Load() {
		return false
	}
	note()
	return true
}

// produce resends the batch that the last cut left in doubt, and goes on from there.
func (tr *trial) produce(b *broker, partition int32) error {
	for {
		sequence := tr.stored[partition]
		var values []string
		for i := range int64(recordsPerBatch) {
			values = append(values, strconv.FormatInt(sequence*recordsPerBatch+i, 10))
		}
		stored, err := b.publish("log", partition, numbered(7, uint64(sequence), values...))
		if err != nil {
			return err
		}
		if stored.GetBaseOffset() != sequence*recordsPerBatch {
			return fmt.Errorf("batch %d of partition %d was stored at offset %d", sequence, partition, stored.GetBaseOffset())
		}
		if !tr.promised(func() { tr.stored[partition]++ }) {
			return nil
		}
	}
}

// consume commits each record, except that it rejects a poison one the first time round.
func (tr *trial) consume(b *broker) error {
	stream, err := b.Consume(b.ctx)
	if err != nil {
		return err
	}
	err = stream.Send(&arusv1.ConsumeRequest{Open: &arusv1.Open{Role: &arusv1.Open_Join{Join: member("g", "m")}}})
	places, confirms := map[uint64]string{}, []func(){nil}
	for err == nil {
		var response *arusv1.ConsumeResponse
		if response, err = stream.Receive(); err != nil {
			break
		}
		event := response.GetEvent()
		for _, a := range event.GetAssigned().GetAssignments() {
			places[a.GetEpoch()] = fmt.Sprint(a.GetTopic(), "/", a.GetPartition())
		}
		if reply := event.GetReply(); reply != nil {
			if err = errs.FromProto(reply.GetError()); err == nil {
				tr.promised(confirms[reply.GetId()])
			}
		}
		if d := event.GetDelivery(); places[d.GetEpoch()] != "" {
			command, offset := tr.process(d)
			place := places[d.GetEpoch()]
			if command.GetFail() != nil {
				delete(places, d.GetEpoch())
			}
			command.Id, confirms = uint64(len(confirms)), append(confirms, func() { tr.committed[place] = offset })
			err = stream.Send(&arusv1.ConsumeRequest{Commands: []*arusv1.Command{command}})
		}
	}
	return err
}

// process returns the command that answers a delivery, and the offset that it commits.
func (tr *trial) process(d *arusv1.Delivery) (*arusv1.Command, int64) {
	var offset int64
	for _, b := range d.GetBatches() {
		offset = b.GetBaseOffset()
		for _, r := range b.GetRecords() {
			if d.SourceOffset != nil {
				tr.promised(func() { tr.redriven[offset] = fmt.Sprintf("%d/%s", d.GetPartition(), r.GetValue()) })
			} else if offset%poisonEvery == 0 {
				return reject(d.GetEpoch(), offset), offset
			}
			offset++
		}
	}
	return commit(d.GetEpoch(), offset), offset
}

func (tr *trial) administer(b *broker, round int) error {
	for i := 0; ; i++ {
		name := fmt.Sprintf("scratch-%d-%d", round, i/2) // Each name is used twice.
		tr.promised(func() { delete(tr.topics, name) })
		if _, err := b.CreateTopic(b.ctx, &arusv1.CreateTopicRequest{Name: name}); err != nil {
			return err
		}
		tr.promised(func() { tr.topics[name] = true })
		if _, err := b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}); err != nil {
			return err
		}
		tr.promised(func() { delete(tr.topics, name) })
		if _, err := b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: name}); err != nil {
			return err
		}
		tr.promised(func() { tr.topics[name] = false })
	}
}

// check compares a recovered broker with what it promised.
func (tr *trial) check(b *broker) error {
	for p, batches := range tr.stored {
		values, err := b.values("log", int32(p))
		if err != nil {
			return err
		}
		if int64(len(values)) < batches*recordsPerBatch {
			return fmt.Errorf("partition %d has %d records, but %d were acknowledged", p, len(values), batches*recordsPerBatch)
		}
		for offset, value := range values {
			if value != strconv.Itoa(offset) {
				return fmt.Errorf("partition %d has %q at offset %d", p, value, offset)
			}
		}
	}
	group, err := b.DescribeGroup(b.ctx, &arusv1.DescribeGroupRequest{Name: "g"})
	if err != nil {
		return err
	}
	committed := map[string]int64{}
	for _, p := range group.GetPartitions() {
		if p.GetError() != nil || p.GetCommittedOffset() > p.GetEndOffset() {
			return fmt.Errorf("the group has %v", p)
		}
		committed[fmt.Sprint(p.GetTopic(), "/", p.GetPartition())] = p.GetCommittedOffset()
	}
	for place, offset := range tr.committed {
		if committed[place] < offset {
			return fmt.Errorf("%s is committed up to %d, but %d was confirmed", place, committed[place], offset)
		}
	}
	for name, exists := range tr.topics {
		if _, err := b.values(name, 0); (err == nil) != exists {
			return fmt.Errorf("topic %s should exist: %v; reading it gives %w", name, exists, err)
		}
	}
	return nil
}

// finish lets the group catch up. Each poison record must have gone through the dead letters exactly once.
func (tr *trial) finish() error {
	tr.powerOff.Store(false)
	b, err := startOn(tr.t, tr.disk, Config{})
	if err != nil {
		return err
	}
	var consumer sync.WaitGroup
	defer consumer.Wait()
	defer b.stop()
	if err := tr.check(b); err != nil {
		return err
	}
	consumer.Go(func() { _ = tr.consume(b) }) // If it fails, the group never catches up.
	b.eventually("the group caught up", func() bool {
		before := b.group("g").GetSummary()
		must(b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: "g", All: true}))(tr.t)
		return before.GetLag() == 0 && before.GetDeadLetters() == 0 && b.group("g").GetSummary().GetLag() == 0
	})
	var want []string
	for p := range int32(trialPartitions) {
		for offset, end := 0, len(must(b.values("log", p))(tr.t)); offset < end; offset += poisonEvery {
			want = append(want, fmt.Sprint(p, "/", offset))
		}
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	slices.Sort(want)
	if got := slices.Sorted(maps.Values(tr.redriven)); len(want) == 0 || !slices.Equal(got, want) {
		return fmt.Errorf("the records redriven were\n%v, but the poison ones are\n%v", got, want)
	}
	return nil
}
