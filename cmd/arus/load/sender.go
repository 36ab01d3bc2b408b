package load

import (
	"context"
	"encoding/binary"
	"time"
)

// A sender is one producer's part of a run: every stride-th record.
type sender struct {
	*Run
	producer     Producer
	began        time.Time
	stop         <-chan struct{}
	next, stride int
}

func (s *sender) run(ctx context.Context) error {
	for s.failed() == nil {
		due, ok := s.awaitTurn(ctx)
		if !ok {
			break
		}
		err := s.sendTimed(ctx, due)
		if err == nil && s.plan.Rate == 0 && !s.plan.Wait {
			err = s.sendUntimed(ctx, min(sampleEvery-1, noiseBytes/s.plan.Size))
		}
		if err != nil {
			return err
		}
	}
	return s.producer.Flush(ctx)
}

// awaitTurn waits until the next record is due, and returns that due time. ok is false if the run is over.
func (s *sender) awaitTurn(ctx context.Context) (due time.Time, ok bool) {
	now := time.Now()
	due = now
	if s.plan.Rate > 0 {
		due = s.began.Add(time.Duration(float64(s.next) / float64(s.plan.Rate) * float64(time.Second)))
	}
	if end := s.began.Add(s.plan.Duration); !due.Before(end) || !now.Before(end) {
		return due, false
	}
	if due.After(now) {
		select {
		case <-time.After(due.Sub(now)):
		case <-s.stop:
		case <-ctx.Done():
		}
	}
	select {
	case <-s.stop:
		return due, false
	default:
		return due, ctx.Err() == nil
	}
}

func (s *sender) take() (key, value []byte) {
	key, value = s.records.at(s.next)
	s.next += s.stride
	return key, value
}

func (s *sender) sendTimed(ctx context.Context, due time.Time) error {
	var acked chan struct{}
	if s.plan.Wait {
		acked = make(chan struct{})
	}
	key, value := s.take()
	stamp := due.Sub(s.epoch)
	err := s.producer.Send(ctx, key, stamped(value, stamp), func(err error) {
		if err != nil {
			s.failure.CompareAndSwap(nil, &err)
		}
		s.Acks.add(time.Since(due))
		if acked != nil {
			close(acked)
		}
	})
	if err != nil {
		return err
	}
	s.sent.add(1, int64(stamp))
	if acked != nil {
		select {
		case <-acked:
		case <-ctx.Done():
		}
	}
	return nil
}

func (s *sender) sendUntimed(ctx context.Context, count int) error {
	var sum int64
	for range count {
		key, value := s.take()
		if err := s.producer.Send(ctx, key, value, nil); err != nil {
			return err
		}
		sum += int64(binary.LittleEndian.Uint64(value))
	}
	s.sent.add(int64(count), sum)
	return nil
}
