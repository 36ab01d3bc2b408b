package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

// routed makes a record for each route, with the route as its value.
func routed(routes ...string) *arusv1.Batch {
	records := batchOf(routes...)
	for i, route := range routes {
		records.Records[i].Route = route
	}
	return records
}

func (b *broker) route(topic string, routes ...string) {
	b.t.Helper()
	must(b.publish(topic, 0, routed(routes...)))(b.t)
}

func matching(pattern string) *arusv1.Filter { return &arusv1.Filter{Route: &pattern} }

func only(topic, pattern string) *arusv1.Binding {
	return &arusv1.Binding{Topic: topic, Filter: matching(pattern)}
}

// settle acks jobs in a queue group, and commits them in a stream group.
func (s *session) settle(mode arusv1.GroupMode, got []job) {
	s.t.Helper()
	if last := got[len(got)-1]; mode == streamMode {
		s.must(commit(last.delivery.GetEpoch(), last.offset+1))
	} else {
		s.must(ack(got...))
	}
}

func inBothModes(t *testing.T, test func(*testing.T, arusv1.GroupMode)) {
	t.Parallel()
	for name, mode := range map[string]arusv1.GroupMode{"stream": streamMode, "queue": queueMode} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, mode)
		})
	}
}

func TestEveryWayOfReadingChoosesTheSameRecords(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	header := func(name, value string) *arusv1.Header { return &arusv1.Header{Name: name, Value: []byte(value)} }
	records := []*arusv1.Record{
		{Route: "orders.eu.paid", Key: []byte("k"), Headers: []*arusv1.Header{header("a", "1"), header("b", "2")}},
		{Route: "orders", Key: []byte{}, Headers: []*arusv1.Header{header("a", "2"), header("a", "1")}},
		{},
		{Route: "orders.us.paid", Key: []byte{0xff}, Headers: []*arusv1.Header{header("A", "1"), header("b", "")}},
		{Route: "orders..paid", Key: []byte("kk")},
		{Route: "users.eu", Headers: []*arusv1.Header{header("b", "2")}},
	}
	must(b.publish("t", 0, &arusv1.Batch{Records: records[:3]}))(t)
	must(b.publish("t", 0, zstdOf(t, &arusv1.Batch{Records: records[3:]})))(t)

	is := func(name, value string) *arusv1.HeaderMatch {
		return &arusv1.HeaderMatch{Name: name, ValueForm: &arusv1.HeaderMatch_Value{Value: value}}
	}
	for i, c := range []struct {
		filters []*arusv1.Filter
		want    []int64
	}{
		{[]*arusv1.Filter{{}}, []int64{0, 1, 2, 3, 4, 5}},
		{[]*arusv1.Filter{matching("orders.*.paid")}, []int64{0, 3, 4}},
		{[]*arusv1.Filter{matching("")}, []int64{2}},
		{[]*arusv1.Filter{matching("orders.#"), matching("#.eu.#")}, []int64{0, 1, 3, 4, 5}},
		{[]*arusv1.Filter{{KeyForm: &arusv1.Filter_Key{Key: "k"}}}, []int64{0}},
		{[]*arusv1.Filter{{KeyForm: &arusv1.Filter_Key{}}}, []int64{1}},
		{[]*arusv1.Filter{{KeyForm: &arusv1.Filter_KeyBase64{KeyBase64: []byte{0xff}}}}, []int64{3}},
		{[]*arusv1.Filter{{Headers: []*arusv1.HeaderMatch{is("a", "1")}}}, []int64{0, 1}},
		{[]*arusv1.Filter{{Headers: []*arusv1.HeaderMatch{is("b", "")}}}, []int64{3}},
		{[]*arusv1.Filter{{Headers: []*arusv1.HeaderMatch{{Name: "b"}}}}, []int64{0, 3, 5}},
		{[]*arusv1.Filter{{Headers: []*arusv1.HeaderMatch{is("a", "1"), is("b", "2")}}}, []int64{0}},
		{[]*arusv1.Filter{{Headers: []*arusv1.HeaderMatch{is("a", "1"), is("b", "2")}, AnyHeader: true}}, []int64{0, 1, 5}},
		{[]*arusv1.Filter{{Route: new("users.*"), Headers: []*arusv1.HeaderMatch{{Name: "b"}}}}, []int64{5}},
	} {
		check := func(way string, got []job) {
			var offsets []int64
			for _, j := range got {
				if offsets = append(offsets, j.offset); !proto.Equal(j.Record, records[j.offset]) {
					t.Fatalf("%s has %v at offset %d", way, j.Record, j.offset)
				}
			}
			equal(t, fmt.Sprint(way, " with ", c.filters), offsets, c.want)
		}
		request := &arusv1.FetchRequest{Topic: "t", Filters: c.filters}
		check("a fetch", jobsOf(&arusv1.Delivery{Batches: must(b.Fetch(b.ctx, request))(t).GetBatches()}))
		request.Raw = true
		check("a raw fetch over HTTP/1.1", verified(t, &arusv1.Delivery{Batches: b.fetchOverHTTP1(request).GetBatches()}))
		check("a reader", b.open(reading(&arusv1.Source{Topic: "t", Filters: c.filters})).receive(len(c.want)))

		var bindings []*arusv1.Binding
		for _, filter := range c.filters {
			bindings = append(bindings, &arusv1.Binding{Topic: "t", Filter: filter})
		}
		for _, mode := range []arusv1.GroupMode{streamMode, queueMode} {
			name := fmt.Sprint(mode, "-", i)
			b.bound(name, mode, bindings...)
			equal(t, "the lag of "+name, b.group(name).GetSummary().GetLag(), int64(len(c.want)))
			check(name, b.join(member(name, "m", "t")).receive(len(c.want)))
		}
	}
}

