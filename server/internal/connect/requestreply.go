package connect

import (
	"context"
	"net/http"

	"connectrpc.com/connect/v2"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/batch"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/wire"
	"github.com/arusmq/arus/server/internal/broker"
	"github.com/arusmq/arus/server/internal/budget"
)

// A recordMessage has one record, as bytes or as text.
type recordMessage interface {
	GetRecord() *arusv1.Record
	GetText() *arusv1.TextRecord
}

func recordOf(m recordMessage) batch.Record {
	if text := m.GetText(); text != nil {
		return wire.FromText(text)
	}
	return wire.FromMessage(m.GetRecord())
}

func (s brokerService) Request(ctx context.Context, req *arusv1.RequestRequest) (*arusv1.RequestResponse, error) {
	beginResponseForBrowsers(ctx)
	sent, err := s.sendRequest(ctx, req, newReplyMemory(ctx))
	if err != nil {
		return nil, err
	}
	asText := req.GetText() != nil
	// Free the record now. Otherwise waiting requests could fill the memory that their own replies need.
	req.Form = nil
	ctx.Value(bodyKey{}).(*meteredBody).settle(0)
	return awaitResponse(ctx, sent, asText)
}

func (s brokerService) sendRequest(ctx context.Context, req *arusv1.RequestRequest, memory replyMemory) (broker.SentRequest, error) {
	if req.GetForm() == nil {
		return broker.SentRequest{}, errs.InvalidRequest.New("the request has no record; give it as record or as text")
	}
	timeout := broker.DefaultRequestTimeout
	if req.GetTimeout() != nil {
		timeout = req.GetTimeout().AsDuration()
	}
	return s.broker.SendRequest(ctx, broker.Request{Topic: req.GetTopic(), Record: recordOf(req), Timeout: timeout, Memory: memory})
}

func awaitResponse(ctx context.Context, sent broker.SentRequest, asText bool) (*arusv1.RequestResponse, error) {
	reply, err := sent.Await(ctx)
	if err != nil {
		return nil, err
	}
	if asText {
		return &arusv1.RequestResponse{Form: &arusv1.RequestResponse_Text{Text: textOfReply(reply)}}, nil
	}
	return &arusv1.RequestResponse{Form: &arusv1.RequestResponse_Record{Record: wire.ToMessage(reply)}}, nil
}

// replyMemory makes the replies to a call or a stream wait for room among the answers that clients have yet to take.
type replyMemory struct {
	claim *budget.Claim
	turn  chan struct{} // has an element while a reply waits, since a claim has one reservation at a time
}

func newReplyMemory(ctx context.Context) replyMemory {
	return replyMemory{claim: budget.ClaimOf(ctx), turn: make(chan struct{}, 1)}
}

// AwaitRoom gives the room back at once, because a reply is counted again when it is queued or sent.
func (m replyMemory) AwaitRoom(bytes int64, cancel <-chan struct{}) {
	select {
	case m.turn <- struct{}{}:
	case <-cancel:
		return
	}
	defer func() { <-m.turn }()
	defer m.claim.Hold(0)
	for !m.claim.Reserve(bytes) {
		select {
		case <-m.claim.Granted():
		case <-cancel:
			return
		}
	}
}

// beginResponseForBrowsers sends a gRPC-Web call's headers before its request is stored. If a reused connection breaks
// before any header has come, a browser silently sends the call again, which would store the request twice. Connect's own
// protocol cannot do this, because its status code carries the error.
func beginResponseForBrowsers(ctx context.Context) {
	call, _ := connect.CallInfoForServerContext(ctx)
	if call.Protocol != connect.ProtocolNameGRPCWeb {
		return
	}
	// Connect puts an error among the headers unless the handler has set one. This one is never sent, and only keeps the
	// error in the body.
	call.ResponseHeader().Set("Arus-Headers-Sent", "true")
	exchangeOf(ctx).with((*http.ResponseController).Flush)
}

func (s brokerService) Reply(ctx context.Context, req *arusv1.ReplyRequest) (*arusv1.ReplyResponse, error) {
	return new(arusv1.ReplyResponse), s.broker.Reply(ctx, req.GetReplyTo(), recordOf(req))
}
