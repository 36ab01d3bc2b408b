package server_test

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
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
		refused(t, errs.FromProto(next(s, (*arusv1.Event).GetUnbound).GetError()), errs.TopicNotFound)
		b.topic("t", 2)
		b.route("t", "eu.new", "us.new", "eu.newer")
		equal(t, "lag", b.group("g").GetSummary().GetLag(), 2)
		s.expect("eu.new", "eu.newer")
	})
}

func TestARecreatedTopicIsRoutableAtOnce(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("g", queueMode, only("t", "eu.*"))
	b.deleteTopic("t")
	b.topic("t", 1)
	must(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Batch: routed("eu.new"), Mandatory: true}))(t)
	refused(t, second(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Batch: routed("us.new"), Mandatory: true})), errs.Unroutable)
}
