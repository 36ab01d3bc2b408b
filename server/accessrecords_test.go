package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func keyIs(key string) *arusv1.Filter { return &arusv1.Filter{KeyForm: &arusv1.Filter_Key{Key: key}} }

// fetchAll returns the values that a fetch like this one shows, up to the end of partition 0.
func (v visitor) fetchAll(req *arusv1.FetchRequest) (values []string) {
	v.t.Helper()
	for {
		res := must(v.Fetch(v.ctx, req))(v.t)
		values = append(values, valuesOf(res.GetBatches())...)
		for _, r := range res.GetRecords() {
			values = append(values, r.GetValue())
		}
		if req.Start = at(res.GetNextOffset()); res.GetNextOffset() == res.GetEndOffset() {
			return values
		}
	}
}

// endsUnserved fails the test unless the session is refused before any record.
func (s *session) endsUnserved() {
	s.t.Helper()
	for {
		res, err := s.stream.Receive()
		if err != nil {
			refused(s.t, err, errs.Forbidden)
			return
		}
		equal(s.t, "delivered", res.GetEvent().GetDelivery(), nil)
	}
}

func TestACallerSeesOnlyWhatItIsGranted(t *testing.T) {
	t.Parallel()
	brokers := startGuardedCluster(t, 2, withPeersFrom(Config{AuthFile: saveRules(t)}, newAuthority(t)))
	for name, test := range map[string]func(*testing.T, []visitor){
		"fetches":           forcedFilterHoldsInFetches,
		"sessions":          forcedFilterHoldsInSessions,
		"routes":            forcedRoutesAddToKeys,
		"groups":            forcedFilterKeepsOutOfGroups,
		"others' sessions":  sessionsObeyOnlyTheirPrincipal,
		"topic ids":         aTopicIDOpensNoOtherTopic,
		"topics given":      membersGetNoTopicThatTheyMayNotRead,
		"records held":      membersSettleNoRecordThatTheyMayNotRead,
		"redriven records":  redrivenRecordsKeepTheirTopicsRules,
		"keys in described": describeHidesKeysAndErrors,
	} {
		t.Run(name, func(t *testing.T) { test(t, []visitor{brokers[0].in(t), brokers[1].in(t)}) })
	}
}

func forcedFilterHoldsInFetches(t *testing.T, brokers []visitor) {
	const topic = "mine-fetched"
	brokers[0].topicWith(topic, &arusv1.TopicConfig{Partitions: new(int32(1)), Replicas: new(int32(1))})
	brokers[0].enqueue(topic, 0, "bob1", "ann1", "keyless", "anna1", "an1")
	brokers[0].enqueue(topic, 0, "bob2")
	brokers[0].enqueue(topic, 0, "ann2")
	for _, b := range brokers {
		for _, ann := range []visitor{b.holding("own key"), b.holding("own key").overHTTP1()} {
			for _, form := range []string{"plain", "raw", "text"} {
				fetch := func(from int64, filters ...*arusv1.Filter) []string {
					return ann.fetchAll(&arusv1.FetchRequest{Topic: topic, Start: at(from), Raw: form == "raw", Text: form == "text", Filters: filters})
				}
				equal(t, form, fetch(0), []string{"ann1", "ann2"})
				equal(t, form+" from a batch of another's", fetch(5), []string{"ann2"})
				equal(t, form+" with another's key", fetch(0, keyIs("bob")), []string{})
				equal(t, form+" with both keys", fetch(0, keyIs("bob"), keyIs("ann")), []string{"ann1", "ann2"})
				equal(t, form+" with a filter for all", fetch(0, new(arusv1.Filter), matching("#")), []string{"ann1", "ann2"})
			}
		}
	}
}

func forcedFilterHoldsInSessions(t *testing.T, brokers []visitor) {
	for i, root := range brokers {
		topic, ann := fmt.Sprint("mine-read-", i), root.holding("own key")
		root.topic(topic, 1)
		root.enqueue(topic, 0, "bob1", "ann1", "keyless", "ann2")
		wide := reading(&arusv1.Source{Topic: topic, Filters: []*arusv1.Filter{keyIs("bob"), matching("#")}})
		wide.Raw = true
		sessions := []*session{ann.open(reading(&arusv1.Source{Topic: topic})), ann.open(wide)}
		for _, s := range sessions {
			equal(t, "at first", s.take(2), []string{"ann1", "ann2"})
			s.must(seek(topic, 0))
			equal(t, "after a seek", s.take(2), []string{"ann1", "ann2"})
			refused(t, s.do(seek("other", 0)), errs.NotAssigned)
		}
		subscription := ann.overHTTP1().subscribe(wide)
		equal(t, "subscribed", valuesOf(nextOf(t, subscription, (*arusv1.Event).GetDelivery).GetBatches()), []string{"ann1", "ann2"})

		must(root.UpdateTopic(root.ctx, &arusv1.UpdateTopicRequest{Name: topic, Config: &arusv1.TopicConfig{Partitions: new(int32(2))}}))(t)
		root.enqueue(topic, 1, "bob2", "ann3")
		for _, s := range sessions {
			equal(t, "in an added partition", s.take(1), []string{"ann3"})
		}
	}
}

