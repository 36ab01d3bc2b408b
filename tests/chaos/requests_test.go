package chaos

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/tests/chaos/history"
)

const requestCallers = 3

// makeRequests is a light workload of requests, which a queue's member answers. Its clients are in this process, and each
// tries the brokers in an order of its own. It goes on until ctx ends, and then until each caller has had a reply.
func (f *filtered) makeRequests(ctx context.Context) {
	f.awaitTopic(history.Requests, 2)
	worker := f.newClient(f.brokers...)
	config := arus.ConsumerConfig{
		Group: history.Requests, Topics: []string{history.Requests}, Mode: arus.Queue, Concurrency: 2 * requestCallers, MemberID: "replier",
		SessionTimeout: history.SessionTimeout, ProgressTimeout: history.ProgressTimeout,
	}
	f.await("requests have a worker", func() error {
		joining, cancel := context.WithTimeout(f.ctx, callTimeout)
		defer cancel()
		member, err := worker.NewReplyingConsumer(joining, config, f.answer)
		if err == nil {
			f.tasks.Go(func() { f.superviseMember(history.Requests, member) })
		}
		return err
	})
	var callers sync.WaitGroup
	for i := range requestCallers {
		client, name := f.newClient(f.brokers...), fmt.Sprint("caller-", i)
		callers.Go(func() {
			for ctx.Err() == nil {
				_ = f.request(client, name) // The history has its result.
				sleep(ctx, f.Pace(100*time.Millisecond))
			}
			f.await(name+" gets a reply", func() error { return f.request(client, name) })
		})
	}
	callers.Wait()
}

func (f *filtered) answer(_ context.Context, r *arus.Record) (*arus.Record, error) {
	value := string(r.Value)
	f.Add(history.Event{Op: history.Answering, Who: "replier", Value: value, Partition: r.Partition, Offset: r.Offset})
	if strings.HasSuffix(value, history.Rejected) {
		return nil, arus.Reject(errors.New(history.AnswerTo(value)))
	}
	return &arus.Record{Value: []byte(history.AnswerTo(value))}, nil
}

// request makes one request, and writes down how it ended.
func (f *filtered) request(client *arus.Client, who string) error {
	e := history.Event{Op: history.Requesting, Who: who, Value: fmt.Sprint("request-", f.serial.Add(1))}
	if rand.N(10) == 0 {
		e.Value += history.Rejected
	}
	f.Add(e)
	ctx, cancel := context.WithTimeout(f.ctx, history.RequestTimeout)
	defer cancel()
	reply, err := client.Request(ctx, &arus.Record{Topic: history.Requests, Value: []byte(e.Value)})
	switch {
	case err == nil:
		e.Op, e.Text = history.Answered, string(reply.Value)
	case errors.Is(err, arus.ErrRequestFailed):
		e.Op, e.Text = history.RequestFailed, err.Error()
	case errors.Is(err, arus.ErrOutcomeUnknown):
		e.Op, e.Text = history.RequestUnknown, err.Error()
	default:
		e.Op, e.Text = history.RequestRefused, err.Error()
	}
	f.Add(e)
	return err
}
