package server_test

import (
	"context"
	"slices"
	"strings"
	"testing"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
)

// appended is how one write to a partition ended.
type appended struct {
	at  cluster.Stored
	err error
}

// pauseForwarding has a broker that does not lead a partition keep its batches waiting, until resume is called.
func pauseForwarding(p *cluster.Partition) (resume func()) {
	// A write at the head of the queue holds up the others, and is then dropped.
	resumed := make(chan struct{})
	queued := false
	gate := func() error {
		if !queued { // The first time, it is asked before the write is queued.
			queued = true
			return nil
		}
		<-resumed
		return context.Canceled
	}
	p.Append(cluster.Write{Frame: batch.New(batch.Header{}), Gate: gate}, func(cluster.Stored, error) {})
	return func() { close(resumed) }
}

// appendTogether gives writes to a partition so that a broker that does not lead forwards them in one call.
func appendTogether(ctx context.Context, p *cluster.Partition, writes ...cluster.Write) []appended {
	resume := pauseForwarding(p)
	results := make([]appended, len(writes))
	done := make(chan struct{}, len(writes))
	for i, w := range writes {
		p.Append(w, func(at cluster.Stored, err error) {
			results[i] = appended{at, err}
			done <- struct{}{}
		})
	}
	resume()
	for range writes {
		select {
		case <-done:
		case <-ctx.Done():
			return nil
		}
	}
	return results
}

func writeOf(producer uint64, value string) cluster.Write {
	return cluster.Write{Frame: batch.New(batch.Header{ProducerID: producer}, batch.Record{Value: []byte(value)})}
}

func TestARefusalOfOneForwardedBatchFailsNoOther(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 2, Config{})
	topic := brokers[0].topicWith("t", &arusv1.TopicConfig{
		Retention: &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}}, RetentionBytes: new(int64(4096)),
	})
	leader, others := byRole(brokers, "t")
	large := strings.Repeat(".", 5000)
	must(leader.publish("t", 0, numbered(1, 0, large)))(t)

	p := must(others[0].server.Node().Partition(others[0].ctx, topic.GetId(), 0))(t)
	writes := slices.Repeat([]cluster.Write{writeOf(2, "new"), writeOf(1, large)}, 3)
	results := appendTogether(others[0].ctx, p, writes...)
	equal(t, "results", len(results), len(writes))
	for pair := range slices.Chunk(results, 2) {
		refused(t, pair[0].err, errs.TopicFull)
		equal(t, "the error of a repeat of a stored batch", pair[1].err, nil)
		equal(t, "it is a duplicate", pair[1].at.Duplicate, true)
	}
}

func appendOne(p *cluster.Partition, w cluster.Write) appended {
	result := make(chan appended, 1)
	p.Append(w, func(at cluster.Stored, err error) { result <- appended{at, err} })
	return <-result
}

func TestTheLeaderRefusesABatchThatWasPlacedByAnOldCount(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 2, Config{})
	topic := brokers[0].topic("t", 3)
	must(brokers[0].publish("t", 0, numbered(1, 0, "stored")))(t)
	brokers[0].grow("t", 6)

	for _, b := range brokers { // One leads, and the other forwards.
		p := must(b.server.Node().Partition(b.ctx, topic.GetId(), 0))(t)
		placedBy := func(count int32, w cluster.Write) appended {
			w.PartitionCount = count
			return appendOne(p, w)
		}
		refused(t, placedBy(3, writeOf(0, "misplaced")).err, errs.StalePartitionCount)
		equal(t, "a repeat is known", placedBy(3, writeOf(1, "stored")).at.Duplicate, true)
		equal(t, "the error with the right count", placedBy(6, writeOf(0, "right")).err, nil)
	}
	equal(t, "the records", must(brokers[0].values("t", 0))(t), []string{"stored", "right", "right"})
}
