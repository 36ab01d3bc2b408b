package tests

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

// verify ends a scenario. It stops the workload and then the cluster, which must be able to become
// healthy, and checks the whole history against what the brokers serve and what their disks hold.
func (w *workload) verify() {
	c, t := w.cluster, w.cluster.t
	t.Helper()
	c.awaitHealthy()
	w.flows()
	w.finish()
	served := w.readBack()
	stored := c.stopAndCompareReplicas()[loadTopic]
	for p := range w.partitions {
		check(t, differ(fmt.Sprint("what is served and what is stored in partition ", p), served[p], stored[p]))
	}
	check(t, w.contradiction(stored))
}

// finish stops sending, and closes the clients once they have dealt with every record.
func (w *workload) finish() {
	c, t := w.cluster, w.cluster.t
	t.Helper()
	w.stop()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for _, producer := range w.producers {
		check(t, producer.Close(ctx))
	}
	c.await("the group has committed every record", func() error {
		check(t, w.failure())
		w.pollCommits(ctx, c.anyLive())
		return w.unfinished(len(w.sent))
	})
	for _, member := range w.members {
		check(t, member.Close(ctx))
	}
	check(t, w.failure())
}

// A storedRecord is a record in its partition.
type storedRecord struct {
	offset, appendTime int64
	key, value         string
}

// readBack returns the workload's topic as a reader gets it, by partition.
func (w *workload) readBack() map[int32][]storedRecord {
	t := w.cluster.t
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	reader, err := w.clientFrom(0).NewReader(ctx, arus.ReaderConfig{Topics: []string{loadTopic}, StopAtEnd: true})
	check(t, err)
	defer reader.Close()
	logs := map[int32][]storedRecord{}
	for r, err := range reader.All(ctx) {
		check(t, err)
		logs[r.Partition] = append(logs[r.Partition], storedRecord{r.Offset, r.Time.UnixMilli(), string(r.Key), string(r.Value)})
	}
	return logs
}

// contradiction compares the history with the partitions' logs, which begin at offset 0.
func (w *workload) contradiction(logs [][]storedRecord) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	acked := make([]int, w.partitions)
	latest := map[string]int64{} // each key's last offset
	for n, s := range w.sent {
		l := w.feedOf(n)
		log := logs[l.partition]
		if s.acked.IsZero() {
			return fmt.Errorf("record %d was never acknowledged", n)
		}
		if s.offset >= int64(len(log)) || log[s.offset].key != l.key || log[s.offset].value != strconv.Itoa(n) {
			return fmt.Errorf("record %d is not at offset %d of partition %d, where it was acknowledged", n, s.offset, l.partition)
		}
		if before, seen := latest[l.key]; seen && s.offset < before {
			return fmt.Errorf("record %d is at offset %d, ahead of an earlier one of %s at %d", n, s.offset, l.key, before)
		}
		latest[l.key] = s.offset
		acked[l.partition]++
	}
	for p := range w.partitions {
		log := logs[p]
		if len(log) != acked[p] {
			return fmt.Errorf("partition %d holds %d records for the %d that were sent, so some are stored twice", p, len(log), acked[p])
		}
		if end := int64(len(log)); w.next[p] != end || w.committed[p] != end {
			return fmt.Errorf("partition %d ends at %d, but is handled to %d and committed to %d", p, end, w.next[p], w.committed[p])
		}
		for _, h := range w.handled[p] {
			if h.value != log[h.offset].value {
				return fmt.Errorf("the group got record %s at offset %d of partition %d, which holds %s", h.value, h.offset, p, log[h.offset].value)
			}
		}
	}
	return nil
}

// stopAndCompareReplicas checks that all replicas of each partition have the same records on disk,
// which no read can show, since it may be forwarded. It returns them by topic and partition.
func (c *cluster) stopAndCompareReplicas() map[string][][]storedRecord {
	c.t.Helper()
	placed := map[string][]*arusv1.PartitionStatus{}
	for _, topic := range demand(c.t, c.anyLive().admin.ListTopics, &arusv1.ListTopicsRequest{}).GetTopics() {
		placed[topic.GetName()] = c.awaitCopied(topic.GetName())
	}
	c.stop()
	logs := map[string][][]storedRecord{}
	for topic, partitions := range placed {
		for _, p := range partitions {
			log, err := c.commonLog(topic, p)
			check(c.t, err)
			logs[topic] = append(logs[topic], log)
		}
	}
	return logs
}

