package server_test

import (
	"fmt"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func (b *broker) trimTopic(before *arusv1.Position, dryRun bool) *arusv1.TrimTopicResponse {
	b.t.Helper()
	return must(b.TrimTopic(b.ctx, &arusv1.TrimTopicRequest{Name: "t", Before: before, DryRun: dryRun}))(b.t)
}

func (b *broker) confirmTrim(preview *arusv1.TrimTopicResponse) (*arusv1.TrimTopicResponse, error) {
	return b.TrimTopic(b.ctx, &arusv1.TrimTopicRequest{Name: "t", TopicId: preview.GetTopicId(), Trims: preview.GetTrims()})
}

// trimText has each partition's range, and then each group's count.
func trimText(reply *arusv1.TrimTopicResponse) (words []string) {
	for _, t := range reply.GetTrims() {
		words = append(words, fmt.Sprintf("%d-%d", t.GetFromOffset(), t.GetToOffset()))
	}
	for _, u := range reply.GetUnprocessed() {
		words = append(words, fmt.Sprintf("%s=%d", u.GetGroup(), u.GetRecords()))
	}
	return words
}

func (s *session) expectGap(start, end int64) {
	s.t.Helper()
	gap := next(s, (*arusv1.Event).GetGap)
	equal(s.t, "the gap", []int64{gap.GetStartOffset(), gap.GetEndOffset()}, []int64{start, end})
}

func TestATrimDeletesWhatItsPreviewSays(t *testing.T) {
	t.Parallel()
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	b.topic("t", 2)
	b.route("t", "eu.a", "us.b", "eu.c")
	b.put("t", 1, "d")
	b.bound("all", queueMode, whole("t"))
	b.bound("eu", streamMode, only("t", "eu.#"))
	b.bound("done", streamMode, &arusv1.Binding{Topic: "t", Start: theEnd})

	preview := b.trimTopic(theEnd, true)
	equal(t, "the preview", trimText(preview), []string{"0-3", "0-1", "all=4", "eu=2"})
	b.put("t", 0, "later")
	equal(t, "the records before the trim", len(must(b.values("t", 0))(t)), 4)
	equal(t, "the trim", trimText(must(b.confirmTrim(preview))(t)), []string{"0-3", "0-1"})
	b.awaitStart("t", 3)
	equal(t, "the same trim again", trimText(must(b.confirmTrim(preview))(t)), []string{"3-3", "1-1"})
	equal(t, "the records that are left", must(b.values("t", 0))(t), []string{"later"})
	b.awaitLag("all", 1)

	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	b.topic("t", 2)
	refused(t, second(b.confirmTrim(preview)), errs.TopicNotFound)
}

func TestAGroupIsToldWhatATrimDeleted(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topicWith("t", untilAcked())
		b.bound("g", mode, whole("t"))
		b.put("t", 0, "a", "b", "c")
		b.trimTopic(at(2), false)
		b = b.afterPowerCut()
		s := b.join(member("g", "m"))
		s.expectGap(0, 2)
		s.expectOne("c")
		refused(t, second(b.SeekGroup(b.ctx, &arusv1.SeekGroupRequest{Name: "g", To: at(1)})), errs.OffsetOutOfRange)
	})
}

func TestATrimUnblocksTheKeyOfAStuckRecord(t *testing.T) {
	t.Parallel()
	b := start(t)
	s := stuckQueue(b)
	equal(t, "the preview", trimText(b.trimTopic(at(3), true)), []string{"0-3", "q=1"})
	b.trimTopic(at(3), false)
	s.expectGap(1, 2)
	s.expectOne("a2")
}

// The queue has read every record, so they are in the broker's cache.
func TestAQueueDeliversNoRecordThatWasTrimmedWhileItHadNoMember(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1", "b1", "c1", "d1")
	s := b.join(worker("m", 1))
	s.expectOne("a1")
	s.must(leave())
	b.trimTopic(at(3), false)
	s = b.join(worker("n", 10))
	s.expectGap(0, 3)
	s.expectOne("d1")
}

func TestBadTrimsAreRefused(t *testing.T) {
	t.Parallel()
	b := start(t)
	id := b.topic("t", 2).GetId()
	b.put("t", 0, "a", "b")
	one := []*arusv1.PartitionTrim{{ToOffset: 1}}
	for req, want := range map[*arusv1.TrimTopicRequest]errs.Reason{
		{Name: "t"}:                                           errs.InvalidRequest,
		{Name: "t", Trims: one}:                               errs.InvalidRequest,
		{Name: "t", Before: at(1)}:                            errs.OffsetOutOfRange, // Partition 1 is empty.
		{Name: "t", Before: at(-1)}:                           errs.OffsetOutOfRange,
		{Name: "u", Before: theEnd}:                           errs.TopicNotFound,
		{Name: "_dlq.g", Before: theEnd}:                      errs.InvalidName,
		{Name: "_retry.g", Before: theEnd}:                    errs.InvalidName,
		{Name: "t", TopicId: "x", Trims: one}:                 errs.TopicNotFound,
		{Name: "t", TopicId: id, Trims: one, Before: theEnd}:  errs.InvalidRequest,
		{Name: "t", TopicId: id, Trims: append(one, one...)}:  errs.InvalidRequest,
		{Name: "t", Before: theEnd, Partition: new(int32(2))}: errs.PartitionNotFound,
	} {
		refused(t, second(b.TrimTopic(b.ctx, req)), want)
	}
	equal(t, "the records", must(b.values("t", 0))(t), []string{"a", "b"})
}

func TestATrimsPreviewNamesOnlyGroupsThatTheCallerMaySee(t *testing.T) {
	t.Parallel()
	root := startGuarded(t, Config{AuthFile: saveRules(t)})
	root.topic("mine", 1)
	root.put("mine", 0, "a", "b")
	root.bound("mine-reader", streamMode, &arusv1.Binding{Topic: "mine", Start: at(1)})
	root.bound("other-a", streamMode, &arusv1.Binding{Topic: "mine", Start: at(1)})
	root.bound("other-b", streamMode, whole("mine"))
	v := root.holding("admin topics mine", "monitor groups mine")
	preview := must(v.TrimTopic(v.ctx, &arusv1.TrimTopicRequest{Name: "mine", Before: theEnd, DryRun: true}))(t)
	equal(t, "the preview", trimText(preview), []string{"0-2", "mine-reader=1", "=2"})
}
