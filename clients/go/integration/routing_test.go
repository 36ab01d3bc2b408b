package integration

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	arus "github.com/arusmq/arus/clients/go"
	"github.com/arusmq/arus/clients/go/arustest"
	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// wanted chooses the records of fillRouted whose number ends in 3.
var wanted = arus.Filter{Route: "digit.3"}

func routed(n int) *arus.Record {
	r := numbered(n)
	r.Route = fmt.Sprint("digit.", n%10)
	return r
}

func fillRouted(t *testing.T, client *arus.Client, from, to int) {
	t.Helper()
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t", Compression: arus.CompressionLZ4})
	for n := from; n < to; n++ {
		check(t, p.Send(ctx, routed(n), nil))
	}
	check(t, p.Close(ctx))
}

// bind makes a group "g" that reads topic "t" through filters.
func bind(t *testing.T, client *arus.Client, mode arus.Mode, filters ...arus.Filter) {
	t.Helper()
	req := &arusv1.CreateGroupRequest{Name: "g", Mode: arusv1.GroupMode(mode)}
	for _, f := range filters {
		req.Bindings = append(req.Bindings, &arusv1.Binding{Topic: "t", Filter: f.Proto()})
	}
	_, err := client.Admin().CreateGroup(bounded(t), req)
	check(t, err)
}

func TestAReaderGetsWhatItsFiltersChoose(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	for n, r := range []arus.Record{
		{Key: []byte("\xff"), Route: "orders.eu.paid"},
		{Key: []byte{}, Route: "orders"},
		{Headers: []arus.Header{{Name: "a", Value: []byte("1")}, {Name: "b", Value: []byte{}}}},
		{Headers: []arus.Header{{Name: "b", Value: []byte("2")}}},
		{Route: "other"},
	} {
		r.Value = numbered(n).Value
		check(t, p.Send(ctx, &r, nil))
	}
	check(t, p.Close(ctx))

	both := []arus.HeaderMatch{{Name: "a", Value: []byte("1")}, {Name: "b"}}
	for _, c := range []struct {
		filters []arus.Filter
		want    []int
	}{
		{[]arus.Filter{{}}, span(0, 5)},
		{[]arus.Filter{{Key: []byte("\xff")}}, []int{0}},
		{[]arus.Filter{{Key: []byte{}}}, []int{1}},
		{[]arus.Filter{{Route: "orders.#"}}, []int{0, 1}},
		{[]arus.Filter{{Headers: both}}, []int{2}},
		{[]arus.Filter{{Headers: both, AnyHeader: true}}, []int{2, 3}},
		{[]arus.Filter{{Headers: []arus.HeaderMatch{{Name: "b", Value: []byte{}}}}}, []int{2}},
		{[]arus.Filter{{Route: "*.*.paid"}, {Route: "other"}}, []int{0, 4}},
		{[]arus.Filter{{Route: "nothing"}}, nil},
	} {
		records := drain(t, newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}, Filters: c.filters, StopAtEnd: true}))
		wantEqual(t, numbersOf(records), c.want...)
		for _, r := range records {
			wantEqual(t, []int{int(r.Offset)}, numberOf(r))
		}
	}
	_, err := client.NewReader(ctx, arus.ReaderConfig{Topics: []string{"t"}, Filters: []arus.Filter{{Route: "a*"}}})
	wantError(t, err, arus.ErrInvalidRequest, false)
}

func TestAFilteredReaderMissesAndRepeatsNothingWhenItReconnects(t *testing.T) {
	t.Parallel()
	broker := arustest.Start(t)
	fillRouted(t, broker.Client(), 0, 30)
	proxy := startProxy(t, broker.Addr())
	r := newReader(t, newClient(t, proxy.addr()), arus.ReaderConfig{Topics: []string{"t"}, Filters: []arus.Filter{wanted}})
	wantEqual(t, next(t, r, 2), 3, 13)
	proxy.cut()
	fillRouted(t, broker.Client(), 30, 50)
	wantEqual(t, next(t, r, 3), 23, 33, 43)
	broker.Restart()
	fillRouted(t, broker.Client(), 50, 60)
	wantEqual(t, next(t, r, 1), 53)
}

