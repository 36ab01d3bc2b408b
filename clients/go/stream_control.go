package arus

import (
	"context"
	"errors"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// Pause stops calling the handler for a partition after the current record, until Resume or until the partition moves.
// A handler may call it. In a queue group it fails with ErrModeMismatch, as Resume and Seek do.
func (c *Consumer) Pause(topic string, partition int32) error {
	tp := TopicPartition{topic, partition}
	return c.setPaused(tp, true, pauseCommand(tp))
}

// Resume undoes Pause.
func (c *Consumer) Resume(topic string, partition int32) error {
	resume := &arusv1.Command_Resume{Resume: &arusv1.Resume{Topic: topic, Partition: partition}}
	return c.setPaused(TopicPartition{topic, partition}, false, &arusv1.Command{Kind: resume})
}

func (c *Consumer) setPaused(tp TopicPartition, paused bool, command *arusv1.Command) error {
	s, ok := c.member.(*streamMember)
	if !ok {
		return ErrModeMismatch.errorf("%q is a queue group, whose members have no partitions to pause or resume; close the consumer instead", c.cfg.Group)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	p, err := s.held(tp)
	if err != nil || p.paused == paused {
		return err
	}
	p.paused = paused
	p.interrupt()
	if c.conn != nil {
		c.conn.post(command, nil)
	}
	return nil
}

// held returns a partition that the consumer holds. The caller has the lock.
func (s *streamMember) held(tp TopicPartition) (*partition, error) {
	if p := s.partitions[tp]; p != nil && p.epoch != nil {
		return p, nil
	}
	return nil, ErrNotAssigned.errorf("this consumer does not hold partition %d of the topic %.249q", tp.Partition, tp.Topic)
}

// Seek moves the group's offset in a partition that this consumer holds, back or forward. The current record is
// finished but not committed, so what an exactly-once handler sends for it is dropped. The outputs of earlier records
// are committed first. While the consumer is reconnecting, Seek waits until ctx ends. A handler may call it.
func (c *Consumer) Seek(ctx context.Context, topic string, partition int32, to Position) error {
	s, ok := c.member.(*streamMember)
	if !ok {
		return ErrModeMismatch.errorf("%q is a queue group, whose members have no partitions to seek in; move the group with Admin.SeekGroup", c.cfg.Group)
	}
	resume, err := s.drainOutputs(ctx, TopicPartition{topic, partition})
	defer resume()
	if err != nil {
		return err
	}
	for doubt := false; ; {
		again, err := s.seekOnce(ctx, TopicPartition{topic, partition}, to)
		if again {
			doubt = doubt || errors.Is(err, ErrOutcomeUnknown)
			continue
		}
		if err == nil || !doubt {
			return err
		}
		if failure, ok := errors.AsType[*Error](err); ok {
			return failure.inDoubt()
		}
		return interrupted(ctx)
	}
}

// seekOnce tries a seek on the current stream. again reports whether the seek should be retried on the next stream.
func (s *streamMember) seekOnce(ctx context.Context, tp TopicPartition, to Position) (again bool, err error) {
	if err := s.lockConnected(ctx); err != nil {
		return false, err
	}
	p, err := s.held(tp)
	if err != nil {
		s.mu.Unlock()
		return false, err
	}
	e, m, final := p.epoch, s.conn, make(chan error, 1)
	retryErr := ErrUnavailable.errorf("the connection broke during the seek").inDoubt()
	seek := &arusv1.Command_Seek{Seek: &arusv1.Seek{Topic: tp.Topic, Partition: tp.Partition, To: to.Proto()}}
	m.post(&arusv1.Command{Kind: seek}, func(refusal *Error) {
		switch {
		case refusal == nil:
			s.retire(e)
			final <- nil
		case m.retryOnNextStream(refusal):
			retryErr = refusal
		default:
			final <- refusal
		}
	})
	s.mu.Unlock()

	select {
	case err := <-final:
		return false, err
	case <-ctx.Done():
		return false, interrupted(ctx)
	case <-m.ended: // No reply comes after this.
		if len(final) > 0 {
			return false, <-final
		}
		return true, retryErr
	}
}

// lockConnected waits until the consumer has a stream, and returns with its lock held. On an error the lock is not
// held.
func (c *Consumer) lockConnected(ctx context.Context) error {
	for {
		c.mu.Lock()
		if c.conn != nil {
			return nil
		}
		connected := c.connected
		c.mu.Unlock()
		select {
		case <-connected:
		case <-c.done:
			return ErrClosed.errorf("the consumer is closed")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
