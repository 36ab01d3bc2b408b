package arus

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/names"
	"github.com/arusmq/arus/internal/partitioner"
)

const (
	// recheckTimeout bounds the lookup that checks whether a topic's settings have changed to allow a record.
	recheckTimeout = time.Second
	// fullWarningGap is the least time between two warnings that a topic has no room.
	fullWarningGap = time.Minute
	// cutsFeature is the feature that a broker lists if its refusal of a partition count covers every copy of the batch.
	cutsFeature = "cuts"
)

// A topic is what a producer knows about one topic, with a queue for each partition.
//
// All its buffered records are partitioned with one partition count, so the records of a key are in one queue. When the
// broker says that the count is stale, the queues send only until they know the outcome of every batch that might be
// stored. Every record that is left is then repartitioned.
type topic struct {
	name, id       string
	partitioner    arusv1.Partitioner
	count          int32 // the partition count that keys are hashed with
	maxRecordBytes int
	compacted      bool              // it refuses records with no key
	queues         []*partitionQueue // by partition; there can be more than count
	keyless        int32             // the partition that takes records with no key
	canExpire      bool              // its cluster lets records expire
	canClose       bool              // its cluster has CloseProducers
	canSchedule    bool              // its cluster has scheduled records
	// hasCuts means that its cluster has cutsFeature. It never changes, since all attempts of a batch must agree on it.
	hasCuts bool

	stale bool          // a refusal has shown that the settings changed
	fresh *arusv1.Topic // the new settings, once they are fetched
	pause backoff       // between refreshes

	warnedFull time.Time
}

