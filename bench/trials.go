package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"sync"
	"time"

	"github.com/arusmq/arus/bench/broker"
	"github.com/arusmq/arus/cmd/arus/load"
)

// inAndOut has producers fill the topic, and then a group read it all. The group is timed from its first record.
func inAndOut(producers int) trial {
	return func(ctx context.Context, h *heat) (figures, error) {
		run := load.New(h.plan)
		producing, err := h.produce(ctx, run, producers)
		if err != nil {
			return nil, err
		}
		settle()
		defer h.profile("out")()
		first := sync.OnceValue(time.Now)
		stop, err := h.Consume(ctx, h.topic, func(partition int32, value []byte) {
			first()
			run.Receive(partition, value)
		})
		if err != nil {
			return nil, err
		}
		if err := cmp.Or(run.AwaitAll(ctx), stop(), run.Verify()); err != nil {
			return nil, err
		}
		consuming, sent := time.Since(first()), float64(run.Sent())
		peak, err := h.Servers()[0].PeakMemory()
		return figures{produced: sent / producing.Seconds(), consumed: sent / consuming.Seconds(), memory: float64(peak) / (1 << 20)}, err
	}
}

func (h *heat) produce(ctx context.Context, run *load.Run, n int) (time.Duration, error) {
	producers := make([]load.Producer, n)
	for i := range producers {
		p, err := h.Producer(ctx, h.topic, h.plan.Wait || h.plan.Rate > 0)
		if err != nil {
			return 0, err
		}
		defer p.Close(ctx)
		producers[i] = p
	}
	runtime.GC()
	defer h.profile("in")()
	return run.Produce(ctx, nil, producers...)
}

// endToEnd measures the latency from one producer to a group that reads meanwhile. A short unmeasured run comes first,
// so that the group has joined.
func endToEnd(ctx context.Context, h *heat) (figures, error) {
	brief := h.plan
	brief.Duration /= 10
	opening, run := load.New(brief), load.New(h.plan)
	var current sync.Mutex
	receiver := opening
	stop, err := h.Consume(ctx, h.topic, func(partition int32, value []byte) {
		current.Lock()
		defer current.Unlock()
		receiver.Receive(partition, value)
	})
	if err != nil {
		return nil, err
	}
	for _, r := range []*load.Run{opening, run} {
		current.Lock()
		receiver = r
		current.Unlock()
		if _, err := h.produce(ctx, r, 1); err != nil {
			return nil, err
		}
		if err := r.AwaitAll(ctx); err != nil {
			return nil, err
		}
	}
	at := func(p float64) float64 { return run.Deliveries.Percentile(p).Seconds() * 1000 }
	return figures{p50: at(50), p99: at(99)}, cmp.Or(stop(), run.Verify())
}

// bareDisk measures the disk without a broker. It appends to one file, with an fsync for every 4 MiB.
func bareDisk(_ context.Context, h *heat) (figures, error) {
	f, err := os.Create(filepath.Join(h.dir, "bare"))
	if err != nil {
		return nil, err
	}
	chunk := make([]byte, 4<<20)
	rand.Read(chunk)
	began, written := time.Now(), 0
	for ; err == nil && time.Since(began) < h.plan.Duration; written += len(chunk) {
		_, err = f.Write(chunk)
		err = cmp.Or(err, f.Sync())
	}
	found := figures{produced: float64(written/h.plan.Size) / time.Since(began).Seconds()}
	return found, errors.Join(err, f.Close(), os.Remove(f.Name()))
}

// firstAck measures the time to start a broker that has no data, create a topic and store one record.
func firstAck(start broker.Start) trial {
	return func(ctx context.Context, h *heat) (figures, error) {
		b, err := h.start(ctx, start)
		if err != nil {
			return nil, err
		}
		defer b.Servers().Kill()
		if err := b.Create(ctx, h.topic); err != nil {
			return nil, err
		}
		p, err := b.Producer(ctx, h.topic, true)
		if err != nil {
			return nil, err
		}
		defer p.Close(ctx)
		err = cmp.Or(p.Send(ctx, nil, []byte("first"), nil), p.Flush(ctx))
		return figures{startUp: time.Since(b.Servers()[0].Began).Seconds() * 1000}, err
	}
}
