package server_test

import (
	"strings"
	"sync"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/server/internal/budget"
)

func TestProducersThatAreHeldBackDoNotStallTheCommitsOfTheirConnection(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 2, Config{MaxMemoryBytes: budget.Least})
	topic := brokers[0].topic("slow", 1)
	brokers[0].topic("t", 1)
	_, others := byRole(brokers, "slow")
	b := others[0] // All of its calls share one connection.
	b.put("t", 0, "a")
	s := b.join(member("g", "m", "t"))
	epoch := s.delivery().GetEpoch()

	// The partition takes nothing, so the broker soon stops reading batches, and then their connection.
	resume := sync.OnceFunc(pauseForwarding(must(b.server.Node().Partition(b.ctx, topic.GetId(), 0))(t)))
	defer resume()

	// Each sends more than the broker and the buffers on the way can hold, so it finishes only if it is made to give way.
	const producers, requests = 4, 40
	request := &arusv1.ProduceRequest{Sends: []*arusv1.Send{{Topic: "slow", Batch: batchOf(strings.Repeat(".", 512<<10))}}}
	finished := make(chan arusv1connect.BrokerServiceProduceClientStream, producers)
	for range producers {
		stream := must(b.Produce(b.ctx))(t)
		go func() {
			for range requests {
				if stream.Send(request) != nil {
					break
				}
			}
			finished <- stream
		}()
	}
	for len(finished) == 0 {
		s.must(commit(epoch, 1))
	}
	s.must(commit(epoch, 1))

	resume()
	refused(t, lastError((<-finished).Receive), errs.Overloaded)
}
