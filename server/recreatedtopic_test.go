package server

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

func (b *broker) deleteTopic(name string) {
	b.t.Helper()
	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: name}))(b.t)
}

func TestAGroupReadsARecreatedTopicFromItsStartThroughItsFilter(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topic("t", 1)
		b.bound("g", mode, only("t", "eu.*"))
		b.route("t", "eu.old", "eu.older")
		s := b.join(member("g", "m"))
		s.settle(mode, s.expect("eu.old", "eu.older"))

		b.deleteTopic("t")
		equal(t, "bindings", len(b.group("g").GetSummary().GetGroup().GetBindings()), 1)
		b.topic("t", 2)
		b.route("t", "eu.new", "us.new", "eu.newer")
		equal(t, "lag", b.group("g").GetSummary().GetLag(), 2)
		s.expect("eu.new", "eu.newer")
	})
}
