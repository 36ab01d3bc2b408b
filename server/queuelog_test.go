package server_test

import (
	"fmt"
	"hash/crc32"
	"slices"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/internal/errs"
)

func TestAQueueFollowsTheCatalog(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("a1")
	b.topic("lasting", 1)
	b.bind("q", whole("lasting"))
	b.configure("q", &arusv1.GroupConfig{KeyOrder: new(false)}) // Otherwise the added partition would wait for the record that is held.
	s := b.join(worker("m", 2))
	old := s.expectOne("a1")

	must(b.UpdateTopic(b.ctx, &arusv1.UpdateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Partitions: new(int32(2))}}))(t)
	b.enqueue("t", 1, "added")
	added := s.expectOne("added")
	equal(t, "partition", added.delivery.GetPartition(), 1)

	must(b.DeleteTopic(b.ctx, &arusv1.DeleteTopicRequest{Name: "t"}))(t)
	equal(t, "partitions after the deletion", len(b.group("q").GetPartitions()), 1)
	b.enqueue("lasting", 0, "room", "for", "two")
	s.must(ack(old))
	s.must(fail(added, nil))
	s.must(ack(s.expect("room", "for")...))
	s.must(ack(s.expectOne("two")))
	refused(t, s.do(ack(old)), errs.StaleEpoch)

	b.topic("t", 1)
	b.enqueue("t", 0, "a2")
	s.expect("a2")
	refused(t, s.do(ack(old)), errs.StaleEpoch)
}

// putSegments stores each job in a segment of its own, if the topic's are of 4 KiB.
func (b *broker) putSegments(topic string, names ...string) {
	b.t.Helper()
	for _, name := range names {
		records := jobs(name)
		records.Records[0].Value = fmt.Appendf(nil, "%-5000s", name)
		records.Records[0].Route = name
		must(b.publish(topic, 0, records))(b.t)
	}
}

func (b *broker) awaitStart(topic string, offset int64) {
	b.t.Helper()
	var start int64
	b.eventually(fmt.Sprint(topic, " began at ", offset), func() bool {
		start = b.partition(topic, 0).GetStartOffset()
		return start >= offset
	})
	equal(b.t, "the start of "+topic, start, offset)
}

func TestRetentionThatOvertakesAQueueLeavesAnExactGap(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{SegmentBytes: new(int64(4096)), RetentionBytes: new(int64(8192))})
	warnings := b.bound("q", queueMode, whole("t")).GetWarnings()
	equal(t, "warnings of the size limit", len(warnings), 1)
	b.putSegments("t", "a", "b", "c", "d", "e")
	b.eventually("old segments were dropped", func() bool { return b.partition("t", 0).GetBytes() < 13_000 })
	start := b.partition("t", 0).GetStartOffset()
	equal(t, "lag", b.group("q").GetSummary().GetLag(), 5-start)

	s := b.join(worker("m", 10))
	gap := next(s, (*arusv1.Event).GetGap)
	equal(t, "gap", []any{gap.GetTopic(), gap.GetStartOffset(), gap.GetEndOffset()}, []any{"t", 0, start})
	s.must(ack(s.expect([]string{"a", "b", "c", "d", "e"}[start:]...)...))
	equal(t, "committed", b.group("q").GetPartitions()[0].GetCommittedOffset(), 5)
}

func TestARecordThatExpiresInAMembersHandsFreesItsKey(t *testing.T) {
	t.Parallel()
	for name, giveUp := range map[string]func(*broker, *session, job) (*broker, *session){
		"failed":   func(b *broker, s *session, j job) (*broker, *session) { s.must(fail(j, nil)); return b, s },
		"rejected": func(b *broker, s *session, j job) (*broker, *session) { s.must(discard(j)); return b, s },
		"power cut": func(b *broker, _ *session, _ job) (*broker, *session) {
			b = b.afterPowerCut()
			return b, b.join(returning("m", 10))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			b := start(t)
			b.topicWith("t", &arusv1.TopicConfig{SegmentBytes: new(int64(4096)), RetentionBytes: new(int64(8192))})
			b.bound("q", queueMode, whole("t"))
			b.putSegments("t", "a1")
			s := b.join(worker("m", 10))
			first := s.expectOne("a1")
			b.putSegments("t", "a2", "a3", "a4", "a5")
			b.eventually("old segments were dropped", func() bool { return b.partition("t", 0).GetBytes() < 13_000 })

			// The broker may still have some in memory, so each is either delivered or in a gap.
			b, s = giveUp(b, s, first)
			for offset := int64(1); offset < 5; {
				event := next(s, func(e *arusv1.Event) *arusv1.Event { return e })
				if gap := event.GetGap(); gap != nil && gap.GetStartOffset() <= offset {
					offset = max(offset, gap.GetEndOffset())
				}
				for _, j := range jobsOf(event.GetDelivery()) {
					if j.offset > 0 {
						equal(t, "the next offset", j.offset, offset)
						offset++
					}
					s.must(ack(j))
				}
			}
			b.awaitLag("q", 0)
		})
	}
}

