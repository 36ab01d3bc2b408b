package broker

import (
	"sync"

	"github.com/arusmq/arus/internal/errs"
)

// partitionedSends tracks a stream's unanswered sends for which this broker chose the partitions.
//
// A leader refuses such a send if its topic has gained partitions meanwhile, and the client sends it again. So a later
// send that uses the new count waits for the earlier ones. Otherwise it could be stored ahead of a refused record with
// the same key.
type partitionedSends struct {
	unanswered sync.WaitGroup
	counts     map[string]int32 // by topic id, the partition count that the latest send used
}

// maxPartitionedTopics bounds the counts that a stream remembers.
const maxPartitionedTopics = 1024

// begin records a send. If earlier sends to the topic used another count, it first waits for their answers. Calls must
// not overlap.
func (p *partitionedSends) begin(topicID string, count int32) {
	previous, known := p.counts[topicID]
	if known && previous != count || !known && len(p.counts) == maxPartitionedTopics {
		p.unanswered.Wait()
		clear(p.counts)
	}
	if p.counts == nil {
		p.counts = map[string]int32{}
	}
	p.counts[topicID] = count
	p.unanswered.Add(1)
}

// end notes that a send has its answer.
func (p *partitionedSends) end() { p.unanswered.Done() }

// grewError replaces a leader's StalePartitionCount when the broker chose the partitions. The sender then only has to
// try again.
func grewError(topic string) error {
	return errs.Unavailable.New("topic %q gained partitions while the records were on their way; send them again", topic)
}
