package arus

import (
	"context"
	"errors"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// Seek moves the group's offset in a partition that this consumer holds, back or
// forward. The record in hand is finished but not committed. It waits, until ctx
// ends, while the consumer reconnects. A handler may call it.
func (c *Consumer) Seek(ctx context.Context, topic string, partition int32, to Position) error {
	for doubt := false; ; {
		again, err := c.seekOnce(ctx, TopicPartition{topic, partition}, to)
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

// seekOnce seeks on one stream, and reports whether to do so again on the next.
func (c *Consumer) seekOnce(ctx context.Context, tp TopicPartition, to Position) (again bool, err error) {
	if err := c.lockConnected(ctx); err != nil {
		return false, err
	}
	p, err := c.held(tp)
	if err != nil {
		c.mu.Unlock()
		return false, err
	}
	e, m, final := p.epoch, c.conn, make(chan error, 1)
	setback := ErrUnavailable.errorf("the connection broke during the seek").inDoubt()
	seek := &arusv1.Command_Seek{Seek: &arusv1.Seek{Topic: tp.Topic, Partition: tp.Partition, To: to.Proto()}}
	m.post(&arusv1.Command{Kind: seek}, func(refusal *Error) {
		switch {
		case refusal == nil:
			c.retire(e)
			final <- nil
		case m.passes(refusal):
			setback = refusal
		default:
			final <- refusal
		}
	})
	c.mu.Unlock()

	select {
	case err := <-final:
		return false, err
	case <-ctx.Done():
		return false, interrupted(ctx)
	case <-m.ended: // No reply comes after this.
		if len(final) > 0 {
			return false, <-final
		}
		return true, setback
	}
}

// lockConnected takes the consumer's lock once it has a stream, unless it fails.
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
