package server_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	arusv1 "github.com/arusmq/arus/gen/arus/v1"
)

// rejectAtOnce rejects jobs in one request.
func (s *session) rejectAtOnce(some []job) {
	s.t.Helper()
	request := new(arusv1.ConsumeRequest)
	for _, j := range some {
		request.Commands = append(request.Commands, discard(j))
	}
	if err := s.stream.Send(request); err != nil {
		s.t.Fatal(err)
	}
}

func TestDeadLettersAreStoredInBatchesOfBoundedSize(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue()
	const small, large = 500, 12
	b.put("t", 0, numberedValues("r", small)...)
	for i := range large { // Together they are over the limit of a batch.
		b.put("t", 0, fmt.Sprint(i, strings.Repeat(" ", 400_000)))
	}
	s := b.joined(worker("w", small+large))
	s.rejectAtOnce(s.receive(small + large))
	b.awaitLag("q", 0)

	var sources []int64
	for _, letter := range b.deadLetters("q") {
		sources = append(sources, letter.GetSourceOffset())
	}
	slices.Sort(sources)
	equal(t, "dead letters, and different ones", []int{len(sources), len(slices.Compact(sources))}, []int{small + large, small + large})
	batches := 0
	for from := int64(0); from < small+large; {
		reply := must(b.Fetch(b.ctx, &arusv1.FetchRequest{Topic: "_dlq.q", Start: at(from)}))(t)
		for _, batch := range reply.GetBatches() {
			batches++
			if size := len(strings.Join(valuesOf([]*arusv1.Batch{batch}), "")); size > 1<<20 {
				t.Errorf("a batch has %d bytes", size)
			}
		}
		from = reply.GetNextOffset()
	}
	if batches > small/2 {
		t.Fatalf("%d dead letters took %d batches", small+large, batches)
	}
}

func TestOneRefusedFailureDoesNotRefuseThoseSentWithIt(t *testing.T) {
	t.Parallel()
	_, others := byCoordination(startCluster(t, 3, Config{}))
	b := others[0].withQueue("a", "b", "c")
	s := b.joined(worker("w", 3))
	got := s.expect("a", "b", "c")
	commands := []*arusv1.Command{discard(got[0]), discard(got[1]), reject(got[0].delivery.GetEpoch(), 99), discard(got[2]), leave()}
	for i, command := range commands {
		command.Id = uint64(i + 1)
	}
	if err := s.stream.Send(&arusv1.ConsumeRequest{Commands: commands}); err != nil {
		t.Fatal(err)
	}
	var refusedIDs []uint64
	for range commands {
		if reply := next(s, (*arusv1.Event).GetReply); reply.GetError() != nil {
			refusedIDs = append(refusedIDs, reply.GetId())
		}
	}
	equal(t, "refused", refusedIDs, []uint64{3})
	equal(t, "dead letters", b.awaitDeadLetters("q", 3), []string{"a@0*1", "b@1*1", "c@2*1"})
}

func TestDeadLettersGoOnWhenTheirTopicHasLostTheGroupsSequence(t *testing.T) {
	t.Parallel()
	b := start(t).withQueue("lost", "kept")
	s := b.joined(worker("w", 2))
	got := s.expect("lost", "kept")
	s.must(discard(got[0]))
	b.awaitLag("q", 1)
	must(0, b.server.Node().DeleteTopic(b.ctx, "_dlq.q", ""))(t) // It stands for a repair that cuts the whole log.
	s.must(discard(got[1]))
	b.awaitLag("q", 0)
	equal(t, "dead letters", b.awaitDeadLetters("q", 1), []string{"kept@1*1"})
	equal(t, "their count", b.group("q").GetSummary().GetDeadLetters(), 1)
}