// awaitCopied waits until every replica of an idle topic has all its records, and returns its partitions.
func (c *cluster) awaitCopied(topic string) []*arusv1.PartitionStatus {
	c.t.Helper()
	partitions := c.awaitPartitions(topic, "has all its replicas", func(p *arusv1.PartitionStatus) bool {
		return len(p.GetReplicas()) == min(3, len(c.nodes)) && len(p.GetInSync()) == len(p.GetReplicas())
	})
	for _, p := range partitions {
		c.await("the replicas agree", func() error {
			_, err := c.commonLog(topic, p)
			return err
		})
	}
	return partitions
}

// commonLog returns a partition's records, or an error unless each replica has the same ones.
func (c *cluster) commonLog(topic string, p *arusv1.PartitionStatus) (common []storedRecord, _ error) {
	for i, id := range p.GetReplicas() {
		replica := fmt.Sprintf("%s-%d on broker %d", topic, p.GetPartition(), id)
		log, err := c.node(id).onDisk(topic, p.GetPartition())
		if err != nil {
			return nil, fmt.Errorf("%s: %w", replica, err)
		}
		// Replicas roll their segments apart, so some keep more of what has expired.
		log = slices.DeleteFunc(log, func(r storedRecord) bool { return r.offset < p.GetStartOffset() })
		for place, r := range log {
			if want := p.GetStartOffset() + int64(place); r.offset != want {
				return nil, fmt.Errorf("%s has offset %d in place of %d", replica, r.offset, want)
			}
		}
		if end := p.GetStartOffset() + int64(len(log)); end != p.GetEndOffset() {
			return nil, fmt.Errorf("%s ends at %d, not %d", replica, end, p.GetEndOffset())
		}
		if i == 0 {
			common = log
		} else if err := differ(fmt.Sprintf("%s and on broker %d", replica, p.GetReplicas()[0]), log, common); err != nil {
			return nil, err
		}
	}
	return common, nil
}

func differ(what string, a, b []storedRecord) error {
	for i := range min(len(a), len(b)) {
		if a[i] != b[i] {
			return fmt.Errorf("%s differ: %+v and %+v", what, a[i], b[i])
		}
	}
	return unless(len(a) == len(b), "%s differ: %d and %d records", what, len(a), len(b))
}

func (n *node) folderOf(topic string, partition int32) string {
	return filepath.Join(n.Dir, fmt.Sprintf("%s-%d", topic, partition))
}

// onDisk returns the records in a replica's segments. While the broker runs, an error may pass.
func (n *node) onDisk(topic string, partition int32) (log []storedRecord, _ error) {
	segments, _ := filepath.Glob(filepath.Join(n.folderOf(topic, partition), "*.log")) // The pattern is well formed.
	if len(segments) == 0 {
		return nil, errors.New("there is no segment")
	}
	for _, segment := range segments {
		run, err := os.ReadFile(segment)
		for rest := run; err == nil && len(rest) > 0; {
			_, rest, err = batch.Next(rest)
		}
		if err != nil {
			return nil, fmt.Errorf("%s: %w", filepath.Base(segment), err)
		}
		for item, err := range batch.Items(run, 0) {
			if err != nil {
				return nil, err
			}
			r := item.Decode()
			log = append(log, storedRecord{item.Offset, item.AppendTime, string(r.Key), string(r.Value)})
		}
	}
	return log, nil
}

// holds returns an error unless a replica's segments are intact and have a record with this value.
func (n *node) holds(topic string, partition int32, value string) error {
	log, err := n.onDisk(topic, partition)
	if err != nil {
		return err
	}
	found := slices.ContainsFunc(log, func(r storedRecord) bool { return r.value == value })
	return unless(found, "%.20q is not among the %d records of broker %d", value, len(log), n.id)
}

// This tests the scenarios' checker: it must find the faults in a real history with falsified logs.
func TestClusterCheckerCatchesFalseLogs(t *testing.T) {
	t.Parallel()
	c := planCluster(t, 1)
	c.nodes[0].Start()
	w := c.startWorkload(load{})
	w.finish()
	served := w.readBack()
	check(t, w.contradiction([][]storedRecord{served[0], served[1], served[2]}))

	log := served[0]
	swapped := slices.Clone(log)
	swapped[0], swapped[1] = swapped[1], swapped[0]
	for fault, falsified := range map[string][]storedRecord{
		"a lost record":   log[:len(log)-1],
		"a repeat":        append(slices.Clone(log), log[0]),
		"two that traded": swapped,
	} {
		if w.contradiction([][]storedRecord{falsified, served[1], served[2]}) == nil {
			t.Errorf("it missed %s", fault)
		}
	}
}
