package delivery

import (
	"context"

	"github.com/arusmq/arus/cluster"
	"github.com/arusmq/arus/consumergroup"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/replication/peerpb"
)

// maxPrepared bounds the commits of a transaction, and its acks.
const maxPrepared = 10_000

// Prepare adds a request's commits or acks to its transaction. They are for a session that the principal opened, on whichever
// broker has it. It is safe to repeat.
func (h *Hub) Prepare(ctx context.Context, principal string, req *arusv1.CommitTransactionRequest) error {
	acks := 0
	for _, acked := range req.GetAcks() {
		acks += max(1, len(acked.GetOffsets()))
	}
	if count := max(acks, len(req.GetCommits())); count > maxPrepared {
		return errs.LimitExceeded.New("a transaction has at most %d commits or acks, not %d", maxPrepared, count)
	}
	// The transaction must get its final answer even if that broker never comes back.
	if node := nodeOf(req.GetSessionId()); node != h.node.ID() && !h.node.Network.Live(node) {
		return errs.SessionNotFound.New("the member's session is on no broker that can be reached")
	}
	_, err := cluster.Query(ctx, h.brokerOf(req.GetSessionId()), sessionAPI.Prepare, &peerpb.PrepareRequest{Request: req, Principal: principal})
	return err
}

func (s sessionService) Prepare(_ context.Context, prepare *peerpb.PrepareRequest) (*peerpb.Empty, error) {
	req := prepare.GetRequest()
	session, err := s.hub.session(req.GetSessionId(), prepare.GetPrincipal())
	if err != nil {
		return nil, err
	}
	return new(peerpb.Empty), session.prepare(consumergroup.Prepare{Transaction: req.GetTransaction(), Commits: req.GetCommits(), Acks: req.GetAcks()})
}

func (s *Session) prepare(command consumergroup.Prepare) error {
	if s.ctx.Err() != nil {
		return errEnded(s.ctx)
	}
	if s.member == nil {
		return errNotAMember
	}
	for _, commit := range command.Commits {
		if _, err := s.processed(consumergroup.Epoch(commit.GetEpoch()), commit.GetOffset()); err != nil {
			return err
		}
	}
	result := make(chan error, 1)
	s.member.conn.Do(command, func(err error) { result <- err })
	return <-result
}
