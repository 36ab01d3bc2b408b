package catalog

import (
	"maps"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/stored"
)

// Growth returns the topic with this id and its growth, as of one moment. The growth is nil if the topic has not grown
// at feature level 2.
func (c *Catalog) Growth(id string) (*arusv1.Topic, *stored.Growth) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	entry := c.view.Topics[id]
	return entry.GetTopic(), entry.GetGrowth()
}

// Growths returns the growth of each topic that has one, by the topic's id.
func (c *Catalog) Growths() map[string]*stored.Growth {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return maps.Clone(c.growths)
}
