package tests

import (
	"fmt"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// This is the part of the story that has transactions, from format 2 on, and its checks.

func (n *node) openProducer(name string) *arusv1.OpenProducerResponse {
	n.t.Helper()
	return demand(n.t, n.api.OpenProducer, &arusv1.OpenProducerRequest{Name: name})
}

func (n *node) transfer(in *arusv1.Transaction, value string) {
	n.t.Helper()
	demand(n.t, n.api.Publish, &arusv1.PublishRequest{Topic: "transfers", Batch: batchOf(value), Transaction: in})
}

// storeTransfers leaves a committed transaction with a checkpoint, between the batches of an aborted one.
func storeTransfers(n *node) {
	n.makeTopic("transfers", &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}})
	kept, dropped := n.openProducer("relay").GetTransaction(), n.openProducer("teller").GetTransaction()
	n.transfer(dropped, "aborted")
	n.transfer(kept, "committed")
	n.transfer(dropped, "aborted too")
	demand(n.t, n.api.CommitTransaction, &arusv1.CommitTransactionRequest{Transaction: kept, Checkpoint: []byte("row 7")})
	demand(n.t, n.api.AbortTransaction, &arusv1.AbortTransactionRequest{Transaction: dropped})
}

// leaveATransferOpen leaves a record behind an open transaction.
func leaveATransferOpen(n *node) {
	n.transfer(n.openProducer("teller").GetTransaction(), "left open")
	n.store("transfers", 0, batchOf("behind it"))
}

// endTheOpenTransfer aborts that transaction, if its timeout has not done so.
func endTheOpenTransfer(n *node) {
	n.openProducer("teller")
	n.cluster.await("the open transfer is aborted", func() error {
		held := demand(n.t, n.admin.DescribeTopic, &arusv1.DescribeTopicRequest{Name: "transfers"}).GetPartitions()[0].GetHeldBack()
		return unless(held == nil, "the partition is held back by %v", held)
	})
}

func transactionsGoOn(n *node) {
	opened := n.openProducer("relay")
	equal(n.t, "the checkpoint and the last commit", fmt.Sprint(string(opened.GetCheckpoint()), ", ", opened.GetLastCommitted().GetNumber()), "row 7, 1")
	n.transfer(opened.GetTransaction(), "later")
	demand(n.t, n.api.CommitTransaction, &arusv1.CommitTransactionRequest{Transaction: opened.GetTransaction()})
}
