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
	if req.GetForm() == nil {
		return nil, errs.InvalidRequest.New("the request has no record; give it as record or as text")
	}
	timeout, asText := broker.DefaultRequestTimeout, req.GetText() != nil
	if req.GetTimeout() != nil {
		timeout = req.GetTimeout().AsDuration()
	}
	beginResponseForBrowsers(ctx)
	sent, err := s.broker.SendRequest(ctx, broker.Request{Topic: req.GetTopic(), Record: recordOf(req), Timeout: timeout, Memory: budget.ClaimOf(ctx)})
	if err != nil {
		return nil, err
	}
	// Free the record now. Otherwise waiting requests could fill the memory that their own replies need.
	req.Form = nil
	ctx.Value(bodyKey{}).(*meteredBody).settle(0)

	reply, err := sent.Await(ctx)
	if err != nil {
		return nil, err
	}
	if asText {
		return &arusv1.RequestResponse{Form: &arusv1.RequestResponse_Text{Text: textOfReply(reply)}}, nil
	}
	return &arusv1.RequestResponse{Form: &arusv1.RequestResponse_Record{Record: wire.ToMessage(reply)}}, nil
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
