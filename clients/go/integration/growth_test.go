package integration

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/testsupport/testbroker"
	"github.com/arusmq/arus/server"
)

const growthKeys = 40

// An orderByKey is a handler that checks that each key's records come in the order of their numbers.
type orderByKey struct {
	mu      sync.Mutex
	next    [growthKeys]int // how many records of each key have been handled
	handled int
	wrong   error
}

func (o *orderByKey) handle(_ context.Context, r *arus.Record) error {
	if r.Partition == 0 {
		time.Sleep(time.Millisecond) // The group lags most here, so a key that moves away could overtake itself.
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	key, place := numberOf(r)%growthKeys, numberOf(r)/growthKeys
	if place > o.next[key] && o.wrong == nil {
		o.wrong = fmt.Errorf("record %d of key %d came from partition %d before its record %d", place, key, r.Partition, o.next[key])
	}
	if place == o.next[key] { // An earlier one is a repeat, which a rebalance may cause.
		o.next[key]++
		o.handled++
	}
	return nil
}

func (o *orderByKey) await(t *testing.T, group string, records int) {
	t.Helper()
	eventually(t, group+" has handled every record", func() bool {
		o.mu.Lock()
		defer o.mu.Unlock()
		if o.wrong != nil {
			t.Fatalf("%s: %v", group, o.wrong)
		}
		return o.handled == records
	})
}

func TestKeysKeepTheirOrderWhileATopicGrows(t *testing.T) {
	t.Parallel()
	var clients []*arus.Client
	for _, b := range testbroker.StartCluster(t, 3, server.Config{}) {
		clients = append(clients, newClient(t, b.Addr()))
	}
	createTopic(t, clients[0], "t", 2)
	orders := map[string]*orderByKey{}
	consume := func(group string, mode arus.Mode) {
		orders[group] = new(orderByKey)
		for _, client := range clients[1:] {
			newConsumer(t, client, arus.ConsumerConfig{Group: group, Topics: []string{"t"}, Mode: mode, From: arus.Earliest()}, orders[group].handle)
		}
	}
	consume("stream", arus.Stream)
	consume("queue", arus.Queue)

	ctx, p, sent := bounded(t), newProducer(t, clients[0], arus.ProducerConfig{Topic: "t"}), 0
	send := func(records int) {
		for range records {
			r := numbered(sent)
			r.Key = []byte(strconv.Itoa(sent % growthKeys))
			check(t, p.Send(ctx, r, nil))
			sent++
		}
	}
	for i, count := range []int32{3, 5, 8} {
		send(300)
		grown := make(chan error, 1)
		go func() {
			_, err := clients[i].Admin().UpdateTopic(ctx, "t", &arusv1.TopicConfig{Partitions: &count})
			grown <- err
		}()
		for ; len(grown) == 0; time.Sleep(2 * time.Millisecond) { // Batches are in flight throughout the growth.
			send(4)
		}
		check(t, <-grown)
		send(100)
		check(t, p.Flush(ctx))
	}
	consume("late-stream", arus.Stream)
	consume("late-queue", arus.Queue)
	for group, order := range orders {
		order.await(t, group, sent)
	}
}

// With no count, the batch could be stored after the cut, though its keys were partitioned before it.
func TestABatchInDoubtKeepsItsCountIfTheBrokerHasCuts(t *testing.T) {
	t.Parallel()
	s, p := startClosingScript(t, "cuts")
	p.send(t, 1)
	call := await(t, s.produces)
	call.expect(t, 0).doubt()
	again := call.expect(t, 0)
	again.store(0)
	wantEqual(t, []int32{again.partitionCount}, 1)
}
