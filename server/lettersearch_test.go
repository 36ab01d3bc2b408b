package server_test

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

type letterFilter = arusv1.DeadLetterFilter

func errorHas(text string) *letterFilter {
	return &letterFilter{ErrorForm: &arusv1.DeadLetterFilter_ErrorContains{ErrorContains: text}}
}

func letterKey(key string) *letterFilter {
	return &letterFilter{KeyForm: &arusv1.DeadLetterFilter_Key{Key: key}}
}

// A doomed value holds a record, and the error with which it is to be rejected.
type doomed struct {
	key        []byte
	value, why string
}

// withLetterQueue makes a queue without key order on a new topic of the same name.
func (b *broker) withLetterQueue(name string) {
	b.t.Helper()
	b.topic(name, 1)
	b.bound(name, queueMode, whole(name))
	b.configure(name, &arusv1.GroupConfig{KeyOrder: new(false)})
}

// addLetters produces records to such a queue, and rejects them in order.
func (b *broker) addLetters(name string, all ...doomed) {
	b.t.Helper()
	const perRound = 4_000 // A request has at most 4,096 commands.
	total := b.group(name).GetSummary().GetDeadLetters()
	s := b.joined(&arusv1.Join{Group: name, MemberId: "rejecter", Mode: queueMode, Prefetch: perRound})
	for round := range slices.Chunk(all, perRound) {
		first := int64(-1)
		perBatch := max(1, 100_000/(10+len(round[0].value)))
		for some := range slices.Chunk(round, perBatch) {
			batch := new(arusv1.Batch)
			for _, d := range some {
				batch.Records = append(batch.Records, &arusv1.Record{Key: d.key, Value: []byte(d.value)})
			}
			if at := must(b.publish(name, 0, batch))(b.t).GetBaseOffset(); first < 0 {
				first = at
			}
		}
		request := new(arusv1.ConsumeRequest)
		for _, j := range s.receive(len(round)) {
			command := discard(j)
			command.GetFail().Error = round[j.offset-first].why
			request.Commands = append(request.Commands, command)
		}
		if err := s.stream.Send(request); err != nil {
			b.t.Fatal(err)
		}
		total += int64(len(round))
		b.eventually("they were dead-lettered", func() bool { return b.group(name).GetSummary().GetDeadLetters() == total })
	}
	s.must(leave())
}

func failedWith(errors ...string) (all []doomed) {
	for _, why := range errors {
		all = append(all, doomed{value: why, why: why})
	}
	return all
}

// searchLetters follows a list to its end, and returns the offsets and the number of calls.
func (b *broker) searchLetters(req *arusv1.ListDeadLettersRequest) (offsets []int64, calls int) {
	b.t.Helper()
	for req = proto.CloneOf(req); calls == 0 || req.GetPageToken() != ""; calls++ {
		page := must(b.ListDeadLetters(b.ctx, req))(b.t)
		if size := int(req.GetPageSize()); size > 0 && len(page.GetDeadLetters()) > size {
			b.t.Fatalf("a page of %d has %d dead letters", size, len(page.GetDeadLetters()))
		}
		for _, letter := range page.GetDeadLetters() {
			offsets = append(offsets, letter.GetOffset())
		}
		req.PageToken = page.GetNextPageToken()
	}
	return offsets, calls
}

// countLetters follows a count to its end.
func (b *broker) countLetters(group string, filter *letterFilter, byError bool) *arusv1.CountDeadLettersResponse {
	b.t.Helper()
	req := &arusv1.CountDeadLettersRequest{Group: group, Filter: filter, ByError: byError}
	for {
		res := must(b.CountDeadLetters(b.ctx, req))(b.t)
		equal(b.t, "some remain if there is a token", res.GetRemaining() > 0, res.GetNextPageToken() != "")
		if req.PageToken = res.GetNextPageToken(); req.PageToken == "" {
			return res
		}
	}
}

func (b *broker) purgeSelection(group string, selection *arusv1.DeadLetterSelection) (int64, error) {
	res, err := b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: group, Selection: selection})
	return res.GetCount(), err
}

func (b *broker) redriveSelection(group string, selection *arusv1.DeadLetterSelection) (int64, error) {
	res, err := b.RedriveDeadLetters(b.ctx, &arusv1.RedriveDeadLettersRequest{Group: group, Selection: selection})
	return res.GetCount(), err
}

