package kafka_test

import (
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/server/internal/auth"
	"github.com/arusmq/arus/server/internal/budget"
	"github.com/arusmq/arus/server/internal/kafka"
	"github.com/arusmq/arus/server/internal/telemetry"
)

// A pipeServer serves one connection in memory, so that fake time can pass. It has no broker, so a request that needs a
// grant makes it panic.
type pipeServer struct {
	client   *wire
	log      *brokerLog
	requests *budget.Requests
	ended    chan struct{}
}

func servePipe(t *testing.T) pipeServer {
	shares := budget.Divide(budget.Least)
	s := pipeServer{log: new(brokerLog), requests: &budget.Requests{Limit: shares.Requests}, ended: make(chan struct{})}
	server := kafka.New(kafka.Options{
		Access: must(auth.New(saveAccessRules(t, accessRules), false, s.log.logger()))(t), Logger: s.log.logger(),
		Shares: shares, Requests: s.requests, Replies: budget.NewReplies(shares.Replies), Meter: new(telemetry.Meter),
	})
	client, socket := net.Pipe()
	s.client = newWire(t, client)
	must(0, client.SetDeadline(time.Time{}))(t)
	go func() {
		defer close(s.ended)
		server.Serve(socket)
	}()
	return s
}

// keepAsking sends a request that needs no grant every 7 s, until the connection is closed.
func keepAsking(w *wire) {
	for req := new(kmsg.ApiVersionsRequest); ; time.Sleep(7 * time.Second) {
		w.offer(req)
		if _, err := w.receive(req); err != nil {
			return
		}
	}
}

func TestNoClientHoldsAConnectionForEver(t *testing.T) {
	t.Parallel()
	const unauthenticated, frame, idle = 20 * time.Second, 30 * time.Second, 10 * time.Minute
	saysNothing := func(*wire) {}
	neverReads := func(w *wire) {
		w.offer(new(kmsg.ApiVersionsRequest))
		w.offer(new(kmsg.ApiVersionsRequest))
	}
	dribbles := func(w *wire) {
		for _, b := range rawFrame(1000, kmsg.ApiVersions, 0, make([]byte, 900)...) {
			if _, err := w.Write([]byte{b}); err != nil {
				return
			}
			time.Sleep(700 * time.Millisecond)
		}
	}
	for _, c := range []struct {
		name     string
		lifetime time.Duration // of its token, or 0 for none
		act      func(*wire)
		want     time.Duration
	}{
		{"no grant/says nothing", 0, saysNothing, unauthenticated},
		{"no grant/keeps asking", 0, keepAsking, unauthenticated},
		{"no grant/never reads", 0, neverReads, unauthenticated},
		{"no grant/sends slowly", 0, dribbles, unauthenticated},
		{"a grant/says nothing", time.Hour, saysNothing, idle},
		{"a grant/never reads", time.Hour, neverReads, idle},
		{"a grant/sends slowly", time.Hour, dribbles, frame},
		{"a grant that expires/keeps asking", 60 * time.Second, keepAsking, 63*time.Second + unauthenticated},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s, began := servePipe(t), time.Now()
				if c.lifetime > 0 {
					expectCode(t, "the token", s.client.authenticate(annsJWT(t, c.lifetime, "t")).ErrorCode, nil)
				}
				acted := make(chan struct{})
				go func() {
					defer close(acted)
					c.act(s.client)
				}()
				select {
				case <-s.ended:
				case <-time.After(time.Hour):
				}
				held := time.Since(began)
				_ = s.client.Close()
				<-acted
				equal(t, "how long it was open", held, c.want)
			})
		})
	}
}

func TestACallerWithNoGrantTakesNoneOfTheMemoryForRequests(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := servePipe(t)
		must(s.client.Write(rawFrame(32<<10, kmsg.SASLAuthenticate, 0, make([]byte, 30<<10)...)))(t)
		synctest.Wait()
		equal(t, "the memory in use", s.requests.Add(0), int64(0))
		<-s.ended
		expectText(t, "the log", s.log.take(), "stopped in the middle of a request")
	})
}

func TestAPanicEndsOnlyItsConnection(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		s := servePipe(t)
		s.client.authenticate(rootSecret)
		s.client.expectRefused("with no broker", new(kmsg.MetadataRequest))
		<-s.ended
		expectText(t, "the log", s.log.take(), "a Kafka request panicked")
	})
}
