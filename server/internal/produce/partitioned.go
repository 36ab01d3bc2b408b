package produce

import (
	"sync"

	"github.com/arusmq/arus/internal/errs"
)

// partitionedSends are a stream's unanswered sends whose keys this broker placed.
//
// A leader refuses such a send if its topic has grown meanwhile, and the client sends
// it again. So a later send that is placed by the new count waits for the earlier
// ones. Otherwise it could be stored ahead of a refused record with the same key.
type partitionedSends struct {
	unanswered sync.WaitGroup
	counts     map[string]int32 // that the latest send to each topic was placed by, by topic id
}

// maxPartitionedTopics bounds the counts that a stream remembers.
const maxPartitionedTopics = 1024

// begin notes a send, once none that was placed by another count is unanswered. Calls must not overlap.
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

// grewError takes the place of a leader's StalePartitionCount when the sender chose no partitions, and so has only to try again.
func grewError(topic string) error {
	return errs.Unavailable.New("topic %q gained partitions while the records were on their way; send them again", topic)
}