func TestBadFiltersAreRefusedEverywhere(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	for filter, want := range map[*arusv1.Filter]errs.Reason{
		matching("orders.eu*"):             errs.InvalidRequest,
		matching("##"):                     errs.InvalidRequest,
		matching(strings.Repeat("a", 256)): errs.InvalidRequest,
		{Headers: slices.Repeat([]*arusv1.HeaderMatch{{Name: "h"}}, 33)}: errs.LimitExceeded,
		{KeyForm: &arusv1.Filter_Key{Key: strings.Repeat("k", 4096)}}:    errs.LimitExceeded,
	} {
		t.Logf("%.100v", filter)
		filters, bindings := []*arusv1.Filter{filter}, []*arusv1.Binding{{Topic: "t", Filter: filter}}
		refused(t, second(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Filters: filters})), want)
		refused(t, second(b.open(reading(&arusv1.Source{Topic: "t", Filters: filters})).stream.Receive()), want)
		refused(t, second(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "new", Bindings: bindings})), want)
		refused(t, second(b.UpdateGroup(b.ctx, &arusv1.UpdateGroupRequest{Name: "q", Bind: bindings})), want)
	}
	tooMany := slices.Repeat([]*arusv1.Filter{matching("a")}, 101)
	refused(t, second(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Filters: tooMany})), errs.LimitExceeded)
	refused(t, second(b.DescribeGroup(b.ctx, &arusv1.DescribeGroupRequest{Name: "new"})), errs.GroupNotFound)
	equal(t, "bindings", len(b.group("q").GetSummary().GetGroup().GetBindings()), 1)
}

func TestAFilteredFetchMovesPastWhatDoesNotMatch(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.route("t", "no", "yes", "no")
	fetch := func(from int64) string {
		reply := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "t", Start: at(from), Text: true, Filters: []*arusv1.Filter{matching("yes")}}))(t)
		var offsets []int64
		for _, r := range reply.GetRecords() {
			offsets = append(offsets, r.GetOffset())
		}
		return fmt.Sprint(offsets, " next=", reply.GetNextOffset())
	}
	equal(t, "from 0", fetch(0), "[1] next=3")
	equal(t, "from 2", fetch(2), "[] next=3")
}

