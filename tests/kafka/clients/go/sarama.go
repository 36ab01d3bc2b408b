package main

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/IBM/sarama"
)

type saramaClient struct{}

func (saramaClient) produce(server, topic, codec string, records []record) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes = true
	if err := config.Producer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	producer, err := sarama.NewSyncProducer([]string{server}, config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	for _, r := range records {
		messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(r.key), Value: sarama.StringEncoder(r.value)})
	}
	return errors.Join(producer.SendMessages(messages), producer.Close())
}

// saramaTransact ends a transaction at each line that has no value.
func saramaTransact(server, topic, source string, lines []record) error {
	config := sarama.NewConfig()
	config.Producer.Return.Successes, config.Producer.Idempotent, config.Producer.RequiredAcks = true, true, sarama.WaitForAll
	config.Producer.Transaction.ID, config.Net.MaxOpenRequests = topic, 1
	producer, err := sarama.NewSyncProducer([]string{server}, config)
	if err != nil {
		return err
	}
	var messages []*sarama.ProducerMessage
	var ended int64
	for _, line := range lines {
		if line.value != "" {
			messages = append(messages, &sarama.ProducerMessage{Topic: topic, Key: sarama.StringEncoder(line.key), Value: sarama.StringEncoder(line.value)})
			continue
		}
		ended++
		offsets := map[string][]*sarama.PartitionOffsetMetadata{source: {{Offset: ended}}}
		end := map[string]func() error{"commit": producer.CommitTxn, "abort": producer.AbortTxn}[line.key]
		if err := errors.Join(producer.BeginTxn(), producer.SendMessages(messages), producer.AddOffsetsToTxn(offsets, source), end()); err != nil {
			return err
		}
		messages = nil
	}
	return producer.Close()
}

func (saramaClient) consume(server, topic, group string, count int) error {
	config := sarama.NewConfig()
	config.Consumer.Offsets.Initial, config.Consumer.IsolationLevel = sarama.OffsetOldest, sarama.ReadCommitted
	consumer, err := sarama.NewConsumerGroup([]string{server}, group, config)
	if err != nil {
		return err
	}
	ctx, finish := context.WithCancel(context.Background())
	defer finish()
	handler := &saramaHandler{finish: finish}
	handler.left.Store(int64(count))
	for err == nil && ctx.Err() == nil { // Consume returns at each rebalance.
		err = consumer.Consume(ctx, []string{topic}, handler)
	}
	return errors.Join(err, consumer.Close())
}

// A saramaHandler prints records, and calls finish when none is left to wait for.
type saramaHandler struct {
	left   atomic.Int64
	finish func()
}

func (*saramaHandler) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*saramaHandler) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (h *saramaHandler) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		printRecord(message.Key, message.Value)
		session.MarkMessage(message, "")
		if h.left.Add(-1) == 0 {
			h.finish()
		}
	}
	return nil
}
