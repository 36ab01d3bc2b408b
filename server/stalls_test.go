package server_test

import (
	"context"
	"errors"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"connectrpc.com/connect/v2"
	"connectrpc.com/connect/v2/connecthttp"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/testsupport/simdisk"
)

func TestAnIdleConsumerIsToldWhenItsPartitionFails(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "a")
	s := b.open(reading(&arusv1.Source{Topic: "t"}))
	s.take(1)
	b.server.ShutdownErr = errors.New("input/output error")
	b.disk.FailSyncs(b.server.ShutdownErr)
	refused(t, second(b.publish("t", 0, batchOf("doubtful"))), errs.OutcomeUnknown)
	b.disk.FailSyncs(nil)
	refused(t, errs.FromProto(next(s, (*arusv1.Event).GetStalled).GetError()), errs.StorageFailed)
}

func TestAMemberThatReturnsIsNotGivenTopicsItNoLongerTakes(t *testing.T) {
	b := start(t)
	b.topic("old", 1)
	b.topic("new", 1)
	b.join(member("g", "m", "old")).assigned()
	held := b.join(member("g", "m", "new")).assigned()
	equal(t, "partitions held, and the first one's topic", []any{len(held), held[0].GetTopic()}, []any{1, "new"})
}

func TestADrainEndsOnceTheUncommittedPartitionIsTaken(t *testing.T) {
	b := must(startOn(t, simdisk.New(1), Config{DrainTimeout: time.Hour}))(t)
	b.topic("t", 1)
	b.put("t", 0, "in hand")
	s := b.join(member("g", "m", "t"))
	s.take(1)
	go func() { _ = b.server.Shutdown(b.ctx) }() // The broker's cleanup checks the error.
	next(s, (*arusv1.Event).GetDraining)
	must(b.UpdateGroup(b.ctx, &arusv1.UpdateGroupRequest{Name: "g", Unbind: []*arusv1.Binding{{Topic: "t"}}}))(t)
	refused(t, s.ending(), errs.Draining)
}

// A deafConn reads its first megabyte, and no more until its test is over.
type deafConn struct {
	net.Conn
	read *atomic.Int64
	over <-chan struct{}
}

func (c deafConn) Read(p []byte) (int, error) {
	if c.read.Load() > 1<<20 {
		<-c.over
	}
	n, err := c.Conn.Read(p)
	c.read.Add(int64(n))
	return n, err
}

func TestAClientThatStopsReadingItsSocketCannotHoldUpAShutdown(t *testing.T) {
	b := must(startOn(t, simdisk.New(1), Config{DrainTimeout: time.Millisecond}))(t)
	b.topicWith("t", &arusv1.TopicConfig{MaxRecordBytes: new(int32(16 << 20))})
	b.put("t", 0, strings.Repeat("x", 16<<20)) // More than the sockets' buffers hold.

	var read atomic.Int64
	transport := &http.Transport{
		Protocols: new(http.Protocols),
		HTTP2:     &http.HTTP2Config{MaxReceiveBufferPerStream: 1 << 30, MaxReceiveBufferPerConnection: 1 << 30},
		DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
			conn, err := new(net.Dialer).DialContext(ctx, network, address)
			return deafConn{conn, &read, b.ctx.Done()}, err
		},
	}
	transport.Protocols.SetUnencryptedHTTP2(true)
	t.Cleanup(transport.CloseIdleConnections)
	client := connect.NewClient(connecthttp.NewTransport(&http.Client{Transport: transport}, "http://"+b.server.Addr()))
	stream := must(arusv1connect.NewBrokerServiceClient(client).Consume(b.ctx))(t)
	equal(t, "the error of opening", stream.Send(&arusv1.ConsumeRequest{Open: reading(&arusv1.Source{Topic: "t"})}), nil)
	b.eventually("the client stopped reading", func() bool { return read.Load() > 1<<20 })

	stopped := make(chan error, 1)
	go func() { stopped <- b.server.Shutdown(context.Background()) }()
	b.eventually("the broker stopped", func() bool {
		_ = stream.Send(new(arusv1.ConsumeRequest)) // While the client keeps sending, the broker's pings do not detect that it has stopped reading.
		return len(stopped) > 0
	})
}
