package coordinator

import (
	"github.com/arusmq/arus/consumergroup"
	"github.com/arusmq/arus/partitions"
)

// urgencyOf returns how much of the disk's reserved space a command is allowed to use. Commands that free space can use
// the most. So can commands that might have to run before space can be freed.
func urgencyOf(command consumergroup.Command) partitions.Urgency {
	switch c := command.(type) {
	case consumergroup.Delete, consumergroup.Finish, consumergroup.FollowTopics, consumergroup.EndTransaction:
		return partitions.Reclaiming
	case consumergroup.Sweep, consumergroup.Expire, consumergroup.TrimTopic, consumergroup.Update, consumergroup.Seek, consumergroup.EraseErrors:
		// These can allow records to be trimmed.
		return partitions.Reclaiming
	case consumergroup.Leave, consumergroup.Disconnect, consumergroup.ClientLost, consumergroup.Tick:
		// These remove members, which must go before their group can be deleted.
		return partitions.Reclaiming
	case consumergroup.KafkaLeave, consumergroup.KafkaDeleteOffsets, consumergroup.KafkaHeartbeat:
		return partitions.Reclaiming
	case consumergroup.KafkaConsumerHeartbeat: // A member must be able to stay, and to leave.
		if c.Request.MemberEpoch != 0 {
			return partitions.Reclaiming
		}
	case consumergroup.ShareHeartbeat: // Likewise.
		if c.Request.MemberEpoch != 0 {
			return partitions.Reclaiming
		}
	case consumergroup.TakeDeadLetters:
		// A redrive that has begun keeps the dead-letter topic from being trimmed until its batch is stored. So a
		// redrive begins only while there is ample room for that batch.
		if c.Redrive {
			return partitions.Ordinary
		}
		return partitions.Reclaiming
	}
	return partitions.Essential
}
