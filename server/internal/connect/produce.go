package connect

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/budget"
)

const (
	maxSends = 4096 // in one request
	// maxUnansweredBytes bounds one stream's batches from when they are taken until their results are sent.
	maxUnansweredBytes = 32 << 20
	sendCost           = 1 << 10 // counted for each besides its batch
	outcomeCost        = 384     // about the memory of one outcome that waits to be sent
	responseBytes      = 1 << 20 // where results are split over several responses
)

var errGaveWay = errs.Overloaded.New("the broker is short of memory, and this stream's batches held up the consumers on its connection; " +
	"send those that have no result again, best on a connection of their own")

// Produce has one goroutine take batches while this one sends their results.
func (s brokerService) Produce(ctx context.Context, stream arusv1connect.BrokerServiceProduceServerStream) error {
	producer, err := s.broker.NewProducer(ctx)
	if err != nil {
		return err
	}
	serving := s.broker.Serving()
	if err := stream.SendHeaders(); err != nil {
		return err
	}
	p := &pipeline{
		stream:   stream,
		claim:    budget.ClaimOf(ctx),
		producer: producer,
		room:     semaphore.NewWeighted(maxUnansweredBytes),
		answered: make(chan struct{}, 1),
	}
	taking, stopTaking := context.WithCancelCause(ctx)
	stop := func() {
		stopTaking(broker.ErrDraining) // A send that this interrupts must fail with a retryable error.
		exchangeOf(ctx).stopReceiving()
	}
	defer context.AfterFunc(serving, stop)()

	giveWay := func() {
		// A stream that is waiting for a request has no unread batches, so it is not the one that blocks the
		// connection.
		if !p.receiving.Load() {
			stopTaking(errGaveWay)
		}
	}
	defer budget.ConnOf(ctx).AddProducer(giveWay)()

	taken := make(chan struct{})
	var takeErr error
	var discarding sync.WaitGroup
	go func() {
		defer close(taken)
		takeErr = p.take(taking)
		if errors.Is(takeErr, errGaveWay) { // The connection must be read while the last batches are answered.
			discarding.Go(ctx.Value(bodyKey{}).(*meteredBody).discard)
		}
		p.pending.Wait()
	}()
	err = p.answer(serving.Done(), taken)
	stop()
	<-taken
	discarding.Wait()
	switch {
	case err != nil:
		return err
	case takeErr != nil && serving.Err() != nil:
		return broker.ErrDraining
	}
	return takeErr
}

// A pipeline is one Produce stream.
type pipeline struct {
	stream   arusv1connect.BrokerServiceProduceServerStream
	claim    *budget.Claim
	producer *broker.Producer
	room     *semaphore.Weighted
	pending  sync.WaitGroup // counts the sends that have no result yet
	answered chan struct{}  // signals that results may be waiting

	receiving atomic.Bool // take is waiting for a request

	mu      sync.Mutex
	results []*arusv1.SendResult
	cost    int64 // of their sends
}

// take hands batches to the producer until the client has no more, or ctx ends.
func (p *pipeline) take(ctx context.Context) error {
	for {
		p.receiving.Store(true)
		req, err := p.stream.Receive()
		p.receiving.Store(false)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		if n := len(req.GetSends()); n > maxSends {
			return errs.LimitExceeded.New("a request has at most %d sends, not %d", maxSends, n)
		}
		for _, send := range req.GetSends() {
			id, cost := send.GetId(), int64(len(wire.Batches(send))+sendCost)
			if p.room.Acquire(ctx, cost) != nil {
				return context.Cause(ctx)
			}
			p.pending.Add(1)
			p.producer.Send(ctx, decodeSend(send), func(outcomes []broker.Outcome) {
				p.add(&arusv1.SendResult{Id: id, Outcomes: encodeOutcomes(outcomes)}, cost)
			})
		}
	}
}

func decodeSend(send *arusv1.Send) broker.Send {
	return broker.Send{
		Topic: send.GetTopic(), TopicID: send.GetTopicId(), Partition: send.Partition, PartitionCount: send.GetPartitionCount(),
		Mandatory: send.GetMandatory(), Batch: wire.Batches(send), Transaction: send.GetTransaction(),
	}
}

func (p *pipeline) add(result *arusv1.SendResult, cost int64) {
	defer p.pending.Done()
	p.claim.Queue(resultCost(result))
	p.mu.Lock()
	defer p.mu.Unlock()
	p.results, p.cost = append(p.results, result), p.cost+cost
	select {
	case p.answered <- struct{}{}:
	default:
	}
}

// answer sends results, heartbeats and the drain notice, until every batch that was taken has its result.
func (p *pipeline) answer(draining, taken <-chan struct{}) (err error) {
	silence := time.NewTimer(delivery.HeartbeatInterval)
	defer silence.Stop()
	for err == nil {
		select {
		case <-p.answered:
			err = p.flush()
		case <-silence.C:
			err = p.stream.Send(new(arusv1.ProduceResponse))
		case <-draining:
			err, draining = p.stream.Send(&arusv1.ProduceResponse{Draining: true}), nil
		case <-taken:
			if isClosed(draining) {
				continue
			}
			return p.flush()
		}
		silence.Reset(delivery.HeartbeatInterval)
	}
	return err
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func (p *pipeline) flush() error {
	p.mu.Lock()
	results, cost := p.results, p.cost
	p.results, p.cost = nil, 0
	p.mu.Unlock()
	defer p.room.Release(cost)
	for len(results) > 0 {
		n := 0
		for size := 0; n < len(results) && size < responseBytes; n++ {
			size += proto.Size(results[n])
		}
		if err := p.stream.Send(&arusv1.ProduceResponse{Results: results[:n]}); err != nil {
			return err
		}
		p.claim.Queue(-resultCost(results[:n]...))
		results = results[n:]
	}
	return nil
}

// resultCost is about the memory that results take.
func resultCost(results ...*arusv1.SendResult) (cost int64) {
	for _, result := range results {
		for _, outcome := range result.GetOutcomes() {
			cost += outcomeCost + 4*int64(len(outcome.GetPlaces()))
		}
	}
	return cost
}