// positionIn picks the position that a heartbeat reports, if it does.
func positionIn(event *arusv1.Event) *arusv1.Cursor {
	if positions := event.GetHeartbeat().GetPositions(); len(positions) > 0 {
		return positions[0]
	}
	return nil
}

func TestHeartbeatsMoveAFilteredSubscriptionPastWhatDoesNotMatch(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.route("t", "no", "yes", "no", "no")
	source := &arusv1.Source{Topic: "t", Filters: []*arusv1.Filter{matching("yes")}}
	stream := must(b.Subscribe(b.ctx, &arusv1.SubscribeRequest{Open: reading(source)}))(t)
	d := nextOf(t, stream, (*arusv1.Event).GetDelivery)
	equal(t, "delivered", namesOf(jobsOf(d)), []string{"yes"})
	position := nextOf(t, stream, positionIn)
	equal(t, "the first position", []any{position.GetEpoch(), position.GetOffset()}, []any{d.GetEpoch(), 4})

	b.route("t", "no", "no")
	for position.GetOffset() == 4 {
		position = nextOf(t, stream, positionIn)
	}
	equal(t, "the next position", position.GetOffset(), 6)

	b.route("t", "no", "yes")
	source.Offsets = map[int32]int64{0: position.GetOffset()}
	equal(t, "resumed at", b.open(reading(source)).expectOne("yes").offset, 7)
}

func TestAFilteredStreamMemberCommitsAndFailsAcrossGaps(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("g", streamMode, only("t", "yes.*"))
	b.route("t", "no", "yes.a", "no", "yes.b", "no")
	s := b.join(member("g", "m"))
	got := s.expect("yes.a", "yes.b")
	for range 2 {
		s.must(fail(got[len(got)-1], nil))
		got = s.expect("yes.b")
	}
	s.unread = nil
	s.must(fail(got[0], nil))
	equal(t, "dead letters", b.awaitDeadLetters("g", 1), []string{"yes.b@3*3"})

	b.route("t", "no", "yes.c", "no")
	last := s.expectOne("yes.c")
	position := next(s, positionIn)
	for position.GetOffset() < 8 {
		position = next(s, positionIn)
	}
	equal(t, "lag while a record is in hand", b.group("g").GetSummary().GetLag(), 1)
	s.must(commit(position.GetEpoch(), position.GetOffset()))
	s.must(commit(position.GetEpoch(), last.offset+1))
	equal(t, "committed", b.group("g").GetPartitions()[0].GetCommittedOffset(), 8)
}

func TestBindingsChangeUnderLiveMembers(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topic("t", 1)
		b.topic("other", 1)
		b.bound("g", mode, only("t", "red"))
		s := b.join(member("g", "m"))
		deliver := func(want ...string) {
			t.Helper()
			b.route("t", "green", "red", "blue")
			s.settle(mode, s.expect(want...))
			b.eventually("the group was at the end", func() bool {
				status := b.group("g").GetPartitions()[0]
				return status.GetCommittedOffset() == status.GetEndOffset()
			})
		}
		deliver("red")
		b.bind("g", only("t", "blue"))
		deliver("red", "blue")
		b.unbind("g", only("t", "red"))
		deliver("blue")
		b.update(&arusv1.UpdateGroupRequest{Name: "g", Unbind: []*arusv1.Binding{whole("t")}, Bind: []*arusv1.Binding{only("t", "green")}})
		deliver("green")
		b.bind("g", whole("t"))
		deliver("green", "red", "blue")

		b.route("other", "old")
		b.bind("g", &arusv1.Binding{Topic: "other", Start: theEnd})
		b.unbind("g", whole("t"))
		b.route("t", "green")
		b.route("other", "new")
		s.expect("new")
		equal(t, "bindings after a power cut", b.afterPowerCut().group("g").GetSummary().GetGroup().GetBindings(), []*arusv1.Binding{whole("other")})
	})
}

