package arus

import (
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

// A pruning is what a batch remembers after its unroutable records are taken out. Their recordInfos stay, so that
// callbacks still run in the partition's order. A nil pruning means that nothing was taken out.
type pruning struct {
	all  []byte  // every record that the batch had, encoded
	had  int     // the number of records in all
	kept []int32 // the indexes in all of the records that the batch still has
	why  *Error
}

func (s *pruning) removed() int {
	if s == nil {
		return 0
	}
	return s.had - len(s.kept)
}

// indexOf returns a record's current index in the batch, given its original one.
func (s *pruning) indexOf(first int32) (index int, kept bool) {
	if s == nil {
		return int(first), true
	}
	return slices.BinarySearch(s.kept, first)
}

func unroutableOf(result *arusv1.SendResult) (indexes []int32) {
	for _, outcome := range result.GetOutcomes() {
		indexes = append(indexes, outcome.GetUnroutable()...)
	}
	slices.Sort(indexes)
	return indexes
}

// records returns every record that was added to the batch, encoded. The batch must not be in flight.
func (b *producerBatch) records() []byte {
	if b.pruned != nil {
		return b.pruned.all
	}
	plain, _ := b.sealed(CompressionNone).Plain() // This cannot fail, since this process compressed the batch.
	return plain
}

// prune takes the unroutable records out of a refused batch. It returns false, and changes nothing, if that would
// remove all of the records or none.
func (b *producerBatch) prune(why *Error) bool {
	next := &pruning{all: b.records(), had: b.count + b.pruned.removed(), why: why}
	var builder batch.Builder
	builder.Reset(newBuffer(len(next.all)))
	first := int32(0)
	for encoded := range batch.Records(next.all) {
		index, sent := b.pruned.indexOf(first)
		if _, isUnroutable := slices.BinarySearch(b.unroutable, int32(index)); sent && !isUnroutable {
			next.kept = append(next.kept, first)
			builder.AddEncoded(encoded)
		}
		first++
	}
	if len(next.kept) == 0 || len(next.kept) == b.count {
		return false
	}
	b.pruned, b.count, b.builder, b.frame = next, len(next.kept), builder, nil
	return true
}

// dropUnroutable handles a queue whose oldest batch was refused for having unroutable records. It fails those records,
// and lets the queue send the rest again.
func (p *Producer) dropUnroutable(q *partitionQueue) {
	b := q.batches[0]
	if b.doubt { // An earlier attempt might still store the whole batch, so the batch cannot be changed and later ones cannot pass it.
		p.abandon(q, errEarlierBatchFailed.errorf("a batch for partition %d of the topic %q got no answer, and then was refused for an unroutable record",
			q.partition, q.topic.name))
		return
	}
	b.err = ErrUnroutable.errorf("the record matches no binding of a group that reads the topic %q; bind one, or send it without Mandatory", q.topic.name)
	if !b.prune(b.err) {
		p.finishOldest(q)
		q.reuseSequence(b.sequence)
	}
	q.sent, q.halted = 0, false
}

// reuseSequence gives the sequence of a batch that was not stored to the next batch. A new producer id would work too,
// but the broker would have to remember every such id.
func (q *partitionQueue) reuseSequence(sequence uint64) {
	if q.inDoubt() {
		q.renumber()
		return
	}
	q.sequence = sequence
	for _, b := range q.batches {
		b.numbered = false
	}
}