func forcedRoutesAddToKeys(t *testing.T, brokers []visitor) {
	const topic = "mine-routed"
	root := brokers[0]
	root.topic(topic, 1)
	root.route(topic, "to.ann.x", "to.bob.x", "to.ann")
	root.enqueue(topic, 0, "ann1", "bob1")
	fetch := func(powers ...string) []string {
		return root.holding(powers...).fetchAll(&arusv1.FetchRequest{Topic: topic})
	}
	equal(t, "by route", fetch("own route"), []string{"to.ann.x", "to.ann"})
	equal(t, "by either", fetch("own route", "own key"), []string{"to.ann.x", "to.ann", "ann1"})
	equal(t, "with a grant on all", len(fetch("own key", "consume topics mine")), 5)
	for _, subject := range []string{"*", "#", "bob.x"} {
		refused(t, second(root.as(jwtFor(t, subject, "own route")).values(topic, 0)), errs.Forbidden)
	}
}

func forcedFilterKeepsOutOfGroups(t *testing.T, brokers []visitor) {
	const name = "mine-kept"
	brokers[0].withDeadLetters(name, name, "bob1", "cat1")
	must(brokers[0].RedriveDeadLetters(brokers[0].ctx, &arusv1.RedriveDeadLettersRequest{Group: name, Offsets: []int64{0}}))(t)
	brokers[0].bound(name+"-stream", streamMode, whole(name))
	for _, b := range brokers {
		ann := b.holding("own key", "consume groups mine", "admin groups mine")
		for _, join := range []*arusv1.Join{member(name, "m", name), member(name, "m"), member(name+"-stream", "m"), member(name+"-new", "m", name)} {
			ann.join(join).endsUnserved()
		}
		refused(t, second(ann.ListDeadLetters(ann.ctx, &arusv1.ListDeadLettersRequest{Group: name})), errs.Forbidden)
		refused(t, second(ann.UpdateGroup(ann.ctx, &arusv1.UpdateGroupRequest{Name: name, Bind: []*arusv1.Binding{{Topic: name, Filter: keyIs("bob")}}})), errs.Forbidden)
		for _, copies := range []string{"_dlq." + name, "_retry." + name} {
			refused(t, second(ann.values(copies, 0)), errs.Forbidden)
			ann.open(reading(&arusv1.Source{Topic: copies})).endsUnserved()
			ann.join(member(name, "m", copies)).endsUnserved()
		}
	}
}

func sessionsObeyOnlyTheirPrincipal(t *testing.T, brokers []visitor) {
	const topic = "mine-controlled"
	brokers[0].topic(topic, 1)
	stream := brokers[0].holding("own key").subscribe(reading(&arusv1.Source{Topic: topic}))
	id := nextOf(t, stream, (*arusv1.Event).GetOpened).GetSessionId()
	control := func(v visitor, command *arusv1.Command) error {
		res, err := v.Control(v.ctx, &arusv1.ControlRequest{SessionId: id, Commands: []*arusv1.Command{command}})
		if err != nil {
			return err
		}
		return errs.FromProto(res.GetReplies()[0].GetError())
	}
	for _, b := range brokers {
		refused(t, control(b.as(jwtFor(t, "bob", "own key")), leave()), errs.Forbidden)
		refused(t, control(b, leave()), errs.Forbidden)
		refused(t, control(b.as(""), leave()), errs.Unauthenticated)
		equal(t, "its own principal's command", control(b.holding("own key"), seek(topic, 0)), nil)
	}
	brokers[0].enqueue(topic, 0, "bob1", "ann1")
	equal(t, "still delivered", valuesOf(nextOf(t, stream, (*arusv1.Event).GetDelivery).GetBatches()), []string{"ann1"})
}

func aTopicIDOpensNoOtherTopic(t *testing.T, brokers []visitor) {
	root := brokers[0]
	root.topic("mine-named", 1)
	id := root.topic("other-named", 1).GetId()
	ann := root.holding("produce topics mine", "consume topics mine")
	for name, reason := range map[string]errs.Reason{"mine-named": errs.TopicNotFound, "": errs.Forbidden} {
		refused(t, second(ann.Publish(ann.ctx, &arusv1.PublishRequest{Topic: name, TopicId: id, Batch: batchOf("x")})), reason)
		refused(t, second(ann.Fetch(ann.ctx, &arusv1.FetchRequest{Topic: name, TopicId: id})), reason)
		refused(t, ann.open(reading(&arusv1.Source{Topic: name, TopicId: id})).ending(), reason)
	}
}

func membersGetNoTopicThatTheyMayNotRead(_ *testing.T, brokers []visitor) {
	root := brokers[0]
	root.topic("mine-given", 1)
	root.topic("other-given", 1)
	root.enqueue("other-given", 0, "a1")
	for i, mode := range []arusv1.GroupMode{streamMode, queueMode, streamMode, queueMode} {
		group := fmt.Sprint("mine-given-", i)
		root.bound(group, mode, whole("mine-given"))
		ann := brokers[i/2].holding("consume groups mine", "consume topics mine")
		s := ann.joined(member(group, "ann"))
		root.bind(group, whole("other-given"))
		s.endsUnserved()
		ann.join(member(group, "ann")).endsUnserved()
		root.join(member(group, "root")).expect("a1") // It waits for nobody, and no attempt was used.
	}
}

