package server_test

import (
	"bytes"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
	"github.com/arusmq/arus/gen/arus/v1/arusv1connect"
	"github.com/arusmq/arus/internal/errs"
)

// padded returns m with a field that no version of the contract has, larger than any frame.
func padded[M proto.Message](m M) M {
	m.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, 999, protowire.BytesType), make([]byte, 18<<20)))
	return m
}

func TestUnknownFieldsOfSettingsAreNotStored(t *testing.T) {
	b := start(t)
	topic := &arusv1.CreateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Retention: padded(proto.CloneOf(aSecond))}}
	refused(t, second(b.CreateTopic(b.ctx, topic)), errs.InvalidRequest)
	group := &arusv1.CreateGroupRequest{Name: "g", Config: &arusv1.GroupConfig{Backoff: padded(durationpb.New(0))}}
	refused(t, second(b.CreateGroup(b.ctx, group)), errs.InvalidRequest)
}

// One that was stored would fail every listing in JSON, which cannot write it.
func TestSettingsRefuseDurationsThatAreNotValid(t *testing.T) {
	b := start(t)
	for _, d := range []*durationpb.Duration{{Seconds: 1 << 60}, {Seconds: 5, Nanos: -1}, {Nanos: 2e9}} {
		retention := &arusv1.Retention{Rule: &arusv1.Retention_Age{Age: d}}
		refused(t, second(b.CreateTopic(b.ctx, &arusv1.CreateTopicRequest{Name: "t", Config: &arusv1.TopicConfig{Retention: retention}})), errs.InvalidRequest)
		refused(t, second(b.CreateGroup(b.ctx, &arusv1.CreateGroupRequest{Name: "g", Config: &arusv1.GroupConfig{Backoff: d}})), errs.InvalidRequest)
	}
}

func TestMillionsOfTinyElementsAreRefusedBeforeTheyAreBuilt(t *testing.T) {
	const n = 4 << 20
	b := start(t)
	client := &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}
	for _, c := range []struct {
		name, procedure, contentType string
		body                         []byte
	}{
		{"text records", arusv1connect.BrokerServicePublishProcedure, "application/proto", bytes.Repeat([]byte{6<<3 | 2, 0}, n)},
		{"commands", arusv1connect.BrokerServiceControlProcedure, "application/proto", bytes.Repeat([]byte{2<<3 | 2, 0}, n)},
		{"JSON records", arusv1connect.BrokerServicePublishProcedure, "application/json", []byte(`{"batch":{"records":[{}` + strings.Repeat(",{}", n) + "]}}")},
	} {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		request := must(http.NewRequestWithContext(b.ctx, http.MethodPost, "http://"+b.server.Addr()+c.procedure, bytes.NewReader(c.body)))(t)
		request.Header.Set("Content-Type", c.contentType)
		reply, err := client.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		text := must(io.ReadAll(reply.Body))(t)
		_ = reply.Body.Close()
		runtime.ReadMemStats(&after)
		if objects := after.Mallocs - before.Mallocs; objects > n/10 || !bytes.Contains(text, []byte("split it")) {
			t.Errorf("%s: %d objects were made, and the reply was %.200s", c.name, objects, text)
		}
	}
}

func TestAMemberCannotResumePastTheEnd(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "a")
	epoch := b.join(member("g", "m", "t")).assigned()[0].GetEpoch()

	again := member("g", "m", "t")
	again.Resume = []*arusv1.Cursor{{Epoch: epoch, Offset: 2}}
	refused(t, second(b.join(again).stream.Receive()), errs.OffsetOutOfRange)
	again.Resume[0].Offset = 1
	b.join(again).must(commit(epoch, 1))
}

func TestAReaderOfATrimmedPartitionIsRefusedAnUnknownEdge(t *testing.T) {
	b := start(t)
	b.topicWith("t", &arusv1.TopicConfig{Retention: aSecond})
	b.put("t", 0, "a")
	b.eventually("the record expired", func() bool {
		return must(b.DescribeTopic(b.ctx, &arusv1.DescribeTopicRequest{Name: "t"}))(t).GetPartitions()[0].GetStartOffset() == 1
	})
	s := b.open(reading(&arusv1.Source{Topic: "t", Start: &arusv1.Position{At: &arusv1.Position_Edge{Edge: 7}}}))
	refused(t, second(s.stream.Receive()), errs.InvalidRequest)
}

func TestListsOfTopicsAreBoundedAndCountEachOnce(t *testing.T) {
	b := start(t)
	b.topic("t", 1)
	b.join(member("g", "m", slices.Repeat([]string{"t"}, 1000)...)).assigned()
	equal(t, "topics named", len(b.group("g").GetMembers()[0].GetTopics()), 1)
	refused(t, second(b.UpdateGroup(b.ctx, &arusv1.UpdateGroupRequest{Name: "g", Unbind: slices.Repeat([]*arusv1.Binding{{Topic: "t"}}, 1001)})), errs.LimitExceeded)
}

func heapBytes() int64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // The second collection empties the sync.Pools.
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestOnlyTheKeptPartOfAFailuresErrorStaysInMemory(t *testing.T) {
	const partitions, errorBytes = 8, 1 << 20
	b := start(t)
	b.topic("t", partitions)
	s := b.join(member("g", "m", "t"))
	s.assigned()
	before := heapBytes()
	for i := range int32(partitions) {
		b.put("t", i, "a")
		fail := &arusv1.Fail{Epoch: s.delivery().GetEpoch(), Error: strings.Repeat("e", errorBytes), Delay: &durationpb.Duration{Seconds: 3600}}
		s.must(&arusv1.Command{Kind: &arusv1.Command_Fail{Fail: fail}})
	}
	if grown := heapBytes() - before; grown > partitions*errorBytes/2 {
		t.Fatalf("the heap grew by %d bytes", grown)
	}
}

func TestEpochsThatEndBehindAClosedWindowAreForgotten(t *testing.T) {
	const rounds, perRound = 4, 4000
	b := start(t)
	b.topic("t", 1)
	b.put("t", 0, "a")
	open := reading(&arusv1.Source{Topic: "t"})
	open.WindowBytes = 1
	s := b.open(open)
	s.assigned()
	s.delivery()
	seeks := slices.Repeat([]*arusv1.Command{{Kind: &arusv1.Command_Seek{Seek: &arusv1.Seek{Topic: "t", To: at(0)}}}}, perRound)
	before := heapBytes()
	for range rounds {
		equal(t, "the error of sending", s.stream.Send(&arusv1.ConsumeRequest{Commands: seeks}), nil)
		for range perRound {
			s.assigned()
		}
	}
	if grown := heapBytes() - before; grown > rounds*perRound*64 {
		t.Fatalf("the heap grew by %d bytes", grown)
	}
}
