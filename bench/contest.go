package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"syscall"
	"time"

	"github.com/arusmq/arus/bench/broker"
	"github.com/arusmq/arus/cmd/arus/load"
)

// settleTime lets a broker finish deleting one run's files before the next run.
const settleTime = 500 * time.Millisecond

// A contest is one workload, which each of its entries runs in turn. An entry is one setup to be measured, such as
// Kafka with fsync. The entries' brokers stay up for the whole contest, and no other brokers run meanwhile.
type contest struct {
	name    string
	plan    load.Plan
	entries []entry
}

type entry struct {
	name  string
	on    *broker.Start // entries with the same pointer share a broker; nil if the trial needs no shared broker
	topic broker.Topic
	trial trial
}

// A trial runs an entry once, and returns what it measured.
type trial func(ctx context.Context, h *heat) (figures, error)

// A heat holds the inputs of one trial: the broker, the load plan and a newly created topic.
type heat struct {
	broker.Broker
	*venue
	label string
	plan  load.Plan
	topic broker.Topic
}

// A venue holds what all trials of a contest share: a scratch folder, the running brokers and the JVMs.
type venue struct {
	dir     string
	brokers map[*broker.Start]broker.Broker
	drivers map[string]*javaDriver
}

func (c contest) hold(ctx context.Context, chosen *regexp.Regexp, all results) (err error) {
	entries := slices.DeleteFunc(slices.Clone(c.entries), func(e entry) bool { return !chosen.MatchString(c.name + "/" + e.name) })
	v := &venue{brokers: map[*broker.Start]broker.Broker{}, drivers: map[string]*javaDriver{}}
	if v.dir, err = os.MkdirTemp(*scratch, "arus-bench-"); err != nil {
		return err
	}
	defer v.close()
	c.plan.Duration = *duration
	for n := range *warmUps + *runs {
		for i := range entries {
			e := entries[(n+i)%len(entries)] // The order rotates, so that no entry always runs first.
			e.topic.Name = fmt.Sprint(e.name, "-", n)
			found, err := v.run(ctx, e, &heat{venue: v, label: c.name + "-" + e.topic.Name, plan: c.plan, topic: e.topic})
			if err != nil {
				return fmt.Errorf("%s: %w", e.name, err)
			}
			if n < *warmUps {
				log.Printf("%s/%s, warming up: %v", c.name, e.name, found)
				continue
			}
			log.Printf("%s/%s: %v", c.name, e.name, found)
			all.add(c.name, e.name, found)
		}
	}
	return nil
}

func (v *venue) run(ctx context.Context, e entry, h *heat) (found figures, err error) {
	if e.on == nil {
		settle()
		return e.trial(ctx, h)
	}
	if h.Broker = v.brokers[e.on]; h.Broker == nil {
		if h.Broker, err = v.start(ctx, *e.on); err != nil {
			return nil, err
		}
		v.brokers[e.on] = h.Broker
	}
	if err := h.Create(ctx, h.topic); err != nil {
		return nil, err
	}
	settle()
	if found, err = e.trial(ctx, h); err != nil {
		return nil, err
	}
	return found, h.Delete(ctx, h.topic)
}

// settle writes out what the last run left in the page cache, so that the next does not pay for it.
func settle() {
	syscall.Sync()
	time.Sleep(settleTime)
	syscall.Sync()
}

func (v *venue) start(ctx context.Context, start broker.Start) (broker.Broker, error) {
	dir, err := os.MkdirTemp(v.dir, "")
	if err != nil {
		return nil, err
	}
	return start(ctx, dir)
}

func (v *venue) close() {
	for _, d := range v.drivers {
		d.close()
	}
	for _, b := range v.brokers {
		b.Servers().Kill()
	}
	if err := os.RemoveAll(v.dir); err != nil {
		log.Print(err)
	}
}
