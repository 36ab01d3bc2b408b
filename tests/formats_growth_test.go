package tests

import arusv1 "github.com/arusmq/arus/gen/arus/v1"

// storeTickets grows a topic twice, and leaves a group that has yet to finish either cut.
func storeTickets(n *node) {
	n.makeTopic("tickets", &arusv1.TopicConfig{Retention: &arusv1.Retention{Rule: &arusv1.Retention_Forever{Forever: true}}})
	demand(n.t, n.admin.CreateGroup, &arusv1.CreateGroupRequest{Name: "ushers", Bindings: []*arusv1.Binding{{Topic: "tickets"}}})
	n.store("tickets", 0, batchOf("before both"))
	n.growTopic("tickets", 2)
	n.store("tickets", 1, batchOf("between", "between too"))
	n.growTopic("tickets", 3)
	n.store("tickets", 2, batchOf("after both"))
}

func (n *node) growTopic(name string, partitions int32) {
	n.t.Helper()
	demand(n.t, n.admin.UpdateTopic, &arusv1.UpdateTopicRequest{Name: name, Config: &arusv1.TopicConfig{Partitions: &partitions}})
}

// theCutsArePassedInTurn has the group finish the first cut, find the second, and finish that too.
func theCutsArePassedInTurn(n *node) {
	n.handle("ushers", spot{"tickets", 0, 0}, committing)
	second := demand(n.t, n.admin.DescribeGroup, &arusv1.DescribeGroupRequest{Name: "ushers"}).GetPartitions()[1].GetCut()
	equal(n.t, "the second cut's count and offset", [2]int64{int64(second.GetPartitionsAfter()), second.GetOffset()}, [2]int64{3, 2})
	n.handle("ushers", spot{"tickets", 1, 1}, committing)
	n.handle("ushers", spot{"tickets", 2, 0}, committing)
	n.growTopic("tickets", 4)
}
