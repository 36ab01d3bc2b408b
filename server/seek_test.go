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

func (b *broker) previewSeek(group string, to *arusv1.Position) *arusv1.SeekGroupResponse {
	b.t.Helper()
	return must(b.SeekGroup(b.ctx, &arusv1.SeekGroupRequest{Name: group, To: to, DryRun: true}))(b.t)
}

func (b *broker) confirmSeek(group string, preview *arusv1.SeekGroupResponse) (*arusv1.SeekGroupResponse, error) {
	return b.SeekGroup(b.ctx, &arusv1.SeekGroupRequest{Name: group, Moves: preview.GetMoves(), Count: true})
}

// firstMove describes a reply's first move, as in "3>7 repeats 0 skips 4".
func firstMove(reply *arusv1.SeekGroupResponse) string {
	m := reply.GetMoves()[0]
	return fmt.Sprintf("%d>%d repeats %d skips %d", m.GetFromOffset(), m.GetToOffset(), m.GetEffect().GetRepeated(), m.GetEffect().GetSkipped())
}

// stuckQueue has acked x1, y1 and z1. Offset 1 waits for an hour, with a2 behind it.
func stuckQueue(b *broker) *session {
	b.t.Helper()
	s := b.withQueue("x1", "a1", "y1", "a2", "z1").join(worker("m", 10))
	got := s.expect("a1", "x1", "y1", "z1")
	s.must(fail(got[0], anHour))
	s.must(ack(got[1:]...))
	return s
}

func TestASeekPastAStuckRecordRepeatsNothing(t *testing.T) {
	t.Parallel()
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	s := stuckQueue(b)
	equal(t, "to the committed offset", firstMove(b.previewSeek("q", at(1))), "1>1 repeats 2 skips 0")
	equal(t, "to the start", firstMove(b.previewSeek("q", theStart)), "1>0 repeats 3 skips 0")
	equal(t, "to the end", firstMove(b.previewSeek("q", theEnd)), "1>5 repeats 0 skips 2")

	preview := b.previewSeek("q", at(2))
	equal(t, "the preview", firstMove(preview), "1>2 repeats 0 skips 1")
	equal(t, "the result", firstMove(must(b.confirmSeek("q", preview))(t)), firstMove(preview))
	s.must(ack(s.expectOne("a2")))
	equal(t, "a second confirmation", firstMove(must(b.confirmSeek("q", preview))(t)), "5>5 repeats 0 skips 0")
	b.enqueue("t", 0, "last")
	s.expectOne("last")
}

func TestAConfirmedSeekGoesToTheOffsetsPreviewed(t *testing.T) {
	inBothModes(t, func(t *testing.T, mode arusv1.GroupMode) {
		b := start(t)
		b.topic("t", 1)
		b.bound("g", mode, whole("t"))
		b.put("t", 0, "a", "b", "c")
		preview := b.previewSeek("g", theEnd)
		equal(t, "the preview", firstMove(preview), "0>3 repeats 0 skips 3")
		b.put("t", 0, "d", "e")
		equal(t, "the effect of a seek that is not counted", b.seekGroup("g", at(1))[0].GetEffect(), nil)
		equal(t, "the result", firstMove(must(b.confirmSeek("g", preview))(t)), "1>3 repeats 0 skips 2")
		equal(t, "delivered", b.join(member("g", "m")).take(2), []string{"d", "e"})
	})
}

func TestAPreviewIsNotConfirmedInAnotherTopicOfItsName(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a", "b")
	preview := b.previewSeek("q", theEnd)
	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	refused(t, second(b.confirmSeek("q", preview)), errs.TopicNotFound)
	b.topic("t", 1)
	b.put("t", 0, "x", "y", "z")
	refused(t, second(b.confirmSeek("q", preview)), errs.TopicNotFound)
	b.awaitLag("q", 3)
}

func TestAConfirmedSeekStopsAtWhatRetentionHasLeft(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", untilAcked())
	b.bound("q", queueMode, whole("t"))
	b.put("t", 0, "a", "b", "c")
	preview := b.previewSeek("q", theStart)
	b.seekGroup("q", at(2))
	b.eventually("the topic was trimmed", func() bool { return b.partition("t", 0).GetStartOffset() == 2 })
	equal(t, "the result", firstMove(must(b.confirmSeek("q", preview))(t)), "2>2 repeats 0 skips 0")
}

func TestBadMovesAreRefused(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a", "b")
	good := b.previewSeek("q", theEnd).GetMoves()[0]
	for name, c := range map[string]struct {
		change func(*arusv1.SeekGroupRequest)
		want   errs.Reason
	}{
		"a position too":    {func(r *arusv1.SeekGroupRequest) { r.To = theEnd }, errs.InvalidRequest},
		"a partition twice": {func(r *arusv1.SeekGroupRequest) { r.Moves = append(r.Moves, good) }, errs.InvalidRequest},
		"no topic id":       {func(r *arusv1.SeekGroupRequest) { r.Moves[0].TopicId = "" }, errs.InvalidRequest},
		"a negative offset": {func(r *arusv1.SeekGroupRequest) { r.Moves[0].ToOffset = -1 }, errs.InvalidRequest},
		"beyond the end":    {func(r *arusv1.SeekGroupRequest) { r.Moves[0].ToOffset = 3 }, errs.OffsetOutOfRange},
		"another partition": {func(r *arusv1.SeekGroupRequest) { r.Moves[0].Partition = 1 }, errs.TopicNotFound},
	} {
		request := &arusv1.SeekGroupRequest{Name: "q", Moves: []*arusv1.Move{proto.CloneOf(good)}}
		c.change(request)
		t.Log(name)
		refused(t, second(b.SeekGroup(b.ctx, request)), c.want)
	}
	b.awaitLag("q", 2)
}

func TestACountThatIsTooLongToFilterIsAnUpperBound(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 1)
	b.bound("g", streamMode, only("t", "eu.#"))
	const halfMiB, records = 512 << 10, 70
	for range records {
		large := routed("us.new")
		large.Records[0].Value = []byte(strings.Repeat("x", halfMiB))
		must(b.publish("t", 0, large))(t)
	}
	b.route("t", slices.Repeat([]string{"eu.new"}, 3)...)
	b.seekGroup("g", theEnd)

	near := b.previewSeek("g", at(records-10)).GetMoves()[0].GetEffect()
	equal(t, "a short way back", []any{near.GetRepeated(), near.GetRepeatedAtMost()}, []any{3, false})
	far := b.previewSeek("g", theStart).GetMoves()[0].GetEffect()
	equal(t, "to the start, with 63 records filtered", []any{far.GetRepeated(), far.GetRepeatedAtMost()}, []any{records - 63 + 3, true})
}