func TestAStuckKeyStopsNoOtherAndIsNamed(t *testing.T) {
	t.Parallel()
	// Each flood is more than one partition's window takes.
	for partitions, flood := range map[int32]int{1: 100_000, 512: 200} {
		t.Run(fmt.Sprint("partitions=", partitions), func(t *testing.T) {
			b := start(t)
			b.topic("t", partitions)
			b.bound("q", queueMode, whole("t"))
			s := b.join(worker("m", 10_000))
			enqueueFlood := func(job string) {
				for range 2 {
					b.enqueue("t", 0, slices.Repeat([]string{job}, flood/2)...)
				}
			}
			enqueueFlood("failing1")
			b.enqueue("t", 0, "beyond")
			s.must(fail(s.expectOne("failing1"), anHour))
			s.must(ack(s.expectOne("beyond")))

			enqueueFlood("hung1")
			b.enqueue("t", 0, "hung2", "further")
			hung := s.expectOne("hung1")
			s.must(ack(s.expectOne("further")))

			p := b.group("q").GetPartitions()[0]
			blocker := p.GetBlocker()
			equal(t, "the blocker", []any{string(blocker.GetKey()), blocker.GetOffset(), blocker.GetMember()}, []any{"hung", flood + 1, "m"})
			equal(t, "records behind it", int(blocker.GetBehind()), flood)
			equal(t, "lag and full", []any{p.GetLag(), p.GetFull()}, []any{2*flood + 1, false})

			b.configure("q", &arusv1.GroupConfig{KeyOrder: new(false)})
			s.must(ack(hung))
			for left := 2*flood - 1; left > 0; {
				got := s.receive(1)
				s.must(ack(got...))
				left -= len(got)
			}
			b.awaitBacklog("q", "waiting=1")
		})
	}
}

func TestAQueueWhoseMembersAreBusyReadsOnlyOneWindow(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topic("t", 64)
	b.bound("q", queueMode, whole("t"))
	s := b.join(worker("m", 1))
	b.enqueue("t", 0, slices.Repeat([]string{"hot1"}, 2000)...)
	s.expectOne("hot1")
	b.eventually("the partition was full", func() bool { return b.group("q").GetPartitions()[0].GetFull() })
	equal(t, "the records that it has read", b.group("q").GetPartitions()[0].GetBacklog().GetBlocked()+1, 65_536/64)
}

// verified returns a delivery's jobs as a client that asked for raw batches gets at them.
func verified(t *testing.T, d *arusv1.Delivery) []job {
	t.Helper()
	plain, unzstd := proto.CloneOf(d), must(zstd.NewReader(nil))(t)
	defer unzstd.Close()
	for _, b := range plain.GetBatches() {
		payload := must(proto.Marshal(&arusv1.Batch{Records: b.GetRecords(), CompressedRecords: b.GetCompressedRecords(), Control: b.GetControl()}))(t)
		equal(t, "the payload's checksum", b.GetPayloadCrc32C(), crc32.Checksum(payload, crc32.MakeTable(crc32.Castagnoli)))
		if b.GetCompression() != arusv1.Compression_COMPRESSION_UNSPECIFIED {
			unpacked := new(arusv1.Batch)
			if err := proto.Unmarshal(must(unzstd.DecodeAll(b.GetCompressedRecords(), nil))(t), unpacked); err != nil {
				t.Fatal(err)
			}
			b.Records = unpacked.GetRecords()
		}
		equal(t, "count", int(b.GetCount()), len(b.GetRecords()))
	}
	return jobsOf(plain)
}

func TestAQueueCutsCompressedAndLargeBatches(t *testing.T) {
	t.Parallel()
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{MaxRecordBytes: new(int32(8 << 20))})
	sized := func(bytes int, names ...string) *arusv1.Batch {
		records := jobs(names...)
		for _, r := range records.GetRecords() {
			r.Value = append(r.Value, strings.Repeat(" ", bytes)...)
			r.Route, r.Headers, r.ProducerTimeMs = "a.b", []*arusv1.Header{{Name: "h", Value: []byte("v")}}, new(int64(5))
		}
		return records
	}
	var sent []*arusv1.Record
	for i, records := range []*arusv1.Batch{
		sized(10, "a1", "a2", "b1", "a3"), sized(10, "b2", "c1", "c2", "d1"),
		sized(900_000, "e1", "e2", "f1"), sized(900_000, "g1", "h1", "i1"), sized(5<<20, "huge"),
	} {
		if sent = append(sent, records.GetRecords()...); i%2 == 0 {
			records = zstdOf(t, records)
		}
		must(b.publish("t", 0, records))(t)
	}
	for _, raw := range []bool{false, true} {
		join := member(fmt.Sprint("raw-", raw), "m", "t")
		join.Mode = queueMode
		s := b.open(&arusv1.Open{Role: &arusv1.Open_Join{Join: join}, Raw: raw})
		for seen := map[int64]bool{}; len(seen) < len(sent); {
			d := s.delivery()
			got := jobsOf(d)
			if raw {
				got = verified(t, d)
			}
			if size := proto.Size(d); len(got) == 0 || size >= 4<<20 && len(got) > 1 {
				t.Fatalf("a delivery of %v has %d bytes", got, size)
			}
			for _, j := range got {
				if seen[j.offset] || !proto.Equal(j.Record, sent[j.offset]) {
					t.Fatalf("with raw=%v, %v at offset %d came twice or is not what was sent", raw, j, j.offset)
				}
				seen[j.offset] = true
			}
			s.must(ack(got...))
		}
		equal(t, "lag", b.group(join.GetGroup()).GetSummary().GetLag(), 0)
	}
}
