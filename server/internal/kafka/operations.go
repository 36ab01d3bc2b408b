package kafka

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/arusmq/arus/server/internal/auth"
)

// Kafka's tools may ask which of its ACL operations the caller is allowed. These functions give the nearest ones to the
// caller's grants, as a bit for each.

type operationsByAction map[auth.Actions][]kmsg.ACLOperation

func (table operationsByAction) allowed(check func(auth.Actions) error) (bits int32) {
	for action, operations := range table {
		if check(action) != nil {
			continue
		}
		for _, operation := range operations {
			bits |= 1 << operation
		}
	}
	return bits
}

func topicOperations(caller *auth.Caller, topic string) int32 {
	return operationsByAction{
		auth.Any:     {kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs},
		auth.Produce: {kmsg.ACLOperationWrite},
		auth.Consume: {kmsg.ACLOperationRead},
		auth.Admin:   {kmsg.ACLOperationCreate, kmsg.ACLOperationDelete, kmsg.ACLOperationAlter, kmsg.ACLOperationAlterConfigs},
	}.allowed(func(action auth.Actions) error { return caller.OnTopic(action, topic) })
}

func clusterOperations(caller *auth.Caller) int32 {
	return operationsByAction{
		auth.Any:   {kmsg.ACLOperationDescribe, kmsg.ACLOperationDescribeConfigs},
		auth.Admin: {kmsg.ACLOperationAlter},
	}.allowed(caller.OnCluster)
}
