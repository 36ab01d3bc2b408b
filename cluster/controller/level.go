package controller

import (
	"github.com/arusmq/arus/cluster/internal/catalog"
	"github.com/arusmq/arus/internal/feature"
)

// RaiseLevel raises the feature level now, if this broker is the controller and every broker supports a higher level.
// It ignores errors, because Run also raises the level and will try again.
func (c *Controller) RaiseLevel() {
	_ = c.change(func(p *plan) error {
		p.raiseLevel()
		return nil
	})
}

// raiseLevel sets the feature level to the highest that every broker supports. It does nothing while a broker is down,
// because that broker might come back with any release.
func (p *plan) raiseLevel() {
	level := feature.Latest
	for node, b := range p.Brokers {
		if !b.Joined() {
			continue
		}
		if !p.states[node].Live {
			return
		}
		level = min(level, p.states[node].Level)
	}
	if level > p.Level {
		p.Level = level
		p.put(catalog.PutLevel(level))
		p.logOnCommit("every broker is upgraded, so the feature level is raised", "feature_level", level)
	}
}
