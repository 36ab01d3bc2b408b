package cluster

import (
	"context"
	"slices"
	"time"

	"github.com/arusmq/arus/internal/stored"
)

const clockInterval = 100 * time.Millisecond

// compareClocks checks the broker's time of day against that of the others that vote in the catalog.
func (n *Node) compareClocks(ctx context.Context) {
	every(ctx, clockInterval, func() {
		group := n.host.Group(stored.CatalogLog)
		if group == nil {
			return
		}
		others := stored.NodesOf(group.Members().GetVoters())
		others = slices.DeleteFunc(others, func(node uint64) bool { return node == n.ID() })
		var times []time.Time
		for _, node := range others {
			if now, known := n.Network.TimeOf(node); known {
				times = append(times, now)
			}
		}
		n.clock.Compare(times, len(others)+1)
	})
}
