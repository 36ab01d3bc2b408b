package broker

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

const (
	// pollPause is the wait between two looks at a compaction's progress.
	pollPause = 5 * time.Millisecond
	// arusTableSegmentBytes is the size of the segments that Arus gives a topic which is compacted from the start.
	arusTableSegmentBytes = 64 << 20
	// kafkaTableSegmentAge is a table's segment.ms. Kafka takes timestamps that are up to an hour ahead.
	kafkaTableSegmentAge = 30 * time.Minute
)

// A Compactor is a Broker that can compact a topic.
type Compactor interface {
	// BeginCompaction has all of a table compacted, and returns as that work begins. await returns as it ends. The topic
	// may gain a last record with an empty value.
	BeginCompaction(ctx context.Context, t Topic) (await func() error, err error)
}

// BeginCompaction polls for the end, because the call that waits for it looks less and less often.
func (b *arusBroker) BeginCompaction(ctx context.Context, t Topic) (func() error, error) {
	admin := b.client.Admin()
	if _, err := admin.UpdateTopic(ctx, t.Name, &arusv1.TopicConfig{Compact: new(true)}); err != nil {
		return nil, err
	}
	call := make(chan error, 1)
	callCtx, cancel := context.WithCancel(ctx)
	go func() {
		_, err := admin.CompactTopic(callCtx, &arusv1.CompactTopicRequest{Name: t.Name})
		call <- err
	}()
	return func() error {
		defer cancel()
		for {
			select {
			case err := <-call:
				return err
			case <-time.After(4 * pollPause): // Each look costs the broker a call.
			}
			topic, err := admin.DescribeTopic(ctx, t.Name)
			if err != nil {
				return err
			}
			if p := topic.GetPartitions()[0]; p.GetCompactedOffset() == p.GetEndOffset() {
				return nil
			}
		}
	}, nil
}

// BeginCompaction follows the cleaner's log, so the time for which the cleaner sleeps between its looks is left out.
func (b kafkaBroker) BeginCompaction(ctx context.Context, t Topic) (func() error, error) {
	client, err := b.client()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	// The cleaner leaves the active segment alone. A record that is more than segment.ms later than the first seals it.
	late := &kgo.Record{Topic: t.Name, Key: []byte("seal"), Value: []byte{}, Timestamp: time.Now().Add(kafkaTableSegmentAge + time.Minute)}
	if err := client.ProduceSync(ctx, late).FirstErr(); err != nil {
		return nil, err
	}
	altered, err := kadm.NewClient(client).AlterTopicConfigs(ctx, []kadm.AlterConfig{{Name: "cleanup.policy", Value: new("compact")}}, t.Name)
	if err != nil {
		return nil, err
	}
	if err := altered[0].Err; err != nil {
		return nil, err
	}
	await := func() error { return b.servers[0].awaitOutput(ctx, fmt.Sprintf("cleaned log %s-0 ", t.Name)) }
	return await, b.servers[0].awaitOutput(ctx, fmt.Sprintf("Beginning cleaning of log %s-0", t.Name))
}

// awaitOutput returns once the server has printed text.
func (s *Server) awaitOutput(ctx context.Context, text string) error {
	f, err := os.Open(s.log)
	if err != nil {
		return err
	}
	defer f.Close()
	var output bytes.Buffer
	for began := time.Now(); time.Since(began) < startTimeout; time.Sleep(pollPause) {
		_, err := io.Copy(&output, f)
		if err != nil || ctx.Err() != nil || bytes.Contains(output.Bytes(), []byte(text)) {
			return cmp.Or(err, ctx.Err())
		}
		output.Next(max(0, output.Len()-len(text))) // Only the end of what was searched can still begin a match.
	}
	return fmt.Errorf("%s did not print %q", s.cmd.Path, text)
}