// randomLetterFilter returns a filter, and the test that it stands for.
func randomLetterFilter(random *rand.Rand, errors, keys []string, end int64) (*letterFilter, func(*arusv1.DeadLetter) bool) {
	filter := new(letterFilter)
	text, key := errors[random.IntN(len(errors))], keys[random.IntN(len(keys))]
	since, until := random.Int64N(end/2), end/2+random.Int64N(end)
	errorKind, hasKey, hasSince, hasUntil := random.IntN(3), random.IntN(2) == 0, random.IntN(2) == 0, random.IntN(2) == 0
	switch errorKind {
	case 1:
		filter.ErrorForm = errorHas(text).ErrorForm
	case 2:
		filter.ErrorForm = &arusv1.DeadLetterFilter_ErrorEquals{ErrorEquals: text}
	}
	if hasKey {
		filter.KeyForm = &arusv1.DeadLetterFilter_KeyBase64{KeyBase64: []byte(key)}
	}
	if hasSince {
		filter.Since = at(since)
	}
	if hasUntil {
		filter.Until = at(until)
	}
	return filter, func(l *arusv1.DeadLetter) bool {
		return (errorKind != 1 || strings.Contains(l.GetError(), text)) && (errorKind != 2 || l.GetError() == text) &&
			(!hasKey || l.GetRecord().Key != nil && string(l.GetRecord().Key) == key) &&
			(!hasSince || l.GetOffset() >= since) && (!hasUntil || l.GetOffset() < until)
	}
}

func TestListsCountsAndPurgesAgreeWithAFilter(t *testing.T) {
	t.Parallel()
	const total = 400
	errors, keys := []string{"timeout", "timeout after 5s", "Timeout", "no stock"}, []string{"", "a", "ab", "\xff\x00"}
	random := rand.New(rand.NewPCG(1, 2))
	b := start(t)
	b.withLetterQueue("q")
	all := make([]doomed, total)
	for i := range all {
		all[i] = doomed{value: "v", why: errors[random.IntN(len(errors))]}
		if n := random.IntN(len(keys) + 1); n < len(keys) {
			all[i].key = []byte(keys[n])
		}
	}
	b.addLetters("q", all...)
	left := b.deadLetters("q")
	for range 60 {
		filter, matches := randomLetterFilter(random, errors, keys, total)
		var want []int64
		byError := map[string]int64{}
		for _, letter := range left {
			if matches(letter) {
				want = append(want, letter.GetOffset())
				byError[letter.GetError()]++
			}
		}
		pivot := random.Int64N(total)
		list := func(newestFirst bool, start *int64) []int64 {
			size := []int32{0, 7, 50}[random.IntN(3)]
			got, _ := b.searchLetters(&arusv1.ListDeadLettersRequest{Group: "q", Filter: filter, PageSize: size, NewestFirst: newestFirst, StartOffset: start})
			if newestFirst {
				slices.Reverse(got)
			}
			return got
		}
		equal(t, fmt.Sprint("oldest first with ", filter), list(false, nil), want)
		equal(t, fmt.Sprint("newest first with ", filter), list(true, nil), want)
		equal(t, fmt.Sprint("both ways from ", pivot, " with ", filter), append(list(true, &pivot), list(false, new(pivot+1))...), want)

		counted, got := b.countLetters("q", filter, true), map[string]int64{}
		for _, e := range counted.GetErrors() {
			got[e.GetError()] = e.GetCount()
		}
		equal(t, fmt.Sprint("errors with ", filter), got, byError)
		equal(t, "the count", []int64{counted.GetCount(), b.countLetters("q", filter, false).GetCount()}, []int64{int64(len(want)), int64(len(want))})
		if len(want) < 30 {
			equal(t, "purged", must(b.purgeSelection("q", counted.GetSelection()))(t), int64(len(want)))
			left = slices.DeleteFunc(left, matches)
		}
	}
	if len(left) > total*3/4 {
		t.Fatalf("%d of %d are left, so the list had few holes", len(left), total)
	}
}