// lookUp asks the broker about a topic, and remembers the answer.
func (p *Producer) lookUp(ctx context.Context, kind callKind, name string) error {
	if err := names.CheckTopic(name); err != nil {
		return fromCatalogue(err)
	}
	if names.Reserved(name) {
		return ErrInvalidName.errorf("only the broker writes to the topic %q; choose another", name)
	}
	res, err := p.client.metadata(ctx, kind, name, true)
	if err != nil {
		return err
	}
	m := res.GetTopic()
	count := m.GetConfig().GetPartitions()
	if count < 1 {
		return ErrInternal.errorf("the broker says that the topic %q has no partitions", name)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	t := p.topics[name]
	if t == nil || t.id != m.GetId() {
		t = &topic{name: strings.Clone(name), id: m.GetId(), partitioner: m.GetConfig().GetPartitioner(), count: count, keyless: rand.N(count)}
		t.hasCuts = slices.Contains(res.GetFeatures(), cutsFeature)
		p.topics[t.name], p.latest = t, nil
	}
	t.update(m)
	t.canExpire = slices.Contains(res.GetFeatures(), expiryFeature)
	t.canClose = slices.Contains(res.GetFeatures(), closeFeature)
	t.canSchedule = slices.Contains(res.GetFeatures(), scheduleFeature)
	for i, leader := range res.GetLeaders() {
		if i < len(t.queues) {
			t.queues[i].leader = leader
		}
	}
	return nil
}

// discover looks up a topic that is new to the producer, and retries for up to DeliveryTimeout. If the producer stops
// meanwhile, discover returns the reason.
func (p *Producer) discover(ctx context.Context, name string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	err := p.lookUp(ctx, callKind{wait: p.cfg.DeliveryTimeout}, name)
	return cmp.Or(context.Cause(p.ctx), err)
}

// recheck looks a topic up again before Send refuses a record for its size, its partition or its lack of a key, because
// the topic's settings might have changed. It reports whether the broker answered.
func (p *Producer) recheck(ctx context.Context, name string) bool {
	ctx, cancel := context.WithTimeout(ctx, recheckTimeout)
	defer cancel()
	return p.lookUp(ctx, callKind{}, name) == nil
}

// update applies the settings that can change without moving any record.
func (t *topic) update(m *arusv1.Topic) {
	t.maxRecordBytes = int(m.GetConfig().GetMaxRecordBytes())
	t.compacted = m.GetConfig().GetCompact()
	for n := int32(len(t.queues)); n < m.GetConfig().GetPartitions(); n++ {
		t.queues = append(t.queues, &partitionQueue{topic: t, partition: n})
	}
}

// refuse returns the error for a record that the topic's settings rule out.
func (t *topic) refuse(partition int32, size int, r *Record) *Error {
	if !t.canExpire && hasTTL(r) {
		return ErrUpgradeRequired.errorf("a time to live needs the feature %q; upgrade every broker of the cluster", expiryFeature)
	}
	if size > t.maxRecordBytes {
		return ErrRecordTooLarge.errorf("the record has %d bytes, over the limit of %d of the topic %q; send less or raise its max-record-bytes",
			size, t.maxRecordBytes, t.name)
	}
	if int(partition) >= len(t.queues) {
		return ErrPartitionNotFound.errorf("the topic %q has no partition %d; use 0 to %d", t.name, partition, len(t.queues)-1)
	}
	return t.refuseKeyless()
}

func (t *topic) refuseKeyless() *Error {
	return ErrInvalidRequest.errorf("the record has no key, which the topic %q needs because it is compacted", t.name)
}

// warnIfFull logs that a topic's records are waiting for room, since retrying alone will not fix that.
func (p *Producer) warnIfFull(t *topic, refusal *Error) {
	if refusal.wantsRoom() && time.Since(t.warnedFull) > fullWarningGap {
		t.warnedFull = time.Now()
		p.client.log.Warn("the producer is waiting for room", "topic", t.name, "error", refusal)
	}
}

// add puts a record that has been checked into its partition's open batch.
func (p *Producer) add(t *topic, partition int32, r *Record, n recordInfo) {
	fields := batch.Record{Key: r.Key, Value: r.Value, Route: r.Route}
	if !r.ProducerTime.IsZero() {
		fields.ProducerTime, fields.HasProducerTime = r.ProducerTime.UnixMilli(), true
	}
	if len(r.Headers) > 0 {
		p.headers = p.headers[:0]
		for _, h := range r.Headers {
			p.headers = append(p.headers, batch.NewRecordHeader(h.Name, h.Value, h.Null))
		}
		fields.Headers = p.headers
		defer clear(p.headers)
	}
	size := fields.EncodedSize()

	n.pinned = partition != anyPartition && r.Key != nil
	switch {
	case partition != anyPartition:
	case r.Key != nil:
		partition = partitioner.Partition(t.partitioner, r.Key, t.count)
	case t.queues[t.keyless].fits(size):
		partition = t.keyless
	default:
		t.queues[t.keyless].seal()
		p.schedule(t.queues[t.keyless])
		t.keyless = (t.keyless + 1) % t.count
		partition = t.keyless
	}
	q := t.queues[partition]
	if !q.fits(size) {
		p.lastBatch++
		p.openBatch(q, p.lastBatch, time.Now().Add(p.cfg.DeliveryTimeout))
	}
	q.open.builder.Add(&fields)
	q.open.noteKey(r.Key)
	p.charge(q.open, size+q.open.track(n))
}

// markStale stops the topic's queues until its settings have been fetched again.
func (p *Producer) markStale(t *topic) {
	if t.stale {
		return
	}
	t.stale = true
	p.helpers.Go(func() {
		fresh, err := p.refresh(t)
		p.mu.Lock()
		defer p.mu.Unlock()
		if failure, ok := errors.AsType[*Error](err); ok {
			p.forget(t, failure)
		} else if err == nil {
			t.fresh = fresh
			p.repartitionIfReady(t)
		}
	})
}

// refresh fetches a stale topic's settings. It waits first, in case the last
// refresh came from a broker that had not heard of the change.
func (p *Producer) refresh(t *topic) (*arusv1.Topic, error) {
	for t.pause.wait(p.ctx) {
		res, err := p.client.metadata(p.ctx, callKind{}, t.name, false)
		switch {
		case isTransient(err):
		case err != nil:
			return nil, err
		case res.GetTopic().GetId() != t.id:
			return nil, ErrTopicNotFound.errorf("the topic %q was deleted and made again; send the records again if they belong in the new one", t.name)
		default:
			return res.GetTopic(), nil
		}
	}
	return nil, p.ctx.Err()
}

// known returns a topic that has been looked up, or nil. It caches the last one, because the map lookup would be a
// fifth of the cost of sending a small record.
func (p *Producer) known(name string) *topic {
	if p.latest == nil || p.latest.name != name {
		p.latest = p.topics[name]
	}
	return p.latest
}

// forget fails all the records of a topic that is gone. The next Send looks its name up again.
func (p *Producer) forget(t *topic, why *Error) {
	if p.topics[t.name] == t {
		delete(p.topics, t.name)
		p.latest = nil
	}
	for _, q := range t.queues {
		p.abandon(q, why)
	}
}

// repartitionIfReady repartitions a stale topic's records, once its new settings are known and none of those records is
// in flight or may be stored.
func (p *Producer) repartitionIfReady(t *topic) {
	if t.fresh == nil {
		return
	}
	for _, q := range t.queues {
		if q.inFlight > 0 || q.inDoubt() {
			return
		}
	}
	var old []*producerBatch
	oldest := p.lastBatch
	for _, q := range t.queues {
		for _, b := range q.batches {
			old, oldest = append(old, b), min(oldest, b.number)
		}
		p.empty(q)
	}
	t.update(t.fresh)
	if count := t.fresh.GetConfig().GetPartitions(); count > t.count {
		t.count, t.pause = count, backoff{}
	}
	t.stale, t.fresh = false, nil
	for _, b := range old {
		p.repartition(b, oldest)
	}
	for _, b := range old {
		p.release(b) // Released last, so that a waiting flush cannot end before the new batches are counted.
	}
}

// repartition copies a batch's records into new batches, by the topic's current partition count. The new batches get
// number as their producerBatch.number, so that flushes still wait for them.
func (p *Producer) repartition(old *producerBatch, number uint64) {
	t, infos := old.queue.topic, old.infos
	index := int32(0)
	for encoded := range batch.Records(old.records()) {
		var n recordInfo
		if len(infos) > 0 && infos[0].index == index {
			n, infos = infos[0], infos[1:]
		}
		index++

		fields, q := encoded.Decode(), old.queue
		if fields.Key != nil && !n.pinned {
			q = t.queues[partitioner.Partition(t.partitioner, fields.Key, t.count)]
		}
		// If the topic's size limit was lowered, a record that is now too large gets a batch of its own. The broker
		// then refuses only that record, and its failure is reported in order.
		size, alone := fields.EncodedSize(), fields.Size() > t.maxRecordBytes
		// If the topic has become compacted, the records with no key get batches of their own for the same reason.
		if alone || !q.fits(size) || t.compacted && q.open.hasKeyless != (fields.Key == nil) {
			p.openBatch(q, number, old.deadline)
		}
		b := q.open
		b.builder.AddEncoded(encoded)
		b.noteKey(fields.Key)
		p.charge(b, size+b.track(n))
		if alone {
			q.seal()
		}
	}
}
