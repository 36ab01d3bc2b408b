package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/loopback"
	"github.com/arusmq/arus/tests/chaos/history"
)

// A worker is a member of an exactly-once group, which turns each input into one output. It reaches the brokers through
// links of its own, so that it can be cut off alone.
type worker struct {
	*transactional
	group, name string
	links       map[string]*loopback.Link // by the address that they lead to
	fenced      chan struct{}             // gets a value when it has stopped because it has lost its producer's name
	// start begins a life of the worker, and returns what ends it: in good order, or as a crash would.
	start func(*worker) (stop func(orderly bool), _ error)
}

func (w *transactional) addWorker(group, name string, start func(*worker) (func(bool), error)) {
	one := &worker{
		transactional: w, group: group, name: group + "-" + name, start: start,
		links: map[string]*loopback.Link{}, fenced: make(chan struct{}),
	}
	for _, b := range w.brokers {
		one.links[b.front.Addr()] = loopback.NewLink(w.t, b.front.Addr(), nil)
	}
	w.workers = append(w.workers, one)
}

// work keeps the worker going until working ends. Until sending ends, it is also closed, crashed or cut off every few seconds.
func (w *worker) work(sending, working context.Context) {
	for working.Err() == nil {
		stop, err := w.start(w)
		if err != nil {
			w.logger(w.name).Warn("it cannot start", "error", err)
			sleep(working, 100*time.Millisecond)
			continue
		}
		w.live(sending, working)
		stop(sending.Err() != nil || rand.N(2) == 0)
	}
}

// live returns when it is time to end the worker's present life.
func (w *worker) live(sending, working context.Context) {
	for {
		select {
		case <-w.fenced:
			return
		case <-working.Done():
			return
		case <-time.After(rand.N(8 * time.Second)):
		}
		if sending.Err() != nil {
			continue
		}
		if rand.N(2) == 0 {
			return
		}
		w.cutOff(sending)
	}
}

// cutOff holds back the worker's traffic, or only the answers to it, and often for longer than its session lasts. That
// traffic then arrives late, or never.
func (w *worker) cutOff(ctx context.Context) {
	w.inflicted.add("a worker is cut off", 1)
	var cuts healing
	deaf := rand.N(2) == 0
	for _, link := range w.links {
		if cuts.add(link.Cut(loopback.Back)); !deaf {
			cuts.add(link.Cut(loopback.Out))
		}
	}
	if sleep(ctx, rand.N(2*history.SessionTimeout)); rand.N(2) == 0 {
		for _, link := range w.links {
			link.Reset()
		}
	}
	cuts.heal()
}

// emit writes down the output for an input, and returns its value. Each call gives another, so that a repeat shows.
func (w *worker) emit(input []byte, fails bool) []byte {
	e := history.Event{Op: history.Emitting, Who: w.name, Group: w.group, Key: string(input), Value: fmt.Sprint("output-", w.serial.Add(1))}
	if fails {
		e.Text = history.HandlerFails
	}
	w.Add(e)
	return []byte(e.Value)
}

// addGoWorkers makes a group that never gives up on a record, with two members. One has a name for its producer.
func (w *transactional) addGoWorkers(group string, mode arusv1.GroupMode) {
	w.await("group "+group+" is made", func() error {
		_, err := call(w.run, w.anyBroker().admin.CreateGroup, &arusv1.CreateGroupRequest{
			Name: group, Mode: mode, Bindings: []*arusv1.Binding{{Topic: history.Inputs}},
			Config: &arusv1.GroupConfig{MaxAttempts: new(int32(0)), Backoff: durationpb.New(20 * time.Millisecond)},
		})
		return unless(err == nil || refusedAs(err, errs.GroupExists), "%v", err)
	})
	w.addWorker(group, "named", func(one *worker) (func(bool), error) { return one.startGo(one.name) })
	w.addWorker(group, "nameless", func(one *worker) (func(bool), error) { return one.startGo("") })
}

func (w *worker) startGo(producer string) (stop func(orderly bool), _ error) {
	config := arus.Config{ServersOnly: true, Logger: w.logger(w.name)}
	for _, link := range w.links {
		config.Servers = append(config.Servers, link.Addr())
	}
	client, err := arus.NewClient(config)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(w.ctx, callTimeout)
	defer cancel()
	member, err := client.NewExactlyOnceConsumer(ctx, arus.ConsumerConfig{
		Group: w.group, Topics: []string{history.Inputs}, MemberID: w.name,
		SessionTimeout: history.SessionTimeout, ProgressTimeout: history.ProgressTimeout,
		OnGap: func(gap arus.Gap) { w.broke(w.name, gap) },
	}, arus.TransactionalProducerConfig{Name: producer, Timeout: transactionTimeout}, w.handle)
	if err != nil {
		return nil, errors.Join(err, client.Close())
	}
	return w.superviseGo(client, member), nil
}

// superviseGo fails the run if a member stops by itself, unless it is fenced: a link may have held back an earlier opening
// of its name. It returns what stops the member.
func (w *worker) superviseGo(client *arus.Client, member *arus.Consumer) (stop func(orderly bool)) {
	running, stopping := context.WithCancel(w.ctx)
	w.tasks.Go(func() {
		<-member.Done()
		switch {
		case running.Err() != nil:
		case errors.Is(member.Err(), arus.ErrProducerFenced):
			w.inflicted.add("a worker is fenced by a late opening", 1)
			select {
			case w.fenced <- struct{}{}:
			case <-running.Done():
			}
		default:
			w.broke(w.name, member.Err())
		}
	})
	return func(orderly bool) {
		if stopping(); orderly {
			ctx, cancel := context.WithTimeout(w.ctx, callTimeout)
			defer cancel()
			_ = member.Close(ctx) // Under a fault it may end as a crash does.
		}
		client.Close()
		<-member.Done()
	}
}

// handle fails at times, after it has sent its output.
func (w *worker) handle(ctx context.Context, r *arus.Record, out *arus.Output) error {
	fails := rand.N(20) == 0
	if err := out.Send(ctx, &arus.Record{Topic: history.Outputs, Key: r.Value, Value: w.emit(r.Value, fails)}); err != nil {
		return err
	}
	return unless(!fails, "the handler fails on purpose")
}