func (c *consumeCall) pass(offset int64) {
	heartbeat := &arusv1.Heartbeat{Positions: []*arusv1.Cursor{{Epoch: 1, Offset: offset}}}
	c.out <- &arusv1.Event{Kind: &arusv1.Event_Heartbeat{Heartbeat: heartbeat}}
}

func TestAReaderResumesPastWhatDidNotMatch(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	newReader(t, client, arus.ReaderConfig{Topics: []string{"t"}, Filters: []arus.Filter{wanted}})
	call := await(t, script.consumes)
	call.pass(500)
	close(call.out)
	source := await(t, script.consumes).open.GetRead().GetSources()[0]
	wantEqual(t, []int64{source.GetOffsets()[0]}, 500)
	wantEqual(t, []string{source.GetFilters()[0].GetRoute()}, wanted.Route)
}

func TestAPositionIsCommittedOnlyAfterTheRecordsBeforeIt(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	gate := newGate()
	newConsumer(t, client, member(), gate.hold)
	call := await(t, script.consumes)
	call.deliver(1, frameAt(3))
	await(t, gate.reached)
	call.pass(10)
	call.pass(20)
	close(call.out)

	call = await(t, script.consumes)
	wantEqual(t, []int64{call.open.GetJoin().GetResume()[0].GetOffset()}, 20)
	wantEqual(t, []int{len(call.in)}, 0)
	gate.open()
	for offset := int64(0); offset != 20; {
		commit := expectCommand(t, call, (*arusv1.Command).GetCommit)
		offset = commit.GetCommit().GetOffset()
		call.reply(commit, nil)
	}
}

func TestAFilteredGroupHandlesWhatMatchesAndPassesTheRest(t *testing.T) {
	t.Parallel()
	for name, mode := range map[string]arus.Mode{"stream": arus.Stream, "queue": arus.Queue} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			broker := arustest.Start(t)
			client, proxy, gate := broker.Client(), startProxy(t, broker.Addr()), newGate()
			fillRouted(t, client, 0, 40)
			bind(t, client, mode, wanted)
			var seen collector[try]
			held := gate.at(23, new(collector[int]))
			newConsumer(t, newClient(t, proxy.addr()), arus.ConsumerConfig{Group: "g"}, tried(&seen, func(ctx context.Context, r *arus.Record) error {
				if numberOf(r) == 13 && r.Attempt == 1 {
					return arus.RetryAfter(errors.New("not yet"), 0)
				}
				return held(ctx, r)
			}))
			await(t, gate.reached)
			proxy.cut()
			fillRouted(t, client, 40, 50)
			gate.open()
			awaitCommit(t, client, 0, 50)
			wantEqual(t, byNumber(seen.all()), try{3, 1}, try{13, 1}, try{13, 2}, try{23, 1}, try{33, 1}, try{43, 1})
		})
	}
}

func TestMandatoryFailsOnlyTheUnroutableAndKeepsTheOrder(t *testing.T) {
	t.Parallel()
	for name, compression := range map[string]arus.Compression{"plain": arus.CompressionNone, "zstd": arus.CompressionZstd} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const count = 16_000 // Several batches are in flight.
			routable := func(n int) bool { return n%7 != 3 && (n < 5000 || n >= 11_000) }
			client, ctx := arustest.Start(t).Client(), bounded(t)
			createTopic(t, client, "t", 1)
			bind(t, client, arus.Queue, wanted)
			p := newProducer(t, client, arus.ProducerConfig{Topic: "t", Mandatory: true, Compression: compression})
			var told collector[entry]
			var stored []int
			for n := range count {
				r := numbered(n)
				if routable(n) {
					r.Route, stored = wanted.Route, append(stored, n)
				}
				check(t, p.Send(ctx, r, func(receipt arus.Receipt, err error) { told.add(entry{n, receipt, err}) }))
			}
			check(t, p.Flush(ctx))

			for i, e := range told.await(t, count) {
				offset, _ := slices.BinarySearch(stored, i)
				if routable(i) {
					check(t, e.err)
				} else {
					wantError(t, e.err, arus.ErrUnroutable, false)
					offset = -1
				}
				wantEqual(t, []int{e.number, int(e.receipt.Offset)}, i, offset)
			}
			wantEqual(t, numbersOf(readAll(t, client, "t")), stored...)
		})
	}
}

