package multiraft_test

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/replication/replica"
)

// A send is a batch of one record on its way to a partition.
type send struct {
	rig   *rig
	ended atomic.Bool
	// Set once it has ended.
	replica.Stored
	err error
}

func (s *send) end(stored replica.Stored, err error) {
	s.Stored, s.err = stored, err
	s.ended.Store(true)
}

func (s *send) wait() *send {
	s.rig.Helper()
	s.rig.await("a send ends", s.ended.Load)
	return s
}

func (b *broker) send(value string) *send { return b.sendAs(0, 0, value) }

func (b *broker) sendAs(producer, sequence uint64, value string) *send {
	s := &send{rig: b.rig}
	frame := batch.New(batch.Header{ProducerID: producer, Sequence: sequence}, batch.Record{Value: []byte(value)})
	if err := b.Append(replica.Write{Frame: frame}, s.end); err != nil {
		s.end(replica.Stored{}, err)
	}
	return s
}

// write stores each word as a record.
func (b *broker) write(words string) {
	b.rig.Helper()
	for word := range strings.FieldsSeq(words) {
		b.rig.check(b.send(word).wait().err)
	}
}

func (b *broker) trim(offset int64) {
	b.rig.Helper()
	ctx, cancel := context.WithTimeout(b.rig.Context(), aWhile)
	defer cancel()
	b.rig.check(b.Trim(ctx, offset))
}

// batches returns those with records that the broker would serve.
func (b *broker) batches() (frames []batch.Frame) {
	b.rig.Helper()
	for at := b.Committed(); at.Start < at.End; {
		run, _, err := b.Read(replica.ReadCommitted, nil, at.Start, 1)
		b.rig.check(err)
		b.rig.expect(len(run) > 0 && batch.Frame(run).Header().BaseOffset == at.Start, "broker %d has no record at offset %d", b.node, at.Start)
		frames, at.Start = append(frames, run), batch.Frame(run).Header().NextOffset()
	}
	return frames
}

// words returns the records that the broker would serve.
func (b *broker) words() string {
	b.rig.Helper()
	var words []string
	for _, frame := range b.batches() {
		for item, err := range batch.Items(frame, 0) {
			b.rig.check(err)
			words = append(words, string(item.Decode().Value))
		}
	}
	return strings.Join(words, " ")
}

// expectWords lets the brokers settle, and fails unless each serves just these records.
func (r *rig) expectWords(want string, brokers ...*broker) {
	r.Helper()
	r.pass(aWhile)
	for _, b := range brokers {
		r.expect(b.words() == want, "broker %d serves %q, not %q", b.node, b.words(), want)
	}
}
