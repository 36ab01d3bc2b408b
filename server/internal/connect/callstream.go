package connect

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"google.golang.org/protobuf/proto"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup/delivery"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/budget"
)

const (
	maxCalls = 4096 // in one message
	// maxUnansweredCalls bounds one stream's calls from when they are taken until their results are sent.
	maxUnansweredCalls = 32 << 10
)

// RequestReply has one goroutine take calls while this one sends their results.
func (s brokerService) RequestReply(ctx context.Context, stream arusv1connect.BrokerServiceRequestReplyServerStream) error {
	open, err := s.broker.AdmitCalls(ctx)
	if err != nil {
		return err
	}
	if err := stream.Send(new(arusv1.RequestReplyResponse)); err != nil {
		return err
	}
	// The requests that were taken outlive their caller's token, as unary ones do. If the client goes after that, a
	// heartbeat fails.
	waiting, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	defer context.AfterFunc(ctx, func() {
		if !credentialsExpired(ctx) {
			abandon()
		}
	})()
	defer context.AfterFunc(open, exchangeOf(ctx).stopReceiving)()

	c := &callStream{
		brokerService: s, stream: stream, claim: budget.ClaimOf(ctx), memory: newReplyMemory(ctx),
		room: semaphore.NewWeighted(maxUnansweredCalls), answered: make(chan struct{}, 1), requests: map[uint64]broker.SentRequest{},
	}
	ended := make(chan struct{})
	var takeErr error
	go func() {
		defer close(ended)
		takeErr = c.take(waiting)
		if takeErr != nil && open.Err() != nil {
			takeErr = broker.ErrDraining
		}
		if takeErr != nil {
			c.announceClosing(takeErr)
		}
		c.awaiting.Wait()
	}()
	err = c.answer(ended)
	abandon()
	exchangeOf(ctx).stopReceiving()
	<-ended
	if err != nil {
		return err
	}
	return takeErr
}

// A callStream is one RequestReply stream.
type callStream struct {
	brokerService
	stream   arusv1connect.BrokerServiceRequestReplyServerStream
	claim    *budget.Claim
	memory   replyMemory
	room     *semaphore.Weighted
	awaiting sync.WaitGroup // counts the requests that have no result yet
	answered chan struct{}  // signals that there may be something to send
	lastID   uint64         // of the last call that was taken; only the goroutine that takes them uses it

	mu       sync.Mutex
	requests map[uint64]broker.SentRequest // those that have no result yet, by id
	results  []*arusv1.CallResult
	closing  *arusv1.Closing // nil unless it is still to be sent
}

// take carries out calls until the client has no more, or the stream can take no more.
func (c *callStream) take(ctx context.Context) error {
	for {
		message, err := c.stream.Receive()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		calls := message.GetCalls()
		if err := checkCalls(calls, c.lastID); err != nil {
			return err
		}
		if err := c.room.Acquire(ctx, int64(len(calls))); err != nil {
			return err
		}
		c.carryOut(ctx, calls)
		c.cancel(message.GetCancel())
	}
}

func checkCalls(calls []*arusv1.Call, lastID uint64) error {
	if len(calls) > maxCalls {
		return errs.LimitExceeded.New("a message has at most %d calls, not %d", maxCalls, len(calls))
	}
	for _, call := range calls {
		if call.GetId() <= lastID {
			return errs.InvalidRequest.New("call %d follows call %d; a stream's ids must rise, from 1", call.GetId(), lastID)
		}
		lastID = call.GetId()
	}
	return nil
}

// carryOut begins a message's requests and delivers its replies. It keeps no record once it returns, since the message then
// no longer counts against the broker's memory.
func (c *callStream) carryOut(ctx context.Context, calls []*arusv1.Call) {
	var replies []*arusv1.Call
	for _, call := range calls {
		c.lastID = call.GetId()
		switch {
		case call.GetRequest() != nil:
			c.beginRequest(ctx, call.GetId(), call.GetRequest())
		case call.GetReply() != nil:
			replies = append(replies, call)
		default:
			c.add(call.GetId(), nil, errs.InvalidRequest.New("the call is neither a request nor a reply"))
		}
	}
	_ = cluster.ForEach(ctx, len(replies), func(ctx context.Context, i int) error {
		_, err := c.Reply(ctx, replies[i].GetReply())
		c.add(replies[i].GetId(), nil, err)
		return nil
	})
}

func (c *callStream) beginRequest(ctx context.Context, id uint64, req *arusv1.RequestRequest) {
	sent, err := c.sendRequest(ctx, req, c.memory)
	if err != nil {
		c.add(id, nil, err)
		return
	}
	c.mu.Lock()
	c.requests[id] = sent
	c.mu.Unlock()
	asText := req.GetText() != nil
	c.awaiting.Go(func() {
		response, err := awaitResponse(ctx, sent, asText)
		c.add(id, response, err)
	})
}

func (c *callStream) cancel(ids []uint64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, id := range ids {
		if sent, waits := c.requests[id]; waits {
			sent.Abandon()
		}
	}
}

// add queues a call's result.
func (c *callStream) add(id uint64, response *arusv1.RequestResponse, err error) {
	result := &arusv1.CallResult{Id: id, Response: response, Error: errs.ToProto(err)}
	if err != nil {
		c.meter.CallFailed(errs.From(err).Reason)
	}
	c.claim.Queue(outcomeCost + int64(proto.Size(result)))
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.requests, id)
	c.results = append(c.results, result)
	c.signal()
}

// announceClosing queues the notice that the stream takes no more calls.
func (c *callStream) announceClosing(why error) {
	if _, ours := errors.AsType[*errs.Error](why); !ours { // The message could not be read.
		why = errs.InvalidRequest.New("%v", why)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.closing = &arusv1.Closing{LastId: c.lastID, Error: errs.ToProto(why)}
	c.signal()
}

func (c *callStream) signal() {
	select {
	case c.answered <- struct{}{}:
	default:
	}
}

// answer sends results, heartbeats and the closing notice, until every call that was taken has its result.
func (c *callStream) answer(ended <-chan struct{}) (err error) {
	silence := time.NewTimer(delivery.HeartbeatInterval)
	defer silence.Stop()
	for err == nil {
		select {
		case <-c.answered:
			err = c.flush()
		case <-silence.C:
			err = c.stream.Send(new(arusv1.RequestReplyResponse))
		case <-ended:
			return c.flush()
		}
		silence.Reset(delivery.HeartbeatInterval)
	}
	return err
}

func (c *callStream) flush() error {
	c.mu.Lock()
	results, closing := c.results, c.closing
	c.results, c.closing = nil, nil
	c.mu.Unlock()
	defer c.room.Release(int64(len(results)))
	for len(results) > 0 || closing != nil {
		n, size := fitting(results)
		if err := c.stream.Send(&arusv1.RequestReplyResponse{Results: results[:n], Closing: closing}); err != nil {
			return err
		}
		c.claim.Queue(-int64(n*outcomeCost + size))
		clear(results[:n])
		results, closing = results[n:], nil
	}
	return nil
}

// fitting returns how many of the first results fit one response, and their size. A result that is larger goes alone.
func fitting(results []*arusv1.CallResult) (n, size int) {
	for _, result := range results {
		more := proto.Size(result)
		if n > 0 && size+more > responseBytes {
			break
		}
		n, size = n+1, size+more
	}
	return n, size
}
