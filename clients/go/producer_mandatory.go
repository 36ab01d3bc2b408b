package arus

import (
	"slices"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
)

// A pruning is what a batch remembers after its unroutable records are taken out. Their recordInfos stay, so that
// callbacks still run in the partition's order. A nil pruning means that nothing was taken out.
type sifting struct {
	all  []byte  // every record that the batch had, encoded
	had  int     // how many those are
	kept []int32 // the indexes in all of the records that the batch still has
	why  *Error
}

func (s *sifting) removed() int {
	if s == nil {
		return 0
	}
	return s.had - len(s.kept)
}

// indexOf returns a record's current index in the batch, given its original one.
func (s *sifting) placeOf(first int32) (place int, kept bool) {
	if s == nil {
		return int(first), true
	}
	return slices.BinarySearch(s.kept, first)
}

func culpritsOf(result *arusv1.SendResult) (places []int32) {
	for _, outcome := range result.GetOutcomes() {
		places = append(places, outcome.GetUnroutable()...)
	}
	slices.Sort(places)
	return places
}

// records returns every record that was added to the batch, encoded. The batch must not be in flight.
func (b *outgoing) records() []byte {
	if b.sifted != nil {
		return b.sifted.all
	}
	plain, _ := b.sealed(CompressionNone).Plain() // This process compressed it.
	return plain
}

// prune takes the unroutable records out of a refused batch. It returns false, and changes nothing, if that would
// remove all of the records or none.
func (b *outgoing) sift(why *Error) bool {
	next := &sifting{all: b.records(), had: b.count + b.sifted.removed(), why: why}
	var builder batch.Builder
	builder.Reset(newBuffer(len(next.all)))
	first := int32(0)
	for encoded := range batch.Records(next.all) {
		place, sent := b.sifted.placeOf(first)
		if _, culprit := slices.BinarySearch(b.culprits, int32(place)); sent && !culprit {
			next.kept = append(next.kept, first)
			builder.AddEncoded(encoded)
		}
		first++
	}
	if len(next.kept) == 0 || len(next.kept) == b.count {
		return false
	}
	b.sifted, b.count, b.builder, b.frame = next, len(next.kept), builder, nil
	return true
}

// dropUnroutable fails the records for which a halted queue's oldest batch was refused, and begins a new round with the
// rest.
func (p *Producer) dropUnroutable(l *lane) {
	b := l.batches[0]
	if b.doubt { // Its first copy may yet be stored whole, so it can be neither changed nor overtaken.
		p.abandon(l, errEarlierBatchFailed.errorf("a batch for partition %d of the topic %q got no answer, and then was refused for an unroutable record",
			l.partition, l.topic.name))
		return
	}
	b.err = ErrUnroutable.errorf("the record matches no binding of a group that reads the topic %q; bind one, or send it without Mandatory", l.topic.name)
	if !b.sift(b.err) {
		p.finishOldest(l)
		l.takeBack(b.sequence)
	}
	l.sent, l.halted = 0, false
}

// reuseSequence gives the sequence of a batch that was not stored to the next batch. A new producer id would work too,
// but the broker would have to remember every such id.
func (l *lane) takeBack(sequence uint64) {
	if l.inDoubt() {
		l.renumber()
		return
	}
	l.sequence = sequence
	for _, b := range l.batches {
		b.numbered = false
	}
}