func membersSettleNoRecordThatTheyMayNotRead(t *testing.T, brokers []visitor) {
	root := brokers[0]
	root.topic("other-held", 1)
	root.enqueue("other-held", 0, "a1")
	for i, b := range brokers {
		group := fmt.Sprint("mine-held-", i)
		root.bound(group, queueMode, whole("other-held"))
		holder := root.joined(member(group, "m"))
		held := holder.expectOne("a1")

		ann, join := b.holding("consume groups mine", "own key"), member(group, "m")
		join.Holding = &arusv1.Holding{Records: []*arusv1.Offsets{offsetsOf(held)}}
		s := &session{t: t, stream: must(ann.Consume(ann.ctx))(t)}
		command := ack(held)
		command.Id = 1
		must(0, s.stream.Send(&arusv1.ConsumeRequest{Open: joining(join), Commands: []*arusv1.Command{command}}))(t)
		for {
			res, err := s.stream.Receive()
			if err != nil {
				refused(t, err, errs.Forbidden)
				break
			}
			if reply := res.GetEvent().GetReply(); reply != nil && reply.GetError() == nil {
				t.Fatal("the record was acked")
			}
		}
		equal(t, "the lag", root.group(group).GetSummary().GetLag(), 1)
	}
}

// redrivenAndUnbound leaves a queue with one redriven record, of a topic that it no longer has.
func (v visitor) redrivenAndUnbound(group, topic string) {
	v.t.Helper()
	v.withDeadLetters(group, topic, "hidden1")
	must(v.RedriveDeadLetters(v.ctx, &arusv1.RedriveDeadLettersRequest{Group: group, All: true}))(v.t)
	v.unbind(group, whole(topic))
}

func redrivenRecordsKeepTheirTopicsRules(_ *testing.T, brokers []visitor) {
	brokers[0].redrivenAndUnbound("mine-redriven", "other-redriven")
	for _, b := range brokers {
		b.holding("consume groups mine", "consume topics mine").join(member("mine-redriven", "m")).endsUnserved()
	}
	brokers[0].holding("consume groups mine", "consume topics other").join(member("mine-redriven", "m")).expect("hidden1")
}

func describeHidesKeysAndErrors(t *testing.T, brokers []visitor) {
	root := brokers[0]
	root.topic("mine-described", 1)
	root.bound("mine-described", queueMode, whole("mine-described"))
	root.enqueue("mine-described", 0, "hidden1", "hidden2")
	root.redrivenAndUnbound("mine-unbound", "other-unbound")
	for _, group := range []string{"mine-described", "mine-unbound"} {
		s := root.joined(member(group, "m"))
		failure := fail(s.expectOne("hidden1"), anHour)
		failure.GetFail().Error = "cannot process hidden"
		s.must(failure)
		root.eventually("a reader of all saw the key and the error", func() bool { return strings.Count(root.group(group).String(), "hidden") >= 2 })
		for _, b := range brokers {
			if described := b.holding("monitor groups mine", "own key").group(group).String(); strings.Contains(described, "hidden") {
				t.Errorf("described as %s", described)
			}
		}
	}
}

func TestListsAndTheirPageTokensNameOnlyWhatIsGranted(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{AuthFile: saveRules(t)})
	root.topic("mine", 1)
	root.topic("other", 1)
	root.put("other", 0, "a")
	listed := must(root.holding("produce topics mine").ListTopics(root.ctx, &arusv1.ListTopicsRequest{WithTotals: true}))(t)
	equal(t, "the topics", len(listed.GetTopics()), 1)
	equal(t, "the topic", listed.GetTopics()[0].GetName(), "mine")
	if slices.ContainsFunc(listed.GetTotals(), func(totals *arusv1.TopicTotals) bool { return totals.GetRecords() > 0 }) {
		t.Errorf("another topic's totals are in %v", listed)
	}

	// The coordinator's first page has none of the caller's, and its second ends among another's.
	want := []string{"mine", "mine-", "other"}
	groups := slices.Clone(want)
	for i := range 200 {
		groups = append(groups, fmt.Sprint("hidden-", i), fmt.Sprint("nearby-hidden-", i))
	}
	for _, name := range groups {
		root.bound(name, streamMode)
	}
	ann, got := root.holding("monitor groups mine", "consume groups other"), []string{}
	for req, more := new(arusv1.ListGroupsRequest), true; more; more = req.PageToken != "" {
		page := must(ann.ListGroups(ann.ctx, req))(t)
		equal(t, "a hidden name in "+page.String(), strings.Contains(page.String(), "hidden"), false)
		for _, g := range page.GetGroups() {
			got = append(got, g.GetGroup().GetName())
		}
		req.PageToken = page.GetNextPageToken()
	}
	equal(t, "the groups", got, want)
}
