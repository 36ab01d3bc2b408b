package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/arusmq/arus/bench/broker"
	"github.com/arusmq/arus/cmd/arus/load"
)

const recordsPerTransaction = 10

// A committer is a load.Producer that puts its records in transactions.
type committer struct {
	broker.TransactionalProducer
	uncommitted int
	commitTimes []time.Duration
}

func (c *committer) Send(ctx context.Context, key, value []byte, done func(error)) error {
	if c.uncommitted == 0 {
		if err := c.Begin(ctx); err != nil {
			return err
		}
	}
	if err := c.TransactionalProducer.Send(ctx, key, value, done); err != nil {
		return err
	}
	c.uncommitted++
	if c.uncommitted < recordsPerTransaction {
		return nil
	}
	return c.Flush(ctx)
}

// Flush commits the open transaction, if there is one.
func (c *committer) Flush(ctx context.Context) error {
	if c.uncommitted == 0 {
		return nil
	}
	began := time.Now()
	err := c.Commit(ctx)
	c.uncommitted, c.commitTimes = 0, append(c.commitTimes, time.Since(began))
	return err
}

// inTransactions has producers fill the topic in transactions, and checks that a group then reads all of it.
func inTransactions(count int) trial {
	return func(ctx context.Context, h *heat) (figures, error) {
		committers, producers := make([]*committer, count), make([]load.Producer, count)
		for i := range committers {
			p, err := h.Broker.(broker.Transactor).TransactionalProducer(ctx, h.topic, fmt.Sprint("producer-", i))
			if err != nil {
				return nil, err
			}
			defer p.Close(ctx)
			committers[i] = &committer{TransactionalProducer: p}
			producers[i] = committers[i]
		}
		run := load.New(h.plan)
		endProfile := h.profile("in")
		took, err := run.Produce(ctx, nil, producers...)
		endProfile()
		if err != nil {
			return nil, err
		}
		var times []time.Duration
		for _, c := range committers {
			times = append(times, c.commitTimes...)
		}
		slices.Sort(times)
		at := func(percentile int) float64 { return times[len(times)*percentile/100].Seconds() * 1000 }
		return figures{committed: float64(len(times)) / took.Seconds(), p50: at(50), p99: at(99)}, h.readBack(ctx, h.topic, run)
	}
}

// readBack fails unless a topic has the records that a run sent.
func (h *heat) readBack(ctx context.Context, t broker.Topic, run *load.Run) error {
	stop, err := h.Consume(ctx, t, run.Receive)
	if err != nil {
		return err
	}
	return cmp.Or(run.AwaitAll(ctx), stop(), run.Verify())
}

// worker fills the topic, and then times a worker that copies it to another, from its first record to its last commit.
func worker(guarantee broker.Guarantee) trial {
	return func(ctx context.Context, h *heat) (figures, error) {
		plan := h.plan
		if guarantee == broker.AtLeastOnce { // It would take minutes over as many records as the others get.
			plan.Duration /= 20
		}
		run, output := load.New(plan), h.topic
		output.Name += "-output"
		if err := h.Create(ctx, output); err != nil {
			return nil, err
		}
		if _, err := h.produce(ctx, run, 1); err != nil {
			return nil, err
		}
		settle()
		endProfile := h.profile("out")
		first, allHandled := sync.OnceValue(time.Now), make(chan struct{})
		var handled atomic.Int64
		stop, err := h.Broker.(broker.Copier).Copy(ctx, h.topic, output, guarantee, func() {
			first()
			if handled.Add(1) == run.Sent() {
				close(allHandled)
			}
		})
		if err != nil {
			return nil, err
		}
		select {
		case <-allHandled:
		case <-ctx.Done():
		}
		err = stop()
		found := figures{consumed: float64(run.Sent()) / time.Since(first()).Seconds()}
		endProfile()
		if err != nil {
			return nil, err
		}
		return found, cmp.Or(h.readBack(ctx, output, run), h.Delete(ctx, output))
	}
}