func TestUnbindingKeepsWhatAQueueHasRead(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("q", queueMode, only("t", "red"), only("t", "blue"))
	b.route("t", "red", "red")
	s := b.join(worker("m", 2))
	got := s.expect("red", "red")
	b.unbind("q", only("t", "red"))
	s.must(ack(got[0]))
	s.must(fail(got[1], nil))
	b.route("t", "red", "blue")

	b = b.afterPowerCut()
	s = b.join(returning("m", 10))
	s.must(ack(s.expect("red!", "blue")...))
	b.awaitLag("q", 0)
}

func mandatory(records *arusv1.Batch) *arusv1.Send {
	send := to("t", 0, records)
	send.Mandatory = true
	return send
}

func TestAMandatoryBatchIsRefusedWholeAndUsesNoSequence(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	stream := must(b.Produce(b.ctx))(t)
	send := func(sequence uint64, records *arusv1.Batch) string {
		records.ProducerId, records.Sequence = 1, sequence
		outcomes := sendAll(t, stream, mandatory(records))
		return fmt.Sprint(fates(outcomes)[0], outcomes[0].GetUnroutable())
	}
	unroutable := errs.Unroutable.Error()
	equal(t, "with no group", send(0, routed("red")), unroutable+"[0]")
	b.bound("reds", queueMode, only("t", "red"))
	b.bound("blues", streamMode, only("t", "blue"))
	equal(t, "with strays", send(0, routed("red", "stray", "blue", "")), unroutable+"[1 3]")
	equal(t, "compressed", send(0, zstdOf(t, routed("stray", "blue"))), unroutable+"[0]")
	equal(t, "without them", send(0, routed("red", "blue")), "@0[]")

	must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "reds"}))(t)
	equal(t, "a repeat of what is stored", send(0, routed("red", "blue")), "again@0[]")
	equal(t, "the next", send(1, routed("red", "blue")), unroutable+"[0]")
	equal(t, "the rest", send(1, routed("blue")), "@2[]")
	equal(t, "stored", must(b.values("t", 0))(t), []string{"red", "blue", "blue"})
}

func TestAMandatoryPublishStoresNothingInAnyPartition(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 4)
	b.bound("g", queueMode, only("t", "red"))
	records := routed("red", "red", "red", "stray", "red", "red")
	for i, r := range records.GetRecords() {
		r.Key = fmt.Append(nil, i)
	}
	refused(t, second(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Batch: records, Mandatory: true})), errs.Unroutable)
	for p := range 4 {
		equal(t, "the end", b.partition("t", p).GetEndOffset(), 0)
	}
	must(b.Publish(b.ctx, &arusv1.PublishRequest{Topic: "t", Batch: records}))(t)
}

func TestEveryBrokerSeesABindingAtOnce(t *testing.T) {
	t.Parallel()
	brokers := startCluster(t, 3, Config{})
	brokers[0].topic("t", 1)
	brokers[0].bound("g", queueMode, only("t", "never"))
	for round := range 9 {
		admin, entry := brokers[round%3], brokers[round/3]
		publish := func(sequence int) error {
			records := routed("red")
			records.ProducerId, records.Sequence = 1, uint64(sequence)
			return second(entry.Publish(entry.ctx, &arusv1.PublishRequest{Topic: "t", Partition: new(int32(0)), Batch: records, Mandatory: true}))
		}
		admin.bind("g", only("t", "red"))
		equal(t, "the error after a bind", publish(round), nil)
		admin.unbind("g", only("t", "red"))
		refused(t, publish(round+1), errs.Unroutable)
		equal(t, "the error of a repeat", publish(round), nil)
	}
	equal(t, "the end", brokers[0].partition("t", 0).GetEndOffset(), 9)
}
