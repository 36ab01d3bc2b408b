package broker

import (
	"context"
	"errors"
	"strconv"
	"sync"

	amqp "github.com/rabbitmq/amqp091-go"

	arus "github.com/arusmq/arus/clients/go"
)

// A Requester is a Broker that has request and reply.
type Requester interface {
	// Echo starts a worker that replies to each request of a queue with the request's own value.
	Echo(ctx context.Context, t Topic) (stop func() error, err error)
	// Caller connects a new client.
	Caller(ctx context.Context, t Topic) (Caller, error)
}

// A Caller makes requests over one connection. It is safe for concurrent use.
type Caller interface {
	Request(ctx context.Context, value []byte) (reply []byte, err error)
	Close() error
}

func (b *arusBroker) Echo(ctx context.Context, t Topic) (func() error, error) {
	config := arus.ConsumerConfig{Group: t.Name, Topics: []string{t.Name}, Mode: arus.Queue, Concurrency: queueHandlers}
	c, err := b.client.NewReplyingConsumer(ctx, config, func(_ context.Context, r *arus.Record) (*arus.Record, error) {
		return &arus.Record{Value: r.Value}, nil
	})
	return func() error { return c.Close(ctx) }, err
}

type arusCaller struct {
	*arus.Client
	topic string
}

func (b *arusBroker) Caller(_ context.Context, t Topic) (Caller, error) {
	client, err := arus.NewClient(arus.Config{Servers: []string{b.servers[0].Addr}})
	return arusCaller{client, t.Name}, err
}

func (c arusCaller) Request(ctx context.Context, value []byte) ([]byte, error) {
	reply, err := c.Client.Request(ctx, &arus.Record{Topic: c.topic, Value: value})
	if err != nil {
		return nil, err
	}
	return reply.Value, nil
}

// directReplyTo is RabbitMQ's name for replies that go straight to the caller's channel, and are not stored.
const directReplyTo = "amq.rabbitmq.reply-to"

// Echo has one handler, since RabbitMQ's client waits for neither a reply's publishing nor an ack.
func (b rabbitBroker) Echo(_ context.Context, t Topic) (func() error, error) {
	conn, channel, err := b.connect()
	if err == nil {
		err = channel.Qos(rabbitPrefetch, 0, false)
	}
	if err != nil {
		return nil, err
	}
	requests, err := channel.Consume(t.Name, t.Name, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	ended := make(chan error, 1)
	go func() {
		defer close(ended)
		for d := range requests {
			err := channel.Publish("", d.ReplyTo, false, false, amqp.Publishing{CorrelationId: d.CorrelationId, Body: d.Body})
			if err := errors.Join(err, d.Ack(false)); err != nil {
				ended <- err
				return
			}
		}
	}()
	return func() error { return errors.Join(channel.Cancel(t.Name, false), <-ended, conn.Close()) }, nil
}

// A rabbitCaller matches replies to requests by their correlation ids. It asks for no confirms, since a reply is one.
type rabbitCaller struct {
	*amqp.Connection
	channel *amqp.Channel
	queue   string

	mu      sync.Mutex
	lastID  int
	waiting map[string]chan []byte
}

func (b rabbitBroker) Caller(_ context.Context, t Topic) (Caller, error) {
	conn, channel, err := b.connect()
	if err != nil {
		return nil, err
	}
	replies, err := channel.Consume(directReplyTo, "", true, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	c := &rabbitCaller{Connection: conn, channel: channel, queue: t.Name, waiting: map[string]chan []byte{}}
	go func() {
		for d := range replies {
			c.mu.Lock()
			if caller := c.waiting[d.CorrelationId]; caller != nil {
				caller <- d.Body
				delete(c.waiting, d.CorrelationId)
			}
			c.mu.Unlock()
		}
	}()
	return c, nil
}

func (c *rabbitCaller) Request(ctx context.Context, value []byte) ([]byte, error) {
	reply := make(chan []byte, 1)
	c.mu.Lock()
	c.lastID++
	id := strconv.Itoa(c.lastID)
	c.waiting[id] = reply
	c.mu.Unlock()
	err := c.channel.Publish("", c.queue, true, false, amqp.Publishing{DeliveryMode: amqp.Persistent, ReplyTo: directReplyTo, CorrelationId: id, Body: value})
	if err != nil {
		return nil, err
	}
	select {
	case body := <-reply:
		return body, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
