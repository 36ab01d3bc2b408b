package server_test

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

var compactionSeeds = flag.Uint64("compaction-seeds", 1, "how many seeds the model test of compaction runs")

// A tableTrial changes the keys of a compacted topic on three brokers, and keeps the table that the topic should be.
type tableTrial struct {
	t        *testing.T
	random   *rand.Rand
	brokers  []*broker
	sequence uint64
	table    map[string]string // each key's last record, as changelog gives it
}

// TestEveryReplicaHasTheLastValueOfEachKey runs each fault once, in a random order, while the topic is changed and compacted.
func TestEveryReplicaHasTheLastValueOfEachKey(t *testing.T) {
	t.Parallel()
	for seed := range *compactionSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			tr := &tableTrial{t: t, random: rand.New(rand.NewPCG(seed, 0)), brokers: startCluster(t, 3, Config{}), table: map[string]string{}}
			config := compacted(0)
			config.SegmentBytes = new(int64(4096))
			tr.brokers[0].topicWith("t", config)
			faults := []func(victim int){tr.crashInSwap((*simdisk.Disk).KillAfter), tr.crashInSwap((*simdisk.Disk).CutPowerAfter), tr.stayAway, tr.fillDisk, tr.move}
			for _, i := range tr.random.Perm(len(faults)) {
				tr.renewPatience()
				tr.write(tr.brokers[0])
				faults[i](tr.random.IntN(3))
				tr.check()
			}
			tr.renewPatience()
			tr.compact(tr.brokers[0])
			for _, b := range tr.brokers { // In the end nothing else is left, not even a tombstone.
				b.eventually("only the table was left", func() bool {
					words, err := b.changelog()
					return err == nil && slices.Equal(slices.Sorted(slices.Values(words)), slices.Sorted(maps.Values(tr.table)))
				})
			}
		})
	}
}

func (tr *tableTrial) renewPatience() {
	ctx, cancel := context.WithTimeout(tr.t.Context(), patience)
	tr.t.Cleanup(cancel)
	for _, b := range tr.brokers {
		b.ctx = ctx
	}
}

// write stores some changes. A batch is repeated until it is acknowledged, and its sequence keeps it from being stored twice.
func (tr *tableTrial) write(b *broker) {
	for range 20 {
		var words []string
		for range 1 + tr.random.IntN(8) {
			word := fmt.Sprint("key", tr.random.IntN(60))
			if tr.random.IntN(4) > 0 {
				word += "=" + strings.Repeat(fmt.Sprint(tr.sequence, "."), 20)
			}
			words = append(words, word)
		}
		var stored *arusv1.Stored
		b.eventually("a batch was stored", func() bool {
			stored, _ = b.publish("t", 0, withProducer(changes(words...), 7, tr.sequence))
			return stored != nil
		})
		tr.sequence++
		for i, word := range words {
			applyChange(tr.table, fmt.Sprintf("%d:%s", stored.GetBaseOffset()+int64(i), word))
		}
	}
}

func applyChange(table map[string]string, word string) {
	_, change, _ := strings.Cut(word, ":")
	key, _, set := strings.Cut(change, "=")
	table[key] = word
	if !set {
		delete(table, key)
	}
}

func (tr *tableTrial) compact(b *broker) {
	b.eventually("the topic was compacted", func() bool { return second(b.CompactTopic(b.ctx, &arusv1.CompactTopicRequest{Name: "t"})) == nil })
}

// check reads the topic through each broker, once each has a replica that is in sync. Such a broker reads its own files.
func (tr *tableTrial) check() {
	for i, b := range tr.brokers {
		b.awaitReady()
		tr.awaitReplicas(b, 3)
		var words []string
		b.eventually("the topic was read", func() bool {
			var err error
			words, err = b.changelog()
			return err == nil
		})
		got := map[string]string{}
		for _, word := range words {
			applyChange(got, word)
		}
		equal(tr.t, fmt.Sprint("the table of broker ", i+1), got, tr.table)
	}
}

func (tr *tableTrial) awaitReplicas(b *broker, count int) {
	b.eventually(fmt.Sprint("there were ", count, " replicas in sync"), func() bool {
		reply, err := b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: "t"})
		return err == nil && len(reply.Partitions[0].InSync) == count && len(reply.Partitions[0].Replicas) == count && len(reply.Partitions[0].Leaving) == 0
	})
}

func (tr *tableTrial) other(victim int) *broker { return tr.brokers[(victim+1)%3] }

// crashInSwap returns a fault that ends a broker some disk operations into a compaction. The others lose their power at that
// instant, so that no broker remembers what happened after it.
func (tr *tableTrial) crashInSwap(crashAfter func(*simdisk.Disk, int, func(*simdisk.Disk))) func(int) {
	return func(victim int) {
		b, found := tr.brokers[victim], make(chan []*simdisk.Disk, 1)
		others := []*simdisk.Disk{tr.brokers[(victim+1)%3].disk, tr.brokers[(victim+2)%3].disk}
		for {
			crashAfter(b.disk, 5+tr.random.IntN(40), func(d *simdisk.Disk) { found <- append(simdisk.CutPowerTogether(others...), d) })
			tr.compact(b)
			crashAfter(b.disk, math.MaxInt, nil)
			if len(found) > 0 {
				break
			}
			tr.write(b) // The compaction took fewer operations.
		}
		for _, b := range tr.brokers {
			b.crash()
		}
		for i, disk := range <-found {
			index := (victim + 1 + i) % 3
			tr.brokers[index] = tr.brokers[index].restartOn(disk)
		}
	}
}

func (tr *tableTrial) stayAway(victim int) {
	b := tr.brokers[victim]
	b.crash()
	for range 2 {
		tr.write(tr.other(victim))
		tr.compact(tr.other(victim))
	}
	tr.brokers[victim] = b.restartOn(b.disk)
}

func (tr *tableTrial) fillDisk(victim int) {
	disk := tr.brokers[victim].disk
	disk.SetFree(150 << 20) // There is room for the instruction, and none for the new segment.
	other := tr.other(victim)
	other.eventually("the full disk was reported", func() bool {
		err := second(other.CompactTopic(other.ctx, &arusv1.CompactTopicRequest{Name: "t"}))
		if err == nil { // It had compacted all by itself.
			disk.SetFree(1 << 40)
			tr.write(other)
			disk.SetFree(150 << 20)
		}
		return err != nil && strings.Contains(err.Error(), "disk")
	})
	disk.SetFree(1 << 40)
}

func (tr *tableTrial) move(victim int) {
	b := tr.brokers[victim]
	for _, replicas := range []int32{1, 3} {
		must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Replicas: &replicas}}))(tr.t)
		tr.write(b)
		tr.compact(b)
		tr.awaitReplicas(b, int(replicas))
	}
}
