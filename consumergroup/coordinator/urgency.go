package coordinator

import (
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/partitions"
)

// urgencyOf returns how far into the disk reserve a command may write. The commands that free space may go furthest,
// and so may the commands that those can have to wait for.
func urgencyOf(command consumergroup.Command) partitions.Urgency {
	switch c := command.(type) {
	case consumergroup.Delete, consumergroup.Finish, consumergroup.FollowTopics:
		return partitions.Reclaiming
	case consumergroup.Sweep, consumergroup.Expire, consumergroup.Update, consumergroup.Seek: // These let records go.
		return partitions.Reclaiming
	case consumergroup.Leave, consumergroup.Disconnect, consumergroup.ClientLost, consumergroup.Tick: // A group with members cannot be deleted.
		return partitions.Reclaiming
	case consumergroup.TakeDeadLetters:
		// A redrive that has begun keeps the dead-letter topic from being trimmed until its
		// batch is stored. So one begins only while there is ample room for that batch.
		if c.Redrive {
			return partitions.Ordinary
		}
		return partitions.Reclaiming
	}
	return partitions.Essential
}
