package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"strconv"
	"time"

	"github.com/arusmq/arus/bench/broker"
	"github.com/arusmq/arus/cmd/arus/load"
)

const (
	// tableBytes is the size of the keys and values that are compacted.
	tableBytes = 512 << 20
	// Keys are numbered from firstKey, so that all have the same length.
	firstKey = 10_000_000
	keyBytes = len("key-10000000")
	// longestCompaction bounds what a producer writes to the disk during one.
	longestCompaction = 30 * time.Second
)

// A keyedLog is the records to compact, which are the same in every run. Each has a random key, from half as many keys as
// there are records, so 43% are the last of their key. A value begins with its record's number.
type keyedLog struct {
	valueBytes int
	keyOf      []int32 // by record
	isLast     []bool  // by record: no later one has its key
	keys       int
}

func newKeyedLog(records, valueBytes int) *keyedLog {
	l := &keyedLog{valueBytes: valueBytes, keyOf: make([]int32, records), isLast: make([]bool, records)}
	random := mathrand.New(mathrand.NewPCG(1, 1))
	seen := make([]bool, records/2)
	for i := records - 1; i >= 0; i-- {
		key := random.Int32N(int32(len(seen)))
		if !seen[key] {
			l.isLast[i], seen[key] = true, true
			l.keys++
		}
		l.keyOf[i] = key
	}
	return l
}

func (l *keyedLog) store(ctx context.Context, h *heat) error {
	p, err := h.Producer(ctx, h.topic, false)
	if err != nil {
		return err
	}
	defer p.Close(ctx)
	noise := make([]byte, l.valueBytes)
	rand.Read(noise)
	for i, key := range l.keyOf {
		record := append(make([]byte, 0, keyBytes+l.valueBytes), "key-"...)
		record = strconv.AppendInt(record, firstKey+int64(key), 10)
		record = append(binary.LittleEndian.AppendUint64(record, uint64(i)), noise[8:]...)
		if err := p.Send(ctx, record[:keyBytes], record[keyBytes:], nil); err != nil {
			return err
		}
	}
	return p.Flush(ctx)
}

// checker returns a handler for the compacted topic. Once that has been given the last record, verdict says whether it was
// given the last record of each key, in order, and no other.
func (l *keyedLog) checker() (_ broker.Handler, verdict <-chan error) {
	result := make(chan error, 1)
	count, wrong, previous := 0, 0, -1
	return func(_ int32, value []byte) {
		if len(value) == 0 { // See broker.Compactor.
			return
		}
		i := int(binary.LittleEndian.Uint64(value))
		if len(value) != l.valueBytes || i <= previous || !l.isLast[i] {
			wrong++
		}
		count, previous = count+1, i
		switch {
		case i < len(l.keyOf)-1:
		case wrong > 0 || count != l.keys:
			result <- fmt.Errorf("compaction left %d records of %d keys, and %d of them are wrong", count, l.keys, wrong)
		default:
			result <- nil
		}
	}, result
}

func (l *keyedLog) verify(ctx context.Context, h *heat) error {
	handle, verdict := l.checker()
	stop, err := h.Consume(ctx, h.topic, handle)
	if err != nil {
		return err
	}
	select {
	case err = <-verdict:
	case <-time.After(time.Minute):
		err = errors.New("the last record did not come back")
	}
	return cmp.Or(err, stop())
}

// compaction fills a table and calls compact, which has it compacted. It then checks what is left.
func compaction(compact trial) trial {
	return func(ctx context.Context, h *heat) (figures, error) {
		records := newKeyedLog(tableBytes/(keyBytes+h.plan.Size), h.plan.Size)
		if err := records.store(ctx, h); err != nil {
			return nil, err
		}
		settle()
		found, err := compact(ctx, h)
		if err != nil {
			return nil, err
		}
		return found, records.verify(ctx, h)
	}
}

// alone times a compaction on a broker that has nothing else to do.
func alone(ctx context.Context, h *heat) (figures, error) {
	await, err := h.Broker.(broker.Compactor).BeginCompaction(ctx, h.topic)
	if err != nil {
		return nil, err
	}
	defer h.profile("compact")()
	began := time.Now()
	err = await()
	return figures{compacted: tableBytes / time.Since(began).Seconds()}, err
}

// besideProducer times a compaction, and a producer that sends to another topic from its beginning to its end.
func besideProducer(ctx context.Context, h *heat) (figures, error) {
	other, plan := usual, h.plan
	other.Name, plan.Duration = h.topic.Name+"-other", longestCompaction
	if err := h.Create(ctx, other); err != nil {
		return nil, err
	}
	p, err := h.Producer(ctx, other, false)
	if err != nil {
		return nil, err
	}
	defer p.Close(ctx)
	run := load.New(plan)
	await, err := h.Broker.(broker.Compactor).BeginCompaction(ctx, h.topic)
	if err != nil {
		return nil, err
	}
	defer h.profile("compact")()
	var compacting time.Duration
	var compactErr error
	began, ended := time.Now(), make(chan struct{})
	go func() {
		defer close(ended)
		compactErr = await()
		compacting = time.Since(began)
	}()
	producing, err := run.Produce(ctx, ended, p)
	<-ended
	if compacting > longestCompaction {
		compactErr = cmp.Or(compactErr, fmt.Errorf("the compaction took %v, and outlasted the producer", compacting))
	}
	found := figures{compacted: tableBytes / compacting.Seconds(), produced: float64(run.Sent()) / producing.Seconds()}
	return found, cmp.Or(err, compactErr, h.Delete(ctx, other))
}

// inOnly is besideProducer's producer, with no compaction.
func inOnly(ctx context.Context, h *heat) (figures, error) {
	run := load.New(h.plan)
	producing, err := h.produce(ctx, run, 1)
	return figures{produced: float64(run.Sent()) / producing.Seconds()}, err
}
