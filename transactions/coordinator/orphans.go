package coordinator

import (
	"context"
	"time"

	"github.com/arusmq/arus/cluster"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/ctxtime"
	"github.com/arusmq/arus/replication/peerpb"
)

// An orphan is a transaction that is open in a partition, though the coordinator will write no marker for it. See
// transactions.Machine.Resolve for how that comes about. It would hold the partition's readers back for ever, so each broker
// asks the coordinator about the transactions that stay open in the partitions that it leads.

const (
	orphanInterval = 3 * time.Second
	// orphansPerCall bounds the transactions that a broker asks about at once. It asks about others the next time.
	orphansPerCall = 10_000
)

type transactionID struct{ epoch, number uint64 }

func idOf(t *arusv1.Transaction) transactionID { return transactionID{t.GetEpoch(), t.GetNumber()} }

// An openTransaction is one that is open in some of the partitions that this broker leads.
type openTransaction struct {
	transaction *arusv1.Transaction
	logs        []string
}

// EndOrphans ends the orphans in the partitions that this broker leads, until ctx ends.
func (c *Coordinator) EndOrphans(ctx context.Context) {
	var before map[transactionID]openTransaction
	for ctxtime.Sleep(ctx, orphanInterval) {
		open := c.openHere()
		lasting := new(peerpb.Transactions)
		for id, o := range open {
			if _, wasOpen := before[id]; wasOpen && len(lasting.Transactions) < orphansPerCall {
				lasting.Transactions = append(lasting.Transactions, o.transaction)
			}
		}
		before = open
		if len(lasting.Transactions) == 0 {
			continue
		}
		if err := c.endOrphans(ctx, lasting, open); err != nil {
			c.logger.Debug("open transactions could not be checked", "error", err)
		}
	}
}

func (c *Coordinator) openHere() map[transactionID]openTransaction {
	open := map[transactionID]openTransaction{}
	for log, list := range c.node.OpenTransactionsHere() {
		for _, t := range list {
			open[idOf(t)] = openTransaction{t, append(open[idOf(t)].logs, log)}
		}
	}
	return open
}

// endOrphans writes the markers of those transactions that are orphans. One that has ended meanwhile in the usual way also gets
// a marker, which its partition ignores.
func (c *Coordinator) endOrphans(ctx context.Context, lasting *peerpb.Transactions, open map[transactionID]openTransaction) error {
	res, err := cluster.Query(ctx, c.leader, api.Resolve, lasting)
	if err != nil {
		return err
	}
	for _, marker := range res.GetMarkers() {
		for _, log := range open[idOf(marker.GetTransaction())].logs {
			if err := c.node.WriteMarker(ctx, log, marker); err != nil {
				return err
			}
		}
	}
	return nil
}
