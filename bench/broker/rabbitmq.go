package broker

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	// rabbitPrefetch is well above the 100 to 300 that RabbitMQ's docs advise for real work, since this handler does none.
	rabbitPrefetch    = 1000
	rabbitUnconfirmed = 1000
	// rabbitMergedAcks is how many records one merged ack covers. It leaves most of the prefetch free.
	rabbitMergedAcks = rabbitPrefetch / 4
)

type rabbitBroker struct{ servers Servers }

// RabbitMQ starts a node whose topics are quorum queues.
func RabbitMQ(ctx context.Context, dir string) (Broker, error) {
	addrs, addrErr := freeAddrs(3)
	home, err := filepath.Abs("bin/rabbitmq/bin")
	if err = errors.Join(addrErr, err); err != nil {
		return nil, err
	}
	port := func(i int) string {
		_, port, _ := net.SplitHostPort(addrs[i])
		return port
	}
	servers, err := launchAll(ctx, dir, addrs[:1], func(_ int, dir string) (*exec.Cmd, error) {
		// The shell starts Erlang's port mapper, epmd. If Erlang started it, it would become a daemon and outlive the
		// run.
		cmd := exec.Command("sh", "-c", `epmd -port "$ERL_EPMD_PORT" & exec rabbitmq-server`)
		cmd.Env = append(os.Environ(), "HOME="+dir, "PATH="+home+":"+os.Getenv("PATH"),
			"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT="+port(1), "RABBITMQ_DIST_PORT="+port(2), "RABBITMQ_NODENAME=bench@localhost",
			"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}",
			"RABBITMQ_CONFIG_FILE="+filepath.Join(dir, "rabbitmq.conf"), "RABBITMQ_ENABLED_PLUGINS_FILE="+filepath.Join(dir, "plugins"),
			"RABBITMQ_MNESIA_BASE="+dir, "RABBITMQ_LOG_BASE="+dir)
		return cmd, os.WriteFile(filepath.Join(dir, "rabbitmq.conf"), fmt.Appendln(nil, "listeners.tcp.default =", addrs[0]), 0o644)
	})
	return rabbitBroker{servers}, err
}

func (b rabbitBroker) Servers() Servers { return b.servers }

func (b rabbitBroker) connect() (*amqp.Connection, *amqp.Channel, error) {
	conn, err := amqp.Dial("amqp://" + b.servers[0].Addr)
	if err != nil {
		return nil, nil, err
	}
	channel, err := conn.Channel()
	return conn, channel, err
}

func (b rabbitBroker) withChannel(do func(*amqp.Channel) error) error {
	conn, channel, err := b.connect()
	if err != nil {
		return err
	}
	return errors.Join(do(channel), conn.Close())
}

func (b rabbitBroker) Create(ctx context.Context, t Topic) error {
	return b.servers.until(ctx, func() error {
		return b.withChannel(func(channel *amqp.Channel) error {
			_, err := channel.QueueDeclare(t.Name, true, false, false, false, amqp.Table{amqp.QueueTypeArg: amqp.QueueTypeQuorum})
			return err
		})
	})
}

func (b rabbitBroker) Delete(_ context.Context, t Topic) error {
	return b.withChannel(func(channel *amqp.Channel) error {
		_, err := channel.QueueDelete(t.Name, false, false, false)
		return err
	})
}

// A rabbitProducer only fills the queue for the consumer. The comparison does not report its speed.
type rabbitProducer struct {
	conn        *amqp.Connection
	channel     *amqp.Channel
	queue       string
	unconfirmed []*amqp.DeferredConfirmation
}

func (b rabbitBroker) Producer(_ context.Context, t Topic, _ bool) (Producer, error) {
	conn, channel, err := b.connect()
	if err != nil {
		return nil, err
	}
	return &rabbitProducer{conn: conn, channel: channel, queue: t.Name}, channel.Confirm(false)
}

func (p *rabbitProducer) Send(ctx context.Context, _, value []byte, _ func(error)) error {
	confirmation, err := p.channel.PublishWithDeferredConfirm("", p.queue, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: value})
	if err != nil {
		return err
	}
	p.unconfirmed = append(p.unconfirmed, confirmation)
	return p.confirm(ctx, rabbitUnconfirmed)
}

func (p *rabbitProducer) Flush(ctx context.Context) error { return p.confirm(ctx, 0) }

func (p *rabbitProducer) confirm(ctx context.Context, allBut int) error {
	for ; len(p.unconfirmed) > allBut; p.unconfirmed = p.unconfirmed[1:] {
		if stored, err := p.unconfirmed[0].WaitContext(ctx); !stored {
			return errors.Join(errors.New("a record was not confirmed"), err)
		}
	}
	return nil
}

func (p *rabbitProducer) Close(context.Context) error { return p.conn.Close() }

func (b rabbitBroker) Consume(_ context.Context, t Topic, handle Handler) (func() error, error) {
	conn, channel, err := b.connect()
	if err == nil {
		err = channel.Qos(rabbitPrefetch, 0, false)
	}
	if err != nil {
		return nil, err
	}
	deliveries, err := channel.Consume(t.Name, t.Name, false, false, false, false, nil)
	if err != nil {
		return nil, err
	}
	perAck := 1
	if t.MergeAcks {
		perAck = rabbitMergedAcks
	}
	ended := make(chan error, 1)
	go func() { ended <- handleAndAck(deliveries, perAck, handle) }()
	return func() error { return errors.Join(channel.Cancel(t.Name, false), <-ended, conn.Close()) }, nil
}

// handleAndAck sends one ack for every perAck records, and one for the rest once the deliveries end.
func handleAndAck(deliveries <-chan amqp.Delivery, perAck int, handle Handler) error {
	var last amqp.Delivery
	unacked := 0
	for last = range deliveries {
		handle(0, last.Body)
		if unacked++; unacked < perAck {
			continue
		}
		if err := last.Ack(perAck > 1); err != nil {
			return err
		}
		unacked = 0
	}
	if unacked > 0 {
		return last.Ack(true)
	}
	return nil
}
