package server_test

import (
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func TestTheBindingThatClosesARingOfDeadLettersIsRefused(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "poison")
	for _, group := range []string{"a", "b", "c"} { // A dead-letter topic is made for the first dead letter.
		s := b.join(member(group, "m", "t"))
		s.must(discard(s.expectOne("poison")))
		b.awaitDeadLetters(group, 1)
		s.must(leave())
	}
	b.bind("b", whole("_dlq.a"))
	b.bind("c", whole("_dlq.b"))
	b.bind("c", whole("_dlq.a"))
	for _, topic := range []string{"_dlq.b", "_dlq.c"} {
		refused(t, second(b.UpdateGroup(b.ctx, &arusv1.UpdateGroupRequest{Name: "a", Bind: []*arusv1.Binding{whole(topic)}})), errs.InvalidRequest)
		refused(t, b.join(member("a", "m", topic)).ending(), errs.InvalidRequest)
	}

	// The others would read the dead letters of a new group of that name.
	must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "a"}))(t)
	refused(t, second(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "a", Bindings: []*arusv1.Binding{whole("_dlq.c")}})), errs.InvalidRequest)
	refused(t, b.join(member("a", "m", "_dlq.c")).ending(), errs.InvalidRequest)
}
