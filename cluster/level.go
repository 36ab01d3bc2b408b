package cluster

import (
	"fmt"
	"strings"

	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/errs"
	"github.com/arusmq/arus/internal/feature"
	"github.com/arusmq/arus/replication/peer"
)

// A featureGate refuses features until every broker runs a release that has them.
type featureGate struct {
	catalog *catalog.Catalog
	state   func(node uint64) peer.State
}

// Level returns the cluster's feature level, as the catalog here has it. It may
// be behind the controller's, and is never ahead.
func (g *featureGate) Level() feature.Level { return g.catalog.Level() }

// Require fails if the cluster's feature level is below level. The argument what names the feature, and begins the
// error message.
func (g *featureGate) Require(level feature.Level, what string) error {
	if g.Level() >= level {
		return nil
	}
	var steps []string
	for _, b := range g.catalog.Brokers() {
		state := g.state(b.GetNodeId())
		switch {
		case !b.Joined():
		case !state.Live:
			steps = append(steps, fmt.Sprintf("start broker %d with the new release", b.GetNodeId()))
		case state.Level < level:
			steps = append(steps, fmt.Sprintf("upgrade broker %d", b.GetNodeId()))
		}
	}
	if len(steps) == 0 {
		return errs.Unavailable.New("%s needs feature level %d, which the cluster is about to reach; try again", what, level)
	}
	return errs.UpgradeRequired.New("%s needs feature level %d, and the cluster is at level %d; %s",
		what, level, g.Level(), strings.Join(steps, ", and "))
}
