package cluster

import (
	"context"
	"errors"
	"time"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/stored"
	"github.com/arusmq/arus/replication/peerpb"
)

// WriteMarker ends a transaction in the partition with this log. It is safe to repeat, and does nothing if the topic is deleted.
func (s *partitionService) WriteMarker(ctx context.Context, log string, marker *stored.Marker) error {
	topicID, index := stored.SplitLog(log)
	p, err := s.Partition(ctx, topicID, index)
	if err == nil && (!marker.GetCommit() || marker.GetTakesOffset()) {
		err = s.AllowHoles(ctx, topicID)
	}
	if err == nil {
		err = p.WriteMarker(ctx, marker)
	}
	if errors.Is(err, errs.TopicNotFound) {
		return nil
	}
	return err
}

// AllowHoles tells every broker that a topic's records can no longer be counted by their offsets.
func (s *partitionService) AllowHoles(ctx context.Context, topicID string) error {
	if s.catalog.ByID(topicID).GetMayHaveHoles() {
		return nil
	}
	_, err := s.catalogSync.decideAndPropagate(ctx, &peerpb.Decision{Kind: &peerpb.Decision_MayHaveHoles{MayHaveHoles: topicID}})
	return err
}

// OpenTransactionsHere returns the transactions that are open in the partitions that this broker leads, by log.
func (s *partitionService) OpenTransactionsHere() map[string][]*arusv1.Transaction {
	return s.replicas.OpenTransactions()
}

// ExpiryTime returns the time to use as now when deciding whether something is older than age. A majority of the brokers' clocks
// agree on it.
func (n *Node) ExpiryTime(age time.Duration) time.Time { return n.clock.ExpiryTime(age) }

// Age returns how much time has certainly passed since a broker stamped a record, whatever the clocks have done. It is not known
// until this broker has compared its clock with a majority's.
func (n *Node) Age(stamp time.Time) (age time.Duration, known bool) { return n.clock.Age(stamp) }
