package integration

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
)

func newReplier(t testing.TB, client *arus.Client, cfg arus.ConsumerConfig, handler arus.ReplyHandler) {
	t.Helper()
	c, err := client.NewReplyingConsumer(bounded(t), cfg, handler)
	check(t, err)
	t.Cleanup(func() { _ = c.Close(within(t, 0)) })
}

func requestOf(value string) *arus.Record { return &arus.Record{Topic: "t", Value: []byte(value)} }

func shout(_ context.Context, r *arus.Record) (*arus.Record, error) {
	return &arus.Record{Value: bytes.ToUpper(r.Value)}, nil
}

func TestEveryRequestGetsItsOwnReply(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]arus.Mode{"stream": arus.Stream, "queue": arus.Queue} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := arustest.Start(t).Client()
			createTopic(t, client, "t", 2)
			_, err := client.Request(bounded(t), requestOf("too soon"))
			wantError(t, err, arus.ErrUnroutable, false)

			newReplier(t, client, arus.ConsumerConfig{Group: "g", Topics: []string{"t"}, Mode: mode, Concurrency: 8}, shout)
			var callers sync.WaitGroup
			ctx := bounded(t)
			for i := range 50 {
				callers.Go(func() {
					reply, err := client.Request(ctx, requestOf(fmt.Sprint("call ", i)))
					if err != nil || string(reply.Value) != fmt.Sprint("CALL ", i) {
						t.Errorf("call %d got %v, %v", i, reply, err)
					}
				})
			}
			callers.Wait()
		})
	}
}

func TestAHandlersOutcomeReachesItsCaller(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 1)
	whole := arus.Record{
		Key: []byte{}, Value: []byte{0xff}, Route: "a.b", ProducerTime: time.UnixMilli(7),
		Headers: []arus.Header{{Name: "h", Value: []byte("v")}, {Name: "empty", Value: []byte{}}, {Name: "null", Null: true}},
	}
	var handled collector[string]
	newReplier(t, client, member(), func(_ context.Context, r *arus.Record) (*arus.Record, error) {
		handled.add(string(r.Value))
		switch string(r.Value) {
		case "whole":
			return &whole, nil
		case "fail":
			return nil, arus.RetryAfter(fmt.Errorf("attempt %d failed", r.Attempt), 0)
		case "reject":
			return nil, arus.Reject(errors.New("no such price"))
		case "large":
			return &arus.Record{Value: make([]byte, 1<<20+1)}, nil
		case "malformed":
			return &arus.Record{Route: "\xff"}, nil
		}
		return nil, nil
	})
	for value, want := range map[string]arus.Record{"whole": whole, "nil": {}} {
		reply, err := client.Request(bounded(t), requestOf(value))
		check(t, err)
		if !reflect.DeepEqual(*reply, want) {
			t.Fatalf("got the reply %#v, want %#v", *reply, want)
		}
	}
	for value, want := range map[string]string{"fail": "attempt 3 failed", "reject": "no such price", "large": "1048577 bytes", "malformed": "route"} {
		_, err := client.Request(bounded(t), requestOf(value))
		wantError(t, err, arus.ErrRequestFailed, false)
		if !strings.Contains(err.Error(), want) {
			t.Fatalf("the error %q lacks %q", err, want)
		}
	}
	wantEqual(t, []int{len(handled.all())}, 8) // Only "fail" is tried again.
}

func TestARecordWhoseReplyHasNowhereToGoIsCommitted(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 1)
	var handled collector[*arus.Record]
	ctx, leave := context.WithCancel(bounded(t))
	left := make(chan struct{})
	newReplier(t, client, member(), func(_ context.Context, r *arus.Record) (*arus.Record, error) {
		leave()
		<-left
		handled.add(r)
		return nil, nil
	})
	_, err := client.Request(ctx, requestOf("its caller leaves"))
	wantError(t, err, context.Canceled, true)
	close(left)

	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	check(t, p.Send(bounded(t), requestOf("not a request"), nil))
	for _, address := range []string{"\xff", "nonsense", fmt.Sprintf("7.%032d", 0)} {
		check(t, p.Send(bounded(t), &arus.Record{Headers: []arus.Header{{Name: "arus-reply-to", Value: []byte(address)}}}, nil))
	}
	awaitCommit(t, client, 0, 5)
	described, err := client.Admin().DescribeGroup(bounded(t), "g")
	check(t, err)
	wantEqual(t, []int{len(handled.all()), int(described.GetSummary().GetDeadLetters())}, 5, 0)
	wantError(t, client.Reply(bounded(t), handled.all()[0], nil), arus.ErrCallerGone, false)
	wantError(t, client.Reply(bounded(t), handled.all()[1], nil), arus.ErrInvalidRequest, false)
}

func TestARequestCanBeAnsweredLaterOrTimeOut(t *testing.T) {
	t.Parallel()
	client := arustest.Start(t).Client()
	createTopic(t, client, "t", 1)
	requests := make(chan *arus.Record, 2)
	newConsumer(t, client, member(), func(_ context.Context, r *arus.Record) error {
		requests <- r
		return nil
	})
	ctx, replied := bounded(t), make(chan error)
	go func() { replied <- client.Reply(ctx, <-requests, requestOf("later")) }()
	reply, err := client.Request(ctx, requestOf("x"))
	check(t, errors.Join(err, await(t, replied)))
	wantEqual(t, []string{string(reply.Value)}, "later")

	_, err = client.Request(within(t, time.Second), requestOf("unanswered"))
	wantError(t, err, arus.ErrRequestTimedOut, true)
	wantError(t, err, context.DeadlineExceeded, true)
}

func TestARequestIsNotSentAgainWhenItsBrokerStops(t *testing.T) {
	t.Parallel()
	cluster := arustest.StartCluster(t, 3)
	createTopic(t, cluster.Client(), "t", 1)
	var handled collector[string]
	newConsumer(t, newClient(t, cluster.Brokers[1].Addr()), member(), func(_ context.Context, r *arus.Record) error {
		handled.add(string(r.Value))
		return nil
	})
	ctx, outcome := bounded(t), make(chan error)
	go func() {
		_, err := cluster.Client().Request(ctx, requestOf("once"))
		outcome <- err
	}()
	handled.await(t, 1)
	cluster.Brokers[0].Stop()
	wantError(t, await(t, outcome), arus.ErrOutcomeUnknown, true)
	wantEqual(t, []int{len(readAll(t, cluster.Client(), "t"))}, 1)
}

func TestRequestsGoOnThroughARestart(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	client := broker.Client()
	createTopic(t, client, "t", 1)
	newReplier(t, client, member(), shout)
	for range 2 {
		reply, err := client.Request(bounded(t), requestOf("x"))
		check(t, err)
		wantEqual(t, []string{string(reply.Value)}, "X")
		broker.Restart()
	}
	broker.Stop()
	_, err := client.Request(within(t, 200*time.Millisecond), requestOf("to no broker"))
	wantError(t, err, context.DeadlineExceeded, false)
	_, err = client.Request(bounded(t), &arus.Record{Topic: "\xff"})
	wantError(t, err, arus.ErrInvalidName, false)
	for _, r := range []*arus.Record{{Topic: "t", TTL: time.Hour}, {Topic: "t", Delay: time.Hour}, {Topic: "t", DeliverAt: time.Now()}} {
		_, err = client.Request(bounded(t), r)
		wantError(t, err, arus.ErrInvalidRequest, false)
	}
}
