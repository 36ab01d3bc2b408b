package coordinate

import (
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/partitions"
)

// urgencyOf returns how far into the disk reserve a command may write. The commands that
// free space go furthest, with those that they may have to wait for.
func urgencyOf(command consumergroup.Command) partitions.Urgency {
	switch c := command.(type) {
	case consumergroup.Delete, consumergroup.Finish, consumergroup.FollowTopics:
		return partitions.Reclaiming
	case consumergroup.Sweep, consumergroup.Expire, consumergroup.Update, consumergroup.Seek: // These let records go.
		return partitions.Reclaiming
	case consumergroup.Leave, consumergroup.Disconnect, consumergroup.Vanish, consumergroup.Tick: // A group with members cannot be deleted.
		return partitions.Reclaiming
	case consumergroup.Take:
		if c.Redrive {
			return partitions.DeadLetter
		}
		return partitions.Reclaiming
	}
	return partitions.Essential
}
