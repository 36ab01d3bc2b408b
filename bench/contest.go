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

// A contest is one load, which its entries take in turn. Their brokers run throughout it, and no others do.
type contest struct {
	name    string
	plan    load.Plan
	entries []entry
}

type entry struct {
	name  string
	on    *broker.Start // entries with the same one share a broker; nil if the trial needs none
	topic broker.Topic
	trial trial
}

// A trial is one run of an entry.
type trial func(ctx context.Context, h *heat) (figures, error)

// A heat is what a trial works with. Its topic is new.
type heat struct {
	broker.Broker
	*venue
	label string
	plan  load.Plan
	topic broker.Topic
}

// A venue is what lasts for a contest.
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
			e := entries[(n+i)%len(entries)] // None always comes first.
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