func TestAPreviewedSelectionTakesNothingThatArrivedLater(t *testing.T) {
	t.Parallel()
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0]
	b.withLetterQueue("q")
	nothing := b.countLetters("q", nil, false).GetSelection()
	b.addLetters("q", failedWith("timeout0", "bad1", "timeout2", "bad3")...)
	equal(t, "purged by a preview of none", must(b.purgeSelection("q", nothing))(t), 0)
	timeouts, everything := b.countLetters("q", errorHas("timeout"), false), b.countLetters("q", nil, false)
	equal(t, "previewed", []int64{timeouts.GetCount(), everything.GetCount()}, []int64{2, 4})

	b.addLetters("q", failedWith("timeout4", "bad5")...)
	equal(t, "redriven", must(b.redriveSelection("q", timeouts.GetSelection()))(t), 2)
	equal(t, "redriven again", must(b.redriveSelection("q", timeouts.GetSelection()))(t), 0)
	s := b.joined(&arusv1.Join{Group: "q", MemberId: "m", Mode: queueMode})
	s.must(ack(s.expect("timeout0", "timeout2")...))
	s.must(leave())
	equal(t, "purged of the four", must(b.purgeSelection("q", everything.GetSelection()))(t), 2)
	left, _ := b.searchLetters(&arusv1.ListDeadLettersRequest{Group: "q"})
	equal(t, "left", left, []int64{4, 5})
	equal(t, "purged with no preview", must(b.purgeSelection("q", &arusv1.DeadLetterSelection{Filter: errorHas("bad")}))(t), 1)

	topicID := must(b.ListDeadLetters(b.ctx, &arusv1.ListDeadLettersRequest{Group: "q"}))(t).GetTopicId()
	must(b.DeleteGroup(b.ctx, &arusv1.DeleteGroupRequest{Name: "q"}))(t)
	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "q"}))(t)
	b.withLetterQueue("q")
	b.addLetters("q", failedWith("timeout of the new group")...)
	refused(t, second(b.purgeSelection("q", everything.GetSelection())), errs.GroupNotFound)
	refused(t, second(b.redriveSelection("q", timeouts.GetSelection())), errs.GroupNotFound)
	refused(t, second(b.PurgeDeadLetters(b.ctx, &arusv1.PurgeDeadLettersRequest{Group: "q", Offsets: []int64{0}, TopicId: topicID})), errs.GroupNotFound)
	equal(t, "the new group's", len(b.deadLetters("q")), 1)
}

func TestDeadLettersAreFilteredByTime(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.withLetterQueue("q")
	b.addLetters("q", failedWith("early")...)
	border := b.deadLetters("q")[0].GetTime().AsTime().Add(time.Millisecond)
	b.eventually("the clock has moved on", func() bool { return time.Now().After(border) })
	b.addLetters("q", failedWith("late", "late")...)
	position := &arusv1.Position{At: &arusv1.Position_Time{Time: timestamppb.New(border)}}
	since, _ := b.searchLetters(&arusv1.ListDeadLettersRequest{Group: "q", Filter: &letterFilter{Since: position}})
	equal(t, "since", since, []int64{1, 2})
	equal(t, "purged until", must(b.purgeSelection("q", &arusv1.DeadLetterSelection{Filter: &letterFilter{Until: position}}))(t), 1)
	equal(t, "counted until", b.countLetters("q", &letterFilter{Until: position}, false).GetCount(), 0)
}

func TestLargeDeadLettersArePagedNewestFirst(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.withLetterQueue("q")
	b.addLetters("q", slices.Repeat([]doomed{{key: []byte("k"), value: strings.Repeat("x", 400_000), why: "large"}}, 12)...)
	newestFirst := []int64{11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0}
	got, calls := b.searchLetters(&arusv1.ListDeadLettersRequest{Group: "q", NewestFirst: true})
	equal(t, "whole", []any{got, calls}, []any{newestFirst, 6})
	page := must(b.ListDeadLetters(b.ctx, &arusv1.ListDeadLettersRequest{Group: "q", NewestFirst: true, KeysOnly: true}))(t)
	equal(t, "a record with only its key", proto.Equal(page.GetDeadLetters()[0].GetRecord(), &arusv1.Record{Key: []byte("k")}), true)
}

func TestVeryManyDeadLettersAreSearchedInBoundedCalls(t *testing.T) {
	t.Parallel()
	const total = 41_000 // Every other one is over the limit of 20,000 runs.
	all := make([]doomed, total)
	for i := range all {
		switch {
		case i%2 == 0:
			all[i].why = "even"
		case i < 40_000:
			all[i].why = fmt.Sprint("order ", i)
		default:
			all[i].why = "late"
		}
	}
	b := start(t)
	b.withLetterQueue("q")
	b.addLetters("q", all...)
	for _, newestFirst := range []bool{false, true} {
		found, calls := b.searchLetters(&arusv1.ListDeadLettersRequest{Group: "q", Filter: errorHas("order 39999"), NewestFirst: newestFirst})
		equal(t, "found, and in several calls", []any{found, calls >= 3}, []any{[]int64{39_999}, true})
	}

	counted := b.countLetters("q", nil, true)
	errors := counted.GetErrors()
	equal(t, "the most frequent", []any{errors[0].GetError(), errors[0].GetCount(), errors[0].GetAtLeast()}, []any{"even", total / 2, false})
	equal(t, "one that came after some were left out", []any{errors[1].GetError(), errors[1].GetCount(), errors[1].GetAtLeast()}, []any{"late", 500, true})
	equal(t, "in all, named and left out", []any{counted.GetCount(), len(errors), counted.GetWithOtherErrors()}, []any{total, 100, 20_000 - 98})

	// Otherwise a count of one filter's matches could come with a selection of another's.
	token := must(b.CountDeadLetters(b.ctx, &arusv1.CountDeadLettersRequest{Group: "q", Filter: errorHas("late")}))(t).GetNextPageToken()
	for _, other := range []*letterFilter{nil, errorHas("even")} {
		refused(t, second(b.CountDeadLetters(b.ctx, &arusv1.CountDeadLettersRequest{Group: "q", Filter: other, PageToken: token})), errs.InvalidRequest)
	}

	even := b.countLetters("q", errorHas("even"), false).GetSelection()
	refused(t, second(b.redriveSelection("q", even)), errs.LimitExceeded)
	refused(t, second(b.purgeSelection("q", even)), errs.LimitExceeded)
	equal(t, "after the refusals", b.group("q").GetSummary().GetDeadLetters(), total)

	even.Filter.Until = at(39_000)
	equal(t, "redriven within the limit", must(b.redriveSelection("q", even))(t), 19_500)
	equal(t, "waiting for the group", b.group("q").GetSummary().GetLag(), 19_500)
	equal(t, "found among the runs", b.countLetters("q", errorHas("order"), false).GetCount(), 20_000)
}

