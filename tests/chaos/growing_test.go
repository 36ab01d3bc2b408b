package chaos

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/tests/chaos/history"
)

const (
	growingKeys          = 12
	maxGrowingPartitions = 24
)

// growing is a light workload on a topic that the operation "grow" adds partitions to. It has one producer, and a group
// of each mode with two members, all of the Go client.
type growing struct {
	*run
	producer *arus.Producer
	lagging  atomic.Int32 // while it is above 0, the handlers of the even partitions wait

	mu         sync.Mutex
	partitions int32                      // the highest count that has been asked for
	stored     []uint64                   // the numbers of the acknowledged records
	handled    map[string]map[uint64]bool // by group
}

func (r *run) newGrowing() *growing {
	g := &growing{run: r, partitions: 1, handled: map[string]map[uint64]bool{}}
	r.filtered.awaitTopic(history.Growing, g.partitions)
	clients := []*arus.Client{r.filtered.client, r.filtered.newClient(r.brokers...)}
	for name, mode := range modes {
		group := history.Growing + "-" + name
		g.handled[group] = map[uint64]bool{}
		r.await("group "+group+" is made", func() error {
			_, err := call(r, r.anyBroker().admin.CreateGroup, &arusv1.CreateGroupRequest{
				Name: group, Mode: mode, Bindings: []*arusv1.Binding{{Topic: history.Growing}},
				Config: &arusv1.GroupConfig{MaxAttempts: new(int32(0))},
			})
			return unless(err == nil || refusedAs(err, errs.GroupExists), "%v", err)
		})
		for _, client := range clients {
			g.addMember(client, group)
		}
	}
	r.await("the growing topic has a producer", func() (err error) {
		g.producer, err = clients[1].NewProducer(r.ctx, arus.ProducerConfig{Topic: history.Growing})
		return err
	})
	return g
}

func (g *growing) addMember(client *arus.Client, group string) {
	config := arus.ConsumerConfig{
		Group: group, Concurrency: growingKeys, SessionTimeout: history.SessionTimeout, ProgressTimeout: history.ProgressTimeout,
		OnGap: func(gap arus.Gap) { g.broke(group, gap) },
	}
	g.await("group "+group+" has a member", func() error {
		ctx, cancel := context.WithTimeout(g.ctx, callTimeout)
		defer cancel()
		member, err := client.NewConsumer(ctx, config, func(ctx context.Context, r *arus.Record) error { return g.handle(ctx, group, r) })
		if err == nil {
			g.tasks.Go(func() { g.filtered.superviseMember(group, member) })
		}
		return err
	})
}

func (g *growing) handle(ctx context.Context, group string, r *arus.Record) error {
	for r.Partition%2 == 0 && g.lagging.Load() > 0 && ctx.Err() == nil {
		sleep(ctx, 20*time.Millisecond)
	}
	id, err := strconv.ParseUint(string(r.Value), 10, 64)
	if err != nil {
		return err
	}
	g.Add(history.Event{Op: history.GrowingHandled, Who: "member", Group: group, Key: string(r.Key), ID: id, Partition: r.Partition})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.handled[group][id] = true
	return nil
}

// produce sends records until ctx ends, and then waits until both groups have handled those that were acknowledged.
func (g *growing) produce(ctx context.Context) {
	for id := uint64(1); ctx.Err() == nil; id++ {
		key := fmt.Sprint("k", id%growingKeys)
		// A record that is not sent, or not acknowledged, is left out of the history.
		_ = g.producer.Send(ctx, &arus.Record{Key: []byte(key), Value: fmt.Append(nil, id)}, func(_ arus.Receipt, err error) {
			if err == nil {
				g.noteStored(key, id)
			}
		})
		sleep(ctx, g.Pace(40*time.Millisecond))
	}
	_ = g.producer.Close(g.ctx)
	g.await("the growing topic's groups have finished", g.checkFinished)
}

func (g *growing) noteStored(key string, id uint64) {
	g.Add(history.Event{Op: history.GrowingStored, Who: "producer", Key: key, ID: id})
	g.mu.Lock()
	defer g.mu.Unlock()
	g.stored = append(g.stored, id)
}

func (g *growing) checkFinished() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for group, handled := range g.handled {
		for _, id := range g.stored {
			if !handled[id] {
				return fmt.Errorf("group %s has not handled record %d", group, id)
			}
		}
	}
	return nil
}

// grow adds a partition while the groups lag in some partitions, so that the keys which leave those could overtake
// themselves.
func grow(inj *injection) {
	g := inj.growing
	g.mu.Lock()
	g.partitions = min(g.partitions+1, maxGrowingPartitions)
	count := g.partitions
	g.mu.Unlock()
	inj.note("to %d partitions", count)
	defer inj.note("ends")

	g.lagging.Add(1)
	time.AfterFunc(between(inj.Rand, time.Second, 2*time.Second), func() { g.lagging.Add(-1) })
	inj.sleep(between(inj.Rand, 200*time.Millisecond, 500*time.Millisecond))
	request := &arusv1.UpdateTopicRequest{Name: history.Growing, Config: &arusv1.TopicConfig{Partitions: &count}}
	if _, err := call(g.run, g.anyBroker().admin.UpdateTopic, request); err == nil {
		g.Add(history.Event{Op: history.GrowingGrew, Who: "run", Count: int(count)})
	}
	inj.sleep(2 * time.Second) // The groups catch up before the next growth.
}
