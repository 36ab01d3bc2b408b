package server_test

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"testing"

	arus "github.com/arusmq/arus/clients/go"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/partitioner"
)

func TestALibraryLeavesAStaleBrokerAndPlacesAndReadsEveryRecord(t *testing.T) {
	t.Parallel()
	const records = 63
	brokers := startCluster(t, 3, Config{DiskReserveBytes: 1 << 20})
	brokers[0].topic("t", 3)
	full, others := followerOfStores(brokers)
	newClient := func() *arus.Client {
		servers := []string{full.server.Addr(), others[0].server.Addr()}
		client := must(arus.NewClient(arus.Config{Servers: servers, ServersOnly: true, Logger: slog.New(slog.DiscardHandler)}))(t)
		t.Cleanup(func() { _ = client.Close() })
		return client
	}
	producer := must(newClient().NewProducer(full.ctx, arus.ProducerConfig{Topic: "t"}))(t)
	full.disk.SetFree(0)
	others[0].eventually("it is full", func() bool { return others[0].fullBrokers() == 1 })
	others[0].grow("t", 6)

	for i := range records {
		must(0, producer.Send(full.ctx, &arus.Record{Key: fmt.Append(nil, i)}, nil))(t)
	}
	must(0, producer.Close(full.ctx))(t)

	reader := must(newClient().NewReader(full.ctx, arus.ReaderConfig{Topics: []string{"t"}, StopAtEnd: true}))(t)
	defer reader.Close()
	for read := 0; ; read++ {
		record, err := reader.Next(full.ctx)
		if errors.Is(err, io.EOF) {
			equal(t, "records read", read, records)
			return
		}
		must(0, err)(t)
		equal(t, "a key's partition", record.Partition, partitioner.Partition(arusv1.Partitioner_PARTITIONER_MURMUR2, record.Key, 6))
	}
}
