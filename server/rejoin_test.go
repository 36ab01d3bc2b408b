package server_test

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func (s *session) unbound() *arusv1.Unbound {
	s.t.Helper()
	return next(s, (*arusv1.Event).GetUnbound)
}

func TestARejoinNeitherBindsATopicNorMakesAGroup(t *testing.T) {
	t.Parallel()
	// Each returns the join of a member that the group has forgotten.
	for name, rejoin := range map[string]func(chosenID string) *arusv1.Join{
		"declared":         func(string) *arusv1.Join { return &arusv1.Join{MemberId: "m", Rejoin: true} },
		"resuming":         func(string) *arusv1.Join { return &arusv1.Join{MemberId: "m", Resume: []*arusv1.Cursor{{Epoch: 1}}} },
		"holding":          func(string) *arusv1.Join { return &arusv1.Join{MemberId: "m", Holding: new(arusv1.Holding)} },
		"with a chosen id": func(id string) *arusv1.Join { return &arusv1.Join{MemberId: id} },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t)
			b.topic("a", 1)
			s := b.join(member("g", "", "a"))
			join := rejoin(next(s, (*arusv1.Event).GetOpened).GetMemberId())
			join.Group, join.Topics = "g", []string{"a"}
			s.must(leave())
			b.unbind("g", whole("a"))

			s = b.joined(join)
			equal(t, "bindings", len(b.group("g").GetSummary().GetGroup().GetBindings()), 0)
			equal(t, "the member is warned of", s.unbound().GetTopic(), "a")
			s.must(leave())

			must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "g"}))(t)
			refused(t, b.join(join).ending(), errs.GroupNotFound)
		})
	}
}

func TestAKnownMemberBindsOnlyTheTopicsThatAreNewToIt(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("a", 1)
	b.topic("b", 1)
	b.enqueue("a", 0, "eu1", "us1")
	europe := &arusv1.Binding{Topic: "a", Filter: &arusv1.Filter{KeyForm: &arusv1.Filter_Key{Key: "eu"}}}
	b.bound("g", streamMode, europe)
	b.joined(member("g", "m", "a"))
	b.unbind("g", whole("a"))

	b = b.afterPowerCut()
	s := b.joined(member("g", "m", "a", "b"))
	bindings := b.group("g").GetSummary().GetGroup().GetBindings()
	equal(t, "bindings", []any{len(bindings), bindings[0].GetTopic()}, []any{1, "b"})
	equal(t, "the member is warned of", s.unbound().GetTopic(), "a")
	b.bind("g", europe)
	equal(t, "delivered once it is bound again", s.take(1), []string{"eu1"})
}

func TestMembersAreWarnedWhenTheirTopicsAreUnbound(t *testing.T) {
	t.Parallel()
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0].withQueue()
	named, takesAll := b.joined(worker("named", 1, "t")), b.joined(worker("all", 1))
	b.unbind("q", whole("t"))
	equal(t, "the member that names it is warned of", named.unbound().GetTopic(), "t")
	refused(t, errs.FromProto(takesAll.unbound().GetError()), errs.NotAssigned)
	refused(t, errs.FromProto(b.join(returning("all", 1)).unbound().GetError()), errs.NotAssigned)
}