func TestABadChoiceOfDeadLettersIsRefused(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.withLetterQueue("q")
	b.addLetters("q", failedWith("x")...)
	with := func(filter *letterFilter) *arusv1.DeadLetterSelection {
		return &arusv1.DeadLetterSelection{Filter: filter}
	}
	for _, req := range []*arusv1.PurgeDeadLettersRequest{
		{Selection: with(nil)},
		{Selection: with(errorHas(""))},
		{Selection: with(errorHas("y")), All: true},
		{Selection: with(errorHas("y")), Offsets: []int64{0}},
		{Selection: with(&letterFilter{Since: at(-1)})},
		{Selection: with(&letterFilter{Until: new(arusv1.Position)})},
		{Selection: &arusv1.DeadLetterSelection{Before: new(int64(1))}},
	} {
		req.Group = "q"
		refused(t, second(b.PurgeDeadLetters(b.ctx, req)), errs.InvalidRequest)
	}
	refused(t, second(b.purgeSelection("q", with(letterKey(strings.Repeat("k", 5_000))))), errs.LimitExceeded)
	for _, req := range []*arusv1.ListDeadLettersRequest{{PageSize: -1}, {StartOffset: new(int64(-1))}, {PageToken: "x"}} {
		req.Group = "q"
		refused(t, second(b.ListDeadLetters(b.ctx, req)), errs.InvalidRequest)
	}
	refused(t, second(b.CountDeadLetters(b.ctx, &arusv1.CountDeadLettersRequest{Group: "q", PageToken: "7"})), errs.InvalidRequest)
	equal(t, "dead letters", len(b.deadLetters("q")), 1)
}

func TestAFilterTellsNothingOfDeadLettersThatTheCallerMayNotRead(t *testing.T) {
	t.Parallel()
	brokers := startGuardedCluster(t, 2, withPeersFrom(Config{AuthFile: saveRules(t)}, newAuthority(t)))
	brokers[0].withDeadLetters("mine", "mine-jobs", "bob1", "cat1")
	search := func(v visitor, filter *letterFilter) []error {
		selection := &arusv1.DeadLetterSelection{Filter: filter}
		return []error{
			second(v.ListDeadLetters(v.ctx, &arusv1.ListDeadLettersRequest{Group: "mine", Filter: filter})),
			second(v.CountDeadLetters(v.ctx, &arusv1.CountDeadLettersRequest{Group: "mine", Filter: filter})),
			second(v.redriveSelection("mine", selection)),
			second(v.purgeSelection("mine", selection)),
		}
	}
	for _, b := range brokers { // One of the two passes the calls on.
		for _, v := range []visitor{
			b.holding("admin groups mine", "consume groups mine", "consume topics other"),
			b.holding("admin groups mine", "consume groups mine", "own key"),
			b.holding("admin groups mine", "consume topics mine"),
		} {
			refusals := fmt.Sprint(search(v, letterKey("bob")))
			for _, filter := range []*letterFilter{letterKey("bob"), letterKey("nobody"), errorHas("no such error")} {
				got := search(v, filter)
				for _, err := range got {
					refused(t, err, errs.Forbidden)
				}
				equal(t, "the refusals, whether or not anything matches", fmt.Sprint(got), refusals)
			}
			equal(t, "a count that reads no record", v.countLetters("mine", &letterFilter{Since: at(1)}, false).GetCount(), 1)
		}
		reader := b.holding("admin groups mine", "consume groups mine", "consume topics mine")
		equal(t, "with the grants", search(reader, letterKey("nobody")), make([]error, 4))
		equal(t, "counted with the grants", reader.countLetters("mine", letterKey("bob"), true).GetCount(), 1)
	}
	operator := brokers[0].holding("admin groups mine")
	equal(t, "purged unread", must(operator.purgeSelection("mine", operator.countLetters("mine", nil, false).GetSelection()))(t), 2)
}
