package cluster

import (
	"bytes"
	"context"
	"testing"

	"github.com/arusmq/arus/internal/batch"
)

// A producer's frames lie in a buffer that its next request is read into.
func TestNeitherALeaderNorAForwarderKeepsTheFrame(t *testing.T) {
	s1, s2, s3 := threeSites(t)
	start(s1, s2, s3)
	awaitReady(s1, s2, s3)
	for i, s := range []*site{s1, s2, s3} {
		p, _ := s.partition()
		newFrame := func() batch.Frame {
			return batch.New(batch.Header{ProducerID: uint64(i + 1)}, batch.Record{Value: []byte{byte(i + 1)}})
		}
		var at Stored
		s.retry(func(context.Context) error {
			frame, done := newFrame(), make(chan error, 1)
			p.Append(Write{Frame: frame}, func(stored Stored, err error) {
				at = stored
				done <- err
			})
			clear(frame)
			return <-done
		})
		await(t, "the record can be read", func() bool {
			run, _, err := p.Read(t.Context(), nil, at.BaseOffset, 1)
			return err == nil && len(run) > 0 && bytes.Equal(batch.Frame(run).Payload(), newFrame().Payload())
		})
	}
}