func TestMandatoryRecordsArePlacedAgainWhenPartitionsAreAdded(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	createTopic(t, client, "t", 1)
	bind(t, client, arus.Stream, wanted)
	p := newProducer(t, client, arus.ProducerConfig{Topic: "t", Mandatory: true})
	updateTopic(t, client, &arusv1.TopicConfig{Partitions: new(int32(4))})
	for n := range 100 {
		r := routed(n)
		r.Key = r.Value
		check(t, p.Send(ctx, r, nil))
	}
	err := p.Flush(ctx)
	wantError(t, err, arus.ErrUnroutable, false)
	wantEqual(t, []string{err.Error()[:17]}, "90 records failed")
	wantEqual(t, slices.Sorted(slices.Values(numbersOf(readAll(t, client, "t")))), 3, 13, 23, 33, 43, 53, 63, 73, 83, 93)
}

func TestABatchIsSiftedAgainIfBindingsChangeAndKeepsItsProducerID(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t", Mandatory: true})
	var offsets collector[int64]
	note := func(r arus.Receipt, _ error) { offsets.add(r.Offset) }
	check(t, p.Send(ctx, numbered(0), note))
	call := await(t, script.produces)
	first := call.expect(t, 0)
	for n := 1; n <= 4; n++ {
		check(t, p.Send(ctx, numbered(n), note))
	}
	first.refuseUnroutable(0)
	call.expect(t, 0).refuseUnroutable(1)
	call.expect(t, 0).refuseUnroutable(1)
	last := call.expect(t, 0)
	last.store(10)
	wantEqual(t, offsets.await(t, 5), -1, 10, -1, -1, 11)
	wantEqual(t, []uint64{last.ProducerID, uint64(last.Count)}, first.ProducerID, 2)
}

func TestAnUnroutableBatchThatMayBeStoredEndsAsUnknown(t *testing.T) {
	t.Parallel()
	script, client := startScript(t)
	ctx, p := bounded(t), newProducer(t, client, arus.ProducerConfig{Topic: "t", Mandatory: true})
	check(t, p.Send(ctx, numbered(0), nil))
	call := await(t, script.produces)
	call.expect(t, 0).doubt()
	call.expect(t, 0).refuseUnroutable(0)
	wantError(t, p.Flush(ctx), arus.ErrOutcomeUnknown, true)
}

func TestAProducerWaitsUntilAFullTopicIsAcked(t *testing.T) {
	t.Parallel()
	client, ctx := arustest.Start(t).Client(), bounded(t)
	_, err := client.Admin().CreateTopic(ctx, "t", &arusv1.TopicConfig{
		Retention:      &arusv1.Retention{Rule: &arusv1.Retention_UntilAcked{UntilAcked: true}},
		RetentionBytes: new(int64(64 << 10)), SegmentBytes: new(int64(4 << 10)),
	})
	check(t, err)
	createQueue(t, client, 0)
	fill(t, client, 0, 0, 1)
	impatient := newProducer(t, client, arus.ProducerConfig{Topic: "t", DeliveryTimeout: 2 * time.Second})
	stored := 1
	for ; stored < 100; stored++ {
		r := numbered(stored)
		r.Key = make([]byte, 8<<10)
		if _, err = impatient.SendSync(ctx, r); err != nil {
			break
		}
	}
	if !errors.Is(err, arus.ErrDeliveryTimeout) || !errors.Is(err, arus.ErrTopicFull) {
		t.Fatalf("after %d records, got the error %v; want a timeout for a full topic", stored, err)
	}

	patient := newProducer(t, client, arus.ProducerConfig{Topic: "t"})
	check(t, patient.Send(ctx, numbered(stored), nil))
	var seen collector[try]
	newConsumer(t, client, member(), tried(&seen, nil))
	check(t, patient.Close(ctx))
	wantEqual(t, byNumber(seen.await(t, stored+1)), firstTries(0, stored+1)...)
}
