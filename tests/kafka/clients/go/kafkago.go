package main

import (
	"context"
	"errors"
	"time"

	"github.com/segmentio/kafka-go"
)

type kafkaGoClient struct{}

func (kafkaGoClient) produce(server, topic, codec string, records []record) error {
	writer := &kafka.Writer{Addr: kafka.TCP(server), Topic: topic, Balancer: &kafka.Hash{}, RequiredAcks: kafka.RequireAll}
	if err := writer.Compression.UnmarshalText([]byte(codec)); err != nil {
		return err
	}
	var messages []kafka.Message
	for _, r := range records {
		messages = append(messages, kafka.Message{Key: []byte(r.key), Value: []byte(r.value)})
	}
	return errors.Join(writer.WriteMessages(context.Background(), messages...), writer.Close())
}

func (kafkaGoClient) consume(server, topic, group string, count int) (err error) {
	// Closing waits for the fetch that is under way, which takes 10 s by default.
	reader := kafka.NewReader(kafka.ReaderConfig{Brokers: []string{server}, Topic: topic, GroupID: group, MaxWait: time.Second})
	defer func() { err = errors.Join(err, reader.Close()) }()
	var messages []kafka.Message
	for range count {
		message, err := reader.FetchMessage(context.Background())
		if err != nil {
			return err
		}
		printRecord(message.Key, message.Value)
		messages = append(messages, message)
	}
	return reader.CommitMessages(context.Background(), messages...)
}
